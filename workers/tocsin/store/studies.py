"""Worklist rows, and the queue of changes that require ranking a study again."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import case, delete, select, update

from tocsin.store.array_parameters import build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.tables import studies, study_changes
from tocsin_schemas.events import Tier

WAITING_FOR_MODEL = "waiting for the model"
PROCESSING_FAILED = "processing failed"
"""The study is dead-lettered."""
MARKED_READ, REPORTED, WITHDRAWN = "marked_read", "reported", "withdrawn"
CLEAR_REASON_TEXTS = {
    WITHDRAWN: "Its images were withdrawn",
    REPORTED: "It has a final report",
    "cancelled": "Its order was cancelled",
    "prior": "It is an old study without an order",
    "not_chest": "It is not a chest study",
    MARKED_READ: "It was marked as read",
    "unknown": "It was reported or cancelled",
}
"""Why a study is not on the worklist. Release 0.1.0 stored no reason, which the upgrade records as `unknown`."""


class WorklistRow(NamedTuple):
    """A row of the studies table."""

    study_uid: str
    patient: str
    accession: str
    arrived: float
    is_prior: bool
    not_scored_because: str | None
    version: int = 0
    is_unread: bool = False
    tier: Tier = "routine"
    urgency: float | None = None
    order_priority: str = ""
    positive: str = ""
    """Finding names, separated by commas."""
    read_by: str | None = None
    listed_for: str = ""
    """The patient key in the study's latest event. A merge changes it."""
    person: bytes | None = None
    """The `Person` in the image's header, as JSON. A patient with only unscored images has no chart."""
    clear_reason: str | None = None
    """A key of `CLEAR_REASON_TEXTS`, as of the latest ranking. A read mark changes `is_unread` before this."""
    cleared_at: float | None = None
    has_new_image: bool = False
    """Whether it is back on the list for an image that its read mark or its report does not cover."""
    top_finding: str | None = None
    """The finding that adds the most to `urgency`. None if no image has scores."""
    top_score: float | None = None


class WorklistPosition(NamedTuple):
    study_uid: str
    arrived: float
    tier: Tier
    urgency: float | None


def enqueue_study_changes(transaction: Transaction, references: Iterable[str]) -> None:
    """Enqueue each distinct, non-empty reference: a study UID, an accession number or a patient key."""
    if unique_references := set(filter(None, references)):
        transaction.insert(
            study_changes, list(zip(transaction.allocate_ids(len(unique_references)), unique_references, strict=True))
        )


def load_changes(transaction: Transaction, limit: int) -> dict[int, str]:
    """Return the oldest `limit` references, by row id."""
    return dict(transaction.fetch_rows(select(study_changes).order_by(study_changes.c.id).limit(limit)))


def delete_changes(transaction: Transaction, change_ids: Collection[int]) -> None:
    transaction.execute(delete(study_changes).where(build_in_clause(study_changes.c.id, change_ids)))


def load_newly_overdue(transaction: Transaction, overdue_before: float, limit: int) -> list[str]:
    overdue_query = select(studies.c.study_uid).where(
        studies.c.is_unread, studies.c.tier == "routine", studies.c.arrived <= overdue_before
    )
    return list(transaction.fetch_column(overdue_query.order_by(studies.c.arrived, studies.c.study_uid).limit(limit)))


def mark_unranked(transaction: Transaction, study_uid: str, overdue_before: float) -> None:
    """Keep a study that cannot be ranked on the worklist, in its current tier, until it is marked as read."""
    is_overdue = (studies.c.tier == "routine") & (studies.c.arrived <= overdue_before)
    values = {
        "is_unread": studies.c.read_by.is_(None) & (studies.c.is_unread | (studies.c.version == 0)),
        "tier": case((is_overdue, "overdue"), else_=studies.c.tier),
    }
    transaction.execute(update(studies).where(studies.c.study_uid == study_uid).values(values))


def find_study(transaction: Transaction, study_uid: str) -> WorklistRow | None:
    rows = transaction.fetch_rows(select(studies).where(studies.c.study_uid == study_uid))
    return WorklistRow(*rows[0]) if rows else None


def save_study(transaction: Transaction, study: WorklistRow) -> None:
    """Insert or replace the row, and enqueue a change. The caller holds the imaging lock."""
    insert = transaction.upsert(studies).values(study._asdict())
    transaction.execute(insert.on_conflict_do_update(index_elements=[studies.c.study_uid], set_=study._asdict()))
    enqueue_study_changes(transaction, [study.study_uid])


def load_read_studies(transaction: Transaction, offset: int, limit: int) -> list[WorklistRow]:
    """Return the studies that were marked as read or reported, the most recently cleared first."""
    is_read = studies.c.read_by.is_not(None) | (studies.c.clear_reason == REPORTED)
    query = select(studies).where(studies.c.cleared_at.is_not(None), ~studies.c.is_unread, is_read)
    query = query.order_by(studies.c.cleared_at.desc(), studies.c.study_uid).offset(offset).limit(limit)
    return [WorklistRow(*row) for row in transaction.fetch_rows(query)]


def load_unread_positions(transaction: Transaction) -> list[WorklistPosition]:
    columns = (studies.c[name] for name in WorklistPosition._fields)
    return [
        WorklistPosition(*row)
        for row in transaction.fetch_rows(select(*columns).where(studies.c.is_unread).order_by(studies.c.study_uid))
    ]
