"""Add alert timers and feedback, the worklist, hourly snapshots, feed statistics and login tokens."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("alerts", sa.Column("due", sa.Double))
    op.create_index("ix_alerts_due", "alerts", ["due"])
    op.create_index("ix_alerts_patient", "alerts", ["patient"])
    op.add_column("charts", sa.Column("on_ward_until", sa.Double))
    op.create_index("ix_charts_on_ward_until", "charts", ["on_ward_until"])
    op.create_index("ix_images_patient", "images", ["patient"])
    op.drop_index("ix_audit_patient_hash", "audit")
    op.create_index("audit_by_patient", "audit", ["patient_hash", "block"])
    op.create_table(
        "feedback",
        sa.Column("alert_id", sa.Text, primary_key=True),
        sa.Column("by", sa.Text, primary_key=True),
        sa.Column("is_useful", sa.Boolean, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
    )
    op.create_table(
        "hours",
        sa.Column("patient", sa.Text, nullable=False),
        sa.Column("hour", sa.BigInteger, nullable=False),
        sa.Column("unit", sa.Text, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_index("hours_by_patient", "hours", ["patient", "hour"])
    op.create_table(
        "studies",
        sa.Column("study_uid", sa.Text, primary_key=True),
        sa.Column("patient", sa.Text, nullable=False, index=True),
        sa.Column("accession", sa.Text, nullable=False, index=True),
        sa.Column("arrived", sa.Double, nullable=False),
        sa.Column("is_prior", sa.Boolean, nullable=False),
        sa.Column("not_scored_because", sa.Text),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("is_unread", sa.Boolean, nullable=False),
        sa.Column("tier", sa.Text, nullable=False),
        sa.Column("urgency", sa.Double),
        sa.Column("order_priority", sa.Text, nullable=False),
        sa.Column("positive", sa.Text, nullable=False),
        sa.Column("read_by", sa.Text),
        sa.Column("listed_for", sa.Text, nullable=False),
    )
    op.create_index("unread_studies", "studies", ["is_unread", "tier", "arrived"])
    op.create_table(
        "study_changes",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("reference", sa.Text, nullable=False),
    )
    op.create_table(
        "feeds",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("messages", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("received", "sent", "recorded", "usual_gap_s")),
    )
    op.create_table(
        "unmapped",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("source", "code", "system")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("text", "unit")),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("seen", sa.Double, nullable=False),
    )
    op.create_table(
        "tokens",
        sa.Column("hash", sa.LargeBinary, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("is_session", sa.Boolean, nullable=False),
        sa.Column("expires", sa.Double),
    )
