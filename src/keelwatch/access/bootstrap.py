"""The project and the tokens that a new installation starts with."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import delete
from sqlmodel import col

from keelwatch.access.projects import DEFAULT_PROJECT, ensure_project
from keelwatch.access.tokens import add_token, find_token, new_secret
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.access import Token

_GIVEN_NAME = "admin"


@dataclass(frozen=True)
class FirstTokens:
    admin: str
    agent: str | None  # Only on the start that generated it.
    admin_file: Path | None  # Only where the admin token was generated, not given.


def bootstrap(database: Database, data_dir: Path, admin_secret: str | None) -> FirstTokens:
    with database.write() as tx:
        project_id = ensure_project(tx, DEFAULT_PROJECT)
        if admin_secret:
            _install_given(tx, project_id, admin_secret)
            return FirstTokens(admin_secret, None, None)
        admin_file = data_dir / "admin-token"
        admin, is_new = _generated(tx, project_id, "admin", admin_file)
        agent = _generated(tx, project_id, "agent", data_dir / "agent-token")[0] if is_new else None
    return FirstTokens(admin, agent, admin_file)


def _install_given(tx: Transaction, project_id: int, secret: str) -> None:
    """It replaces the one that an earlier start was given, and so ends that one's sessions."""
    if not find_token(tx, secret):
        tx.exec(
            delete(Token).where(col(Token.project_id) == project_id, col(Token.name) == _GIVEN_NAME)
        )
        add_token(tx, project_id, _GIVEN_NAME, "admin", secret)


def _generated(tx: Transaction, project_id: int, role: str, path: Path) -> tuple[str, bool]:
    """The token kept in the file, or a new one if that is missing or was revoked."""
    path.touch(mode=0o600)
    secret = path.read_text(encoding="utf-8-sig").strip()
    if find_token(tx, secret):
        return secret, False
    secret = new_secret()
    path.write_text(f"{secret}\n", encoding="utf-8")
    add_token(tx, project_id, f"first {role}", role, secret)
    return secret, True
