"""Compress the large values that are written most often with LZ4, which takes a fraction of pglz's CPU time."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

_COLUMNS = {"charts": "body", "outbox": "payload", "checkpoints": "state", "audit": "detail"}
# LZ4 is a build option of PostgreSQL 14 and later.
_HAS_LZ4 = sa.text("SELECT 1 FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)")


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "postgresql" and connection.scalar(_HAS_LZ4):
        for table, column in _COLUMNS.items():
            op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} SET COMPRESSION lz4")
