"""What all tables share. Times are Unix seconds, so that no database or driver can shift them."""

from typing import Any

from sqlalchemy import BigInteger, Double, Index, Integer, MetaData, text
from sqlmodel import Field, SQLModel

BIG: Any = BigInteger().with_variant(Integer(), "sqlite")
PENDING = text("status = 'pending'")
NEVER_REUSE_KEYS = {"sqlite_autoincrement": True}


def partial_index(name: str, *columns: str, where: Any, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=where, postgresql_where=where)


def serial() -> Any:
    return Field(default=None, primary_key=True, sa_type=BIG)


def project_key(*, primary_key: bool = False) -> Any:
    return Field(foreign_key="projects.id", primary_key=primary_key, sa_type=BIG)


def incident_key(**options: Any) -> Any:
    return Field(foreign_key="incidents.id", sa_type=BIG, **options)


def moment(**options: Any) -> Any:
    return Field(sa_type=Double, **options)


class Table(SQLModel):
    # Not SQLModel's shared one, which other libraries in the process may add to.
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
