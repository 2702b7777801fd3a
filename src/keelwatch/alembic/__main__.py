"""Drafts a migration from the difference between the migrated schema and `store/tables/`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from alembic import command

from keelwatch.store.database import Database
from keelwatch.store.migrate import alembic_config, latest_revision, migrate

with TemporaryDirectory() as folder:
    database = Database(Path(folder, "draft.db"))
    migrate(database)
    number = int(latest_revision()) + 1
    with database.write() as tx:
        config = alembic_config(tx.connection())
        command.revision(config, " ".join(sys.argv[1:]), autogenerate=True, rev_id=f"{number:04}")
