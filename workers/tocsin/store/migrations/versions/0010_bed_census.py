"""Add the index of patients by bed, and the inputs that were assigned through it."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    bed_patients = op.create_table(
        "bed_patients",
        sa.Column("bed", sa.Text, primary_key=True),
        sa.Column("day", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("patient", sa.Text, primary_key=True),
    )
    op.create_index("bed_patients_by_patient", "bed_patients", ["patient"])
    op.create_table(
        "bed_inputs",
        sa.Column("input_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("bed", sa.Text, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("patient", sa.Text, nullable=False),
        sa.Column("is_named", sa.Boolean, nullable=False),
        sa.Column("is_withdrawn", sa.Boolean, nullable=False),
    )
    op.create_index("bed_inputs_by_bed", "bed_inputs", ["bed", "time"])
    op.create_index("bed_inputs_by_patient", "bed_inputs", ["patient"])
    bodies = op.get_bind().execute(sa.text("SELECT body FROM facts WHERE kind = 'visit'")).scalars()
    visits = (json.loads(bytes(body)) for body in bodies)
    keys = {
        (visit["location"].casefold(), int(visit["time"] // 86400), visit["patient"])
        for visit in visits
        if "^" in (visit.get("location") or "")
    }
    op.bulk_insert(bed_patients, [{"bed": bed, "day": day, "patient": patient} for bed, day, patient in keys])
