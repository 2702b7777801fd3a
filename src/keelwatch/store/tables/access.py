from typing import Any

from sqlalchemy import JSON, Index
from sqlmodel import Field

from keelwatch.store.tables.base import BIG, NEVER_REUSE_KEYS, Table, moment, project_key, serial


class Project(Table, table=True):
    __tablename__ = "projects"

    id: int = serial()
    name: str = Field(unique=True)
    created_at: float = moment()


class Token(Table, table=True):
    __tablename__ = "tokens"
    __table_args__ = (Index("ix_tokens_of_project", "project_id", "id"), NEVER_REUSE_KEYS)

    id: int = serial()
    project_id: int = project_key()
    name: str
    role: str
    secret_hash: str = Field(unique=True)
    # A board session is a short-lived token. It ends with the token that signed in, if any.
    is_session: bool = False
    parent_id: int | None = Field(
        default=None, foreign_key="tokens.id", ondelete="CASCADE", index=True, sa_type=BIG
    )
    created_at: float = moment()
    expires_at: float | None = moment(default=None)


class AuditEntry(Table, table=True):
    __tablename__ = "audit_log"
    __table_args__ = (
        Index("ix_audit_log_newest", "project_id", "at", "id"),
        Index("ix_audit_log_of_action", "project_id", "action", "at", "id"),
        NEVER_REUSE_KEYS,
    )

    id: int = serial()
    project_id: int = project_key()
    at: float = moment()
    actor: str
    action: str
    target: str
    detail: dict[str, Any] = Field(sa_type=JSON)
