"""The stored alert, facts and inputs that `tocsin audit replay` and `tocsin backtest` recompute decisions from."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import func, select

from tocsin.domain.alerts.alert import Alert, decode_alert
from tocsin.domain.patients.facts import StoredFact
from tocsin.store.array_parameters import build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.inputs import StoredMessage
from tocsin.store.tables import alerts, facts, inputs
from tocsin.store.work_queue import STORED_COLUMNS, decode_stored_fact


class StoredInput(NamedTuple):
    kind: str
    message: StoredMessage | None
    """None if retention has purged the payload."""


def load_alert(transaction: Transaction, alert_id: str) -> Alert | None:
    bodies = transaction.fetch_column(select(alerts.c.body).where(alerts.c.id == alert_id))
    return decode_alert(bodies[0]) if bodies else None


def load_stored_facts(transaction: Transaction, patients: Collection[str]) -> list[StoredFact]:
    """Every fact of `patients`, in no particular order."""
    rows = transaction.fetch_rows(select(*STORED_COLUMNS).where(build_in_clause(facts.c.patient, patients)))
    return [decode_stored_fact(row) for row in rows]


def load_arrival_ranges(transaction: Transaction) -> list[tuple[str, float, float]]:
    """Return each patient identifier, with the arrival times of its first and last fact."""
    query = select(facts.c.patient, func.min(facts.c.received), func.max(facts.c.received)).group_by(facts.c.patient)
    return [tuple(row) for row in transaction.fetch_rows(query.where(facts.c.patient != ""))]


def load_inputs(transaction: Transaction, input_ids: Collection[int]) -> dict[int, StoredInput]:
    query = select(*(inputs.c[name] for name in StoredMessage._fields))
    return {
        row.id: StoredInput(row.kind, None if row.payload is None else StoredMessage._make(row))
        for row in transaction.fetch_rows(query.where(build_in_clause(inputs.c.id, input_ids)))
    }
