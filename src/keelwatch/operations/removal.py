"""Removes runs, with everything that hangs on them."""

from collections.abc import Sequence

from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.tables.base import Table

RUNS_AT_ONCE = 400


def remove_runs(tx: Transaction, run_keys: Sequence[int]) -> None:
    keys = [(key,) for key in sorted(run_keys)]
    # The runs first: that waits for any node that is adding to one of them.
    bulk.execute(tx, "DELETE FROM runs WHERE key IN ({list})", keys)
    for table in Table.metadata.sorted_tables:
        if "run_key" in table.columns:
            bulk.execute(tx, f"DELETE FROM {table.name} WHERE run_key IN ({{list}})", keys)
