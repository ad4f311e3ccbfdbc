"""Add the index of FHIR resources."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "fhir_resources",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("patient", sa.Text, nullable=False),
        sa.Column("received", sa.Double),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_index("fhir_resources_by_patient", "fhir_resources", ["patient"])
    op.create_index("fhir_resources_by_time", "fhir_resources", ["received"])
