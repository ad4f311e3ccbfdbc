"""Add the history of each alert, and the text by which a patient is searched for."""

from contextlib import suppress

import msgspec
import sqlalchemy as sa
from alembic import op

from tocsin.domain.search_terms import build_search_text

revision = "0012"
down_revision = "0011"

_PAGE_SIZE = 1000


def _build_search_text(patient: str, body: bytes | None) -> str:
    chart = {}
    # An alias has no chart, and the risk stage rebuilds a corrupt one.
    with suppress(msgspec.DecodeError):
        chart = msgspec.msgpack.decode(body or b"", type=dict)
    encounter = chart.get("encounter", {})
    location = encounter.get("location") or chart.get("monitor_location")
    name = chart.get("person", {}).get("name")
    return build_search_text(patient, name, location if encounter.get("ended") is None else None)


def upgrade() -> None:
    op.create_table(
        "alert_events",
        sa.Column("alert_id", sa.Text, nullable=False, index=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("input_id", sa.BigInteger),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.add_column("charts", sa.Column("search_text", sa.Text))
    page_query = sa.text(f"SELECT patient, body FROM charts WHERE patient > :last ORDER BY patient LIMIT {_PAGE_SIZE}")
    update = sa.text("UPDATE charts SET search_text = :search_text WHERE patient = :patient")
    connection, last_patient = op.get_bind(), ""
    while page := connection.execute(page_query, {"last": last_patient}).all():
        rows = [{"patient": patient, "search_text": _build_search_text(patient, body)} for patient, body in page]
        connection.execute(update, rows)
        last_patient = page[-1].patient
