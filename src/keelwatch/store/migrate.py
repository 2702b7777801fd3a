"""Brings a store up to the current schema."""

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection

from keelwatch.store.database import Database


class UnknownSchemaError(Exception):
    pass


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "keelwatch:alembic")
    return config


def migrate(database: Database) -> None:
    with database.write() as tx:
        try:
            command.upgrade(alembic_config(tx.connection()), "head")
        except CommandError as error:
            message = f"this store was written by a newer Keelwatch ({error}). Upgrade Keelwatch"
            raise UnknownSchemaError(message) from error
