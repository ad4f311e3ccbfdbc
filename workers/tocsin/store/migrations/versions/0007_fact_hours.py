"""Add an index of the earlier hours in which each results fact has observations."""

import math

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_PAGE_SIZE = 10_000
_OBSERVATION_TIME_INDEX = 2


def upgrade() -> None:
    fact_hours = op.create_table(
        "fact_hours",
        sa.Column("patient", sa.Text, primary_key=True),
        sa.Column("hour", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("fact_id", sa.BigInteger, primary_key=True, autoincrement=False),
    )
    page_query = sa.text(
        "SELECT id, patient, body FROM facts WHERE id > :last_id AND kind IN ('results', 'lab_results') "
        f"ORDER BY id LIMIT {_PAGE_SIZE}"
    )
    connection, last_id = op.get_bind(), -1
    while page := connection.execute(page_query, {"last_id": last_id}).all():
        rows = []
        for fact_id, patient, body in page:
            observations = msgspec.json.decode(body)["observations"]
            hours = sorted({math.ceil(fields[_OBSERVATION_TIME_INDEX] / 3600) for fields in observations})
            rows += [{"patient": patient, "hour": hour, "fact_id": fact_id} for hour in hours[:-1]]
        if rows:
            connection.execute(fact_hours.insert(), rows)
        last_id = page[-1].id
