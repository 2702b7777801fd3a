from sqlalchemy import BigInteger, Index
from sqlmodel import Field

from keelwatch.store.tables.base import NEVER_REUSE_KEYS, Table, moment, project_key, serial


class RollupDelta(Table, table=True):
    """What one transaction adds to the rollups. Writers only append, so they never wait."""

    __tablename__ = "rollup_deltas"
    __table_args__ = NEVER_REUSE_KEYS

    id: int = serial()
    project_id: int = project_key()
    created_at: float = moment()
    entries: bytes


class Rollup(Table, table=True):
    __tablename__ = "rollups"
    __table_args__ = (
        Index(
            "ix_rollups_cell",
            *("project_id", "series", "width", "bucket", "slice"),
            *("origin", "service", "environment", "release", "name"),
            unique=True,
        ),
    )

    id: int = serial()
    project_id: int = project_key()
    series: str
    width: int
    bucket: int = Field(sa_type=BigInteger)
    slice: str
    origin: str
    service: str
    environment: str
    release: str
    name: str
    cell: bytes
