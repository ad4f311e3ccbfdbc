"""Queries for alerts with due timers."""

from collections.abc import Collection

from sqlalchemy import exists, select, update

from tocsin.store.array_parameters import build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.tables import alerts, work
from tocsin.store.work_queue import Lane


def load_due_patients(
    transaction: Transaction, due_before: float, limit: int, idle_due_before: float | None = None
) -> list[str]:
    """Return patients with a timer due by `due_before`.

    Also return those due by `idle_due_before` that have no unattempted risk work queued over 1 s before that time.
    """
    is_due = alerts.c.due <= due_before
    if idle_due_before is not None:
        is_queued = exists().where(
            work.c.lane == Lane.RISK.value,
            work.c.subject == alerts.c.patient,
            work.c.queued < idle_due_before - 1,
            work.c.attempts == 0,
        )
        is_due |= (alerts.c.due <= idle_due_before) & ~is_queued
    patients_query = select(alerts.c.patient).where(is_due).order_by(alerts.c.due, alerts.c.patient).limit(limit)
    return list(dict.fromkeys(transaction.fetch_column(patients_query)))


def clear_due_timers(transaction: Transaction, patients: Collection[str], now: float) -> list[str]:
    """Clear the timers due by `now`, and return their patients. Rows locked by another transaction are skipped."""
    due_alerts_query = select(alerts.c.id).where(build_in_clause(alerts.c.patient, patients), alerts.c.due <= now)
    clear_statement = (
        update(alerts).where(alerts.c.id.in_(due_alerts_query.with_for_update(skip_locked=True))).values(due=None)
    )
    return sorted(set(transaction.fetch_column(clear_statement.returning(alerts.c.patient))))
