"""The project and the tokens that a new installation starts with."""

from dataclasses import dataclass
from pathlib import Path

from sqlmodel import col, select

from keelwatch.access.tokens import add_token, hash_secret, new_secret
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.access import Project, Token

DEFAULT_PROJECT = "default"
_ADMIN_NAME = "admin"


@dataclass(frozen=True)
class FirstTokens:
    admin: str
    agent: str | None  # Only on the start that generated it.
    admin_file: Path | None  # Only where the admin token was generated, not given.


def bootstrap(database: Database, data_dir: Path, admin_secret: str | None) -> FirstTokens:
    """A given admin token replaces the one from the start before, and ends its sessions."""
    admin_file = None if admin_secret else data_dir / "admin-token"
    with database.write() as tx:
        project = tx.exec(select(Project).where(Project.name == DEFAULT_PROJECT)).first()
        is_new = project is None
        if project is None:
            project = Project(name=DEFAULT_PROJECT, created_at=tx.now)
            tx.add(project)
            tx.flush()

        admin = admin_secret or _kept_secret(data_dir / "admin-token")
        _install_admin(tx, project.id, admin)
        agent, agent_file = None, data_dir / "agent-token"
        if not admin_secret and (is_new or not agent_file.exists()):
            agent = _kept_secret(agent_file)
            add_token(tx, project.id, "first agent", "agent", agent)
    return FirstTokens(admin, agent, admin_file)


def _install_admin(tx: Transaction, project_id: int, secret: str) -> None:
    if tx.exec(select(Token).where(Token.secret_hash == hash_secret(secret))).first():
        return
    named = select(Token).where(Token.project_id == project_id, Token.name == _ADMIN_NAME)
    for old in tx.exec(named.where(col(Token.parent_id).is_(None))):
        tx.delete(old)
    add_token(tx, project_id, _ADMIN_NAME, "admin", secret)


def _kept_secret(path: Path) -> str:
    path.touch(mode=0o600)
    secret = path.read_text(encoding="utf-8-sig").strip()
    if not secret:
        secret = new_secret()
        path.write_text(f"{secret}\n", encoding="utf-8")
    return secret
