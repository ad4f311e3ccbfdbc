"""Add the delivery deadline of pages, and the nonces of single-use credentials."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("outbox", sa.Column("deadline", sa.Double))
    has_deadline = sa.text("deadline IS NOT NULL")
    op.create_index("outbox_pages", "outbox", ["deadline"], postgresql_where=has_deadline, sqlite_where=has_deadline)
    op.create_table(
        "nonces", sa.Column("hash", sa.LargeBinary, primary_key=True), sa.Column("expires", sa.Double, nullable=False)
    )
    op.create_index("ix_nonces_expires", "nonces", ["expires"])
