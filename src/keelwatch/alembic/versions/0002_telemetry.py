"""telemetry"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    is_waiting = sa.text("status = 'waiting'")
    op.create_index(
        "ix_runs_waiting",
        "runs",
        ["project_id", "session_id"],
        sqlite_where=is_waiting,
        postgresql_where=is_waiting,
    )
