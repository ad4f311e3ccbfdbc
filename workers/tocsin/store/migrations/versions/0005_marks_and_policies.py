"""Add watermarks, policy versions, and an index for retention."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "marks", sa.Column("name", sa.Text, primary_key=True), sa.Column("value", sa.BigInteger, nullable=False)
    )
    op.create_table(
        "policies", sa.Column("version", sa.Text, primary_key=True), sa.Column("body", sa.LargeBinary, nullable=False)
    )
    has_payload = sa.text("payload IS NOT NULL")
    op.create_index(
        "inputs_with_payloads", "inputs", ["received"], postgresql_where=has_payload, sqlite_where=has_payload
    )
    if op.get_bind().dialect.name == "postgresql":
        # These rows are updated often and compress poorly, so store them inline instead of in TOAST.
        for table in ("charts", "checkpoints"):
            op.execute(f"ALTER TABLE {table} SET (toast_tuple_target = 8160)")
