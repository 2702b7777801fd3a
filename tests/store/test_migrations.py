import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from keelwatch.store.migrate import UnknownSchemaError, migrate
from keelwatch.store.tables.base import Table

pytestmark = pytest.mark.storage


def test_the_migrations_build_exactly_the_declared_schema(watch):
    with watch.server.database.read() as tx:
        assert compare_metadata(MigrationContext.configure(tx.connection()), Table.metadata) == []


def test_a_store_from_a_newer_version_is_refused(watch):
    with watch.server.database.write() as tx:
        tx.exec(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(UnknownSchemaError, match="newer Keelwatch"):
        migrate(watch.server.database)
