from sqlalchemy import JSON, Index
from sqlmodel import Field

from keelwatch.store.tables.base import Table, incident_key, project_key


class RemovedExample(Table, table=True):
    """A run that retention has removed and evidence still names, so that erasure can find it."""

    __tablename__ = "removed_examples"
    __table_args__ = (
        Index("ix_removed_examples_of_run", "project_id", "run_id"),
        Index("ix_removed_examples_of_parent", "project_id", "parent_run_id"),
    )

    incident_id: int = incident_key(primary_key=True)
    run_id: str = Field(primary_key=True)
    project_id: int = project_key()
    parent_run_id: str | None
    labels: dict[str, str] = Field(sa_type=JSON)
