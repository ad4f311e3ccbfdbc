"""The discrepancy list: critical findings that a study's final report omits or denies."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, delete, func, select, update

from tocsin.store.array_parameters import build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.tables import discrepancies

DiscrepancyKind = Literal["denied", "not_mentioned"]
ReviewOutcome = Literal["absent", "present"]


class DiscrepancyRow(NamedTuple):
    """A row of the discrepancies table."""

    study_uid: str
    finding: str
    patient: str
    kind: DiscrepancyKind
    score: float
    report_id: str
    listed_at: float
    reviewed_at: float | None = None
    reviewed_by: str | None = None
    outcome: ReviewOutcome | None = None


def _has_key(study_uid: str, finding: str) -> ColumnElement[bool]:
    return (discrepancies.c.study_uid == study_uid) & (discrepancies.c.finding == finding)


def _is_reviewed(is_reviewed: bool) -> ColumnElement[bool]:
    return discrepancies.c.reviewed_at.is_not(None) if is_reviewed else discrepancies.c.reviewed_at.is_(None)


def load_study_discrepancies(transaction: Transaction, study_uids: Collection[str]) -> list[DiscrepancyRow]:
    query = select(discrepancies).where(build_in_clause(discrepancies.c.study_uid, study_uids))
    return [DiscrepancyRow(*row) for row in transaction.fetch_rows(query.order_by(*discrepancies.primary_key))]


def load_discrepancies(transaction: Transaction, is_reviewed: bool, offset: int, limit: int) -> list[DiscrepancyRow]:
    """Return the unreviewed rows oldest first, or the reviewed ones newest first."""
    order = discrepancies.c.reviewed_at.desc() if is_reviewed else discrepancies.c.listed_at
    query = select(discrepancies).where(_is_reviewed(is_reviewed)).order_by(order, *discrepancies.primary_key)
    return [DiscrepancyRow(*row) for row in transaction.fetch_rows(query.offset(offset).limit(limit))]


def count_discrepancies(transaction: Transaction, is_reviewed: bool) -> dict[str, int]:
    """Return the row count of each kind."""
    query = select(discrepancies.c.kind, func.count()).where(_is_reviewed(is_reviewed)).group_by(discrepancies.c.kind)
    return dict(transaction.fetch_rows(query))


def replace_discrepancies(
    transaction: Transaction, deleted_rows: Iterable[DiscrepancyRow], inserted_rows: list[DiscrepancyRow]
) -> None:
    for row in deleted_rows:
        transaction.execute(delete(discrepancies).where(_has_key(row.study_uid, row.finding)))
    transaction.insert(discrepancies, inserted_rows)


def save_review(transaction: Transaction, row: DiscrepancyRow) -> None:
    values = {"reviewed_at": row.reviewed_at, "reviewed_by": row.reviewed_by, "outcome": row.outcome}
    transaction.execute(update(discrepancies).where(_has_key(row.study_uid, row.finding)).values(values))
