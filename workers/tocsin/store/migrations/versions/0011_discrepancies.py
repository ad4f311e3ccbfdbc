"""Add the list of critical findings on which an image's scores and its final report differ."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "discrepancies",
        sa.Column("study_uid", sa.Text, primary_key=True),
        sa.Column("finding", sa.Text, primary_key=True),
        sa.Column("patient", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("score", sa.Double, nullable=False),
        sa.Column("report_id", sa.Text, nullable=False),
        sa.Column("listed_at", sa.Double, nullable=False),
        sa.Column("reviewed_at", sa.Double),
        sa.Column("reviewed_by", sa.Text),
        sa.Column("outcome", sa.Text),
    )
    op.create_index("discrepancies_by_patient", "discrepancies", ["patient"])
    op.create_index("discrepancies_by_review", "discrepancies", ["reviewed_at", "listed_at"])
