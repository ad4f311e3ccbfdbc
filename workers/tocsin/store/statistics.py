"""Counts and listings for the Prometheus gauges and for the summary of a replay."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, select

from tocsin.store.array_parameters import build_in_clause
from tocsin.store.charts import build_on_ward_condition
from tocsin.store.database import Transaction
from tocsin.store.tables import alerts, charts, inputs, studies


class QuarantineReason(NamedTuple):
    input_id: int
    origin: str
    reason: str


def _count_by(transaction: Transaction, column: ColumnElement[Any], condition: ColumnElement[bool]) -> dict[str, int]:
    return dict(transaction.fetch_rows(select(column, func.count()).where(condition).group_by(column)))


def count_open_alerts_by_priority(transaction: Transaction) -> dict[str, int]:
    return _count_by(transaction, alerts.c.priority, alerts.c.is_open)


def count_unread_studies_by_tier(transaction: Transaction) -> dict[str, int]:
    return _count_by(transaction, studies.c.tier, studies.c.is_unread)


def count_ward_patients(transaction: Transaction) -> int:
    query = select(func.count()).select_from(charts).where(build_on_ward_condition(transaction))
    return int(transaction.fetch_column(query)[0])


def count_inputs_by_outcome(transaction: Transaction, input_ids: Collection[int]) -> dict[str, int]:
    return _count_by(transaction, inputs.c.outcome, build_in_clause(inputs.c.id, input_ids))


def load_quarantine_reasons(transaction: Transaction, input_ids: Collection[int]) -> list[QuarantineReason]:
    query = select(inputs.c.id, inputs.c.origin, inputs.c.reason).where(
        inputs.c.outcome == "quarantined", build_in_clause(inputs.c.id, input_ids)
    )
    return [QuarantineReason(*row) for row in transaction.fetch_rows(query)]
