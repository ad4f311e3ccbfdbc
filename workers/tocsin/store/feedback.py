"""Queries on the feedback table."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import delete, select

from tocsin.store.array_parameters import build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.tables import feedback


class Feedback(NamedTuple):
    """A row of the feedback table."""

    alert_id: str
    by: str
    is_useful: bool
    time: float


def save_feedback(transaction: Transaction, row: Feedback) -> None:
    """Insert `row`, replacing the same user's earlier feedback on the same alert."""
    transaction.execute(delete(feedback).where(feedback.c.alert_id == row.alert_id, feedback.c.by == row.by))
    transaction.insert(feedback, [row])


def load_feedback(transaction: Transaction, alert_ids: Collection[str]) -> dict[str, list[Feedback]]:
    """Map each of `alert_ids` to its feedback, oldest first."""
    feedback_by_alert: dict[str, list[Feedback]] = {alert_id: [] for alert_id in alert_ids}
    query = select(feedback).where(build_in_clause(feedback.c.alert_id, alert_ids)).order_by(feedback.c.time)
    for row in transaction.fetch_rows(query):
        feedback_by_alert[row.alert_id].append(Feedback(*row))
    return feedback_by_alert
