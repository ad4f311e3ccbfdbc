"""Add each study's read state and rationale, dropped values by sender, and each worker's settings."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    for column in (
        sa.Column("person", sa.LargeBinary),
        sa.Column("clear_reason", sa.Text),
        sa.Column("cleared_at", sa.Double),
        sa.Column("has_new_image", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("top_finding", sa.Text),
        sa.Column("top_score", sa.Double),
    ):
        op.add_column("studies", column)
    op.execute(
        "UPDATE studies SET cleared_at = arrived, "
        "clear_reason = CASE WHEN read_by IS NULL THEN 'unknown' ELSE 'marked_read' END "
        "WHERE NOT is_unread AND version > 0"
    )
    op.create_index("ix_studies_cleared_at", "studies", ["cleared_at"])
    op.add_column("images", sa.Column("not_scored_because", sa.Text))
    op.add_column("feeds", sa.Column("first_received", sa.Double, nullable=False, server_default="0"))
    op.create_table(
        "dropped_values",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("sender", "reason", "measure")),
        sa.Column("hour", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("recorded", sa.Double, nullable=False, index=True),
    )
    op.create_table(
        "workers",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("seen", sa.Double, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
