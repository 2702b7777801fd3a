"""on_call"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "callbacks",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column(
            "project_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False
        ),
        sa.Column("source", sa.String(), nullable=False),
        sa.Column("event_id", sa.String(), nullable=False),
        sa.Column("channel", sa.String(), nullable=False),
        sa.Column("action", sa.String(), nullable=False),
        sa.Column("actor", sa.String(), nullable=False),
        sa.Column("reference", sa.String(), nullable=False),
        sa.Column("outcome", sa.String(), nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["project_id"], ["projects.id"], name=op.f("fk_callbacks_project_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_callbacks")),
        sa.UniqueConstraint(
            "project_id", "source", "event_id", name=op.f("uq_callbacks_project_id_source_event_id")
        ),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("callbacks", schema=None) as batch_op:
        batch_op.create_index(
            "ix_callbacks_by_outcome", ["project_id", "outcome", "received_at"], unique=False
        )

    op.create_table(
        "channel_states",
        sa.Column(
            "project_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False
        ),
        sa.Column("channel", sa.String(), nullable=False),
        sa.Column("rested_at", sa.Double(), nullable=False),
        sa.Column("paused_until", sa.Double(), nullable=False),
        sa.Column("sent_at", sa.Double(), nullable=True),
        sa.Column("failing_since", sa.Double(), nullable=True),
        sa.Column("error", sa.String(), nullable=True),
        sa.Column("needs_report", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["project_id"], ["projects.id"], name=op.f("fk_channel_states_project_id")
        ),
        sa.PrimaryKeyConstraint("project_id", "channel", name=op.f("pk_channel_states")),
    )
    op.create_table(
        "errands",
        sa.Column(
            "project_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False
        ),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("tried_at", sa.Double(), nullable=False),
        sa.Column("error", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(
            ["project_id"], ["projects.id"], name=op.f("fk_errands_project_id")
        ),
        sa.PrimaryKeyConstraint("project_id", "name", name=op.f("pk_errands")),
    )
    op.create_table(
        "silences",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column(
            "project_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False
        ),
        sa.Column("rule", sa.String(), nullable=True),
        sa.Column("service", sa.String(), nullable=True),
        sa.Column("environment", sa.String(), nullable=True),
        sa.Column("subject", sa.String(), nullable=True),
        sa.Column("author", sa.String(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("starts_at", sa.Double(), nullable=False),
        sa.Column("ends_at", sa.Double(), nullable=False),
        sa.Column("ended_by", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(
            ["project_id"], ["projects.id"], name=op.f("fk_silences_project_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_silences")),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("silences", schema=None) as batch_op:
        batch_op.create_index("ix_silences_current", ["project_id", "ends_at"], unique=False)

    op.create_table(
        "evidence",
        sa.Column(
            "incident_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False
        ),
        sa.Column("data", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["incident_id"], ["incidents.id"], name=op.f("fk_evidence_incident_id")
        ),
        sa.PrimaryKeyConstraint("incident_id", name=op.f("pk_evidence")),
    )
    op.create_table(
        "recipients",
        sa.Column(
            "incident_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False
        ),
        sa.Column("channel", sa.String(), nullable=False),
        sa.Column("page", sa.Integer(), nullable=False),
        sa.Column("paged_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("run_count", sa.Integer(), nullable=False),
        sa.Column("memo", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["incident_id"], ["incidents.id"], name=op.f("fk_recipients_incident_id")
        ),
        sa.PrimaryKeyConstraint("incident_id", "channel", name=op.f("pk_recipients")),
    )
    with op.batch_alter_table("incidents", schema=None) as batch_op:
        batch_op.add_column(sa.Column("lasting", sa.Boolean(), nullable=False))
        batch_op.add_column(sa.Column("assignee", sa.String(), nullable=True))
        batch_op.add_column(sa.Column("seconds_to_acknowledge", sa.Double(), nullable=True))
        batch_op.add_column(sa.Column("page", sa.Integer(), nullable=False))
        batch_op.add_column(sa.Column("page_reason", sa.String(), nullable=True))
        batch_op.add_column(sa.Column("paged_at", sa.Double(), nullable=True))
        batch_op.add_column(sa.Column("steps_taken", sa.JSON(), nullable=False))
        batch_op.add_column(sa.Column("label_sets", sa.JSON(), nullable=False))
        batch_op.add_column(
            sa.Column(
                "silenced_by", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True
            )
        )
        batch_op.add_column(
            sa.Column(
                "inhibited_by", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True
            )
        )
        batch_op.add_column(sa.Column("uninhibited_at", sa.Double(), nullable=True))
        batch_op.add_column(sa.Column("usual_share", sa.Double(), nullable=True))
        batch_op.add_column(sa.Column("weighed_runs", sa.Integer(), nullable=False))
        batch_op.add_column(sa.Column("weighed_at", sa.Double(), nullable=False))
        batch_op.add_column(sa.Column("changed_at", sa.Double(), nullable=False))
        batch_op.add_column(sa.Column("review_at", sa.Double(), nullable=True))
        batch_op.add_column(sa.Column("study_at", sa.Double(), nullable=True))
        batch_op.create_index(
            "ix_incidents_of_rule", ["project_id", "rule", "service"], unique=False
        )
        batch_op.create_index(
            "ix_incidents_to_review",
            ["review_at"],
            unique=False,
            sqlite_where=sa.text("review_at IS NOT NULL"),
            postgresql_where=sa.text("review_at IS NOT NULL"),
        )
        batch_op.create_index(
            "ix_incidents_to_study",
            ["study_at"],
            unique=False,
            sqlite_where=sa.text("study_at IS NOT NULL"),
            postgresql_where=sa.text("study_at IS NOT NULL"),
        )

    with op.batch_alter_table("outbox", schema=None) as batch_op:
        batch_op.add_column(sa.Column("page", sa.Integer(), nullable=False))
        batch_op.add_column(sa.Column("text", sa.String(), nullable=True))
        batch_op.add_column(sa.Column("failures", sa.JSON(), nullable=False))
        batch_op.add_column(sa.Column("queued_at", sa.Double(), nullable=False))
        batch_op.create_index("ix_outbox_newest", ["project_id", "id"], unique=False)

    op.create_index("ix_incident_runs_run_key", "incident_runs", ["run_key"])
