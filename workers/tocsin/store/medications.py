"""Reads a patient's recent medication facts, for display."""

from collections.abc import Collection

import msgspec
from sqlalchemy import select

from tocsin.domain.patients.facts import Medications, get_fact_kind
from tocsin.store.array_parameters import build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.tables import facts

# A pump may report every minute, so a long stay has far more facts than a page should decode.
_MAX_FACT_COUNT = 5000
_decode_medications = msgspec.json.Decoder(Medications).decode


def load_recent_medications(transaction: Transaction, patients: Collection[str], since: float) -> list[Medications]:
    """Return the newest facts that were sent from `since` on, oldest first."""
    query = select(facts.c.body).where(
        build_in_clause(facts.c.patient, patients),
        facts.c.kind == get_fact_kind(Medications),
        facts.c.latest_time >= since,
    )
    bodies = transaction.fetch_column(
        query.order_by(facts.c.latest_time.desc(), facts.c.id.desc()).limit(_MAX_FACT_COUNT)
    )
    return list(map(_decode_medications, reversed(bodies)))
