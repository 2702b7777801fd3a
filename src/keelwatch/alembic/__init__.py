"""Schema migrations. `python -m keelwatch.alembic MESSAGE` drafts the next one."""
