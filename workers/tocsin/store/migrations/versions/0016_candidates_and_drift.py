"""Add model promotions, the shadow scores of images, and drift results."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("embeddings", sa.Column("shadow_model_version", sa.Text))
    op.add_column("embeddings", sa.Column("shadow_scores", sa.LargeBinary))
    op.create_table(
        "promotions",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("model_version", sa.Text, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("username", sa.Text, nullable=False),
    )
    op.create_table(
        "drift",
        sa.Column("model_version", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.Double, nullable=False),
        sa.Column("is_drifting", sa.Boolean, nullable=False),
    )
