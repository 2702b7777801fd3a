"""Turns bad settings, and a store that cannot be used, into plain messages."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError
from sqlalchemy.exc import DatabaseError

from keelwatch.cli.output import fail
from keelwatch.settings import Settings
from keelwatch.store.copying import CopyError
from keelwatch.store.database import StoreUnavailableError
from keelwatch.store.encryption import BadKeyError
from keelwatch.store.engines import MissingDriverError
from keelwatch.store.migrate import UnknownSchemaError

_UNUSABLE = (OSError, sqlite3.Error, StoreUnavailableError, UnknownSchemaError, DatabaseError)


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problems = (f"KEELWATCH_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        fail("\n".join(problems).replace("Value error, ", ""))


@contextmanager
def store_errors(settings: Settings, attempt: str = "use") -> Iterator[None]:
    try:
        yield
    except (BadKeyError, CopyError, MissingDriverError) as error:
        fail(str(error))
    except _UNUSABLE as error:
        cause = error.orig if isinstance(error, DatabaseError) else error
        where = "at KEELWATCH_DATABASE_URL" if settings.database_url else f"in {settings.data_dir}"
        fail(f"Cannot {attempt} the store {where}: {cause}")
