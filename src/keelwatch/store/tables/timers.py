from sqlmodel import Field

from keelwatch.store.tables.base import BIG, Table, moment, project_key


class WatchRow(Table, table=True):
    """The state of a window rule, kept only while it is pending, firing or lately recovered."""

    __tablename__ = "watches"

    project_id: int = project_key(primary_key=True)
    rule: str = Field(primary_key=True)
    service: str = Field(primary_key=True)
    environment: str = Field(primary_key=True)
    subject: str = Field(primary_key=True)
    state: bytes


class Duty(Table, table=True):
    """Background work that one node at a time holds, by lease."""

    __tablename__ = "duties"

    name: str = Field(primary_key=True)
    holder: str
    leased_until: float = moment()
    ran_at: float = moment()
    # The last stretch in which no node did this duty.
    down_from: float = moment()
    resumed_at: float = moment()


class Mark(Table, table=True):
    """How far a piece of background work has got."""

    __tablename__ = "marks"

    name: str = Field(primary_key=True)
    position: int = Field(sa_type=BIG)
