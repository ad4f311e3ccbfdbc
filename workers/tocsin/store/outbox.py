"""Queries on the outbox table."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Annotated, NamedTuple

import msgspec
from pydantic import Field, TypeAdapter
from sqlalchemy import Integer, Text, bindparam, delete, func, select, update

from tocsin.domain.records import AnyEvent, DeliveryMetadata
from tocsin.store.array_parameters import build_bound_in_clause, build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.dead_letters import RELAY_STAGE_PREFIX, delete_stage_dead_letters
from tocsin.store.leases import NOW
from tocsin.store.tables import outbox

PARKED_SUFFIX = ":parked"
"""Appended to the destination of a row that has used all of its delivery attempts."""
_EVENT_ADAPTER: TypeAdapter[AnyEvent] = TypeAdapter(Annotated[AnyEvent, Field(discriminator="type")])


class NewOutboxRow(NamedTuple):
    destination: str
    subject: str
    event_id: str
    payload: bytes
    enclosed: bytes | None
    deadline: float | None = None


class OutboxRow(NamedTuple):
    """An event that awaits delivery to one destination. The field names are column names."""

    id: int
    subject: str
    event_id: str
    payload: bytes
    enclosed: bytes | None
    attempts: int
    deadline: float | None = None

    def decode_event(self) -> AnyEvent:
        return _EVENT_ADAPTER.validate_json(self.payload)

    def decode_metadata(self) -> DeliveryMetadata:
        return msgspec.json.decode(self.enclosed or b"{}", type=DeliveryMetadata)


class ParkedEvent(NamedTuple):
    destination: str
    """Ends with PARKED_SUFFIX."""
    event_id: str
    reason: str


_DESTINATION = bindparam("of_destination", type_=Text)
_POSTPONED_ROWS = outbox.alias()
_BLOCKED_SUBJECTS = select(_POSTPONED_ROWS.c.subject).where(
    _POSTPONED_ROWS.c.destination == _DESTINATION, _POSTPONED_ROWS.c.due > NOW
)
_DELIVERABLE_ROWS = (
    select(*(outbox.c[name] for name in OutboxRow._fields))
    .where(outbox.c.destination == _DESTINATION, outbox.c.subject.not_in(_BLOCKED_SUBJECTS))
    .order_by(outbox.c.id)
    .limit(bindparam("limit", type_=Integer))
    .execution_options(has_binary_results=True)
)
_DELETE_ROWS = delete(outbox).where(build_bound_in_clause(outbox.c.id, "ids"))


def insert_outbox_rows(transaction: Transaction, rows: Sequence[NewOutboxRow]) -> None:
    rows_with_ids = zip(transaction.allocate_ids(len(rows)), rows, strict=True)
    transaction.insert(outbox, [(row_id, *row[:-1], 0, None, None, row.deadline) for row_id, row in rows_with_ids])


def load_deliverable_rows(
    transaction: Transaction, destination: str, limit: int, excluded_subjects: Collection[str] = ()
) -> list[OutboxRow]:
    """Return the oldest rows of `destination`. A postponed row blocks the rows of its own subject, and no others."""
    query = _DELIVERABLE_ROWS
    if excluded_subjects:
        query = query.where(~build_in_clause(outbox.c.subject, excluded_subjects))
    rows = transaction.fetch_rows(query, of_destination=destination, limit=limit, now=transaction.now())
    return [OutboxRow._make(row) for row in rows]


def delete_outbox_rows(transaction: Transaction, row_ids: Collection[int]) -> None:
    transaction.execute(_DELETE_ROWS, ids=row_ids)


def postpone_row(transaction: Transaction, row_id: int, attempts: int, reason: str, delay_s: float) -> None:
    statement = update(outbox).where(outbox.c.id == row_id)
    transaction.execute(statement.values(attempts=attempts, reason=reason, due=transaction.now() + delay_s))


def park_row(transaction: Transaction, row_id: int, attempts: int, reason: str, destination: str) -> None:
    statement = update(outbox).where(outbox.c.id == row_id)
    transaction.execute(statement.values(attempts=attempts, reason=reason, destination=destination + PARKED_SUFFIX))


def count_undelivered(transaction: Transaction) -> dict[str, int]:
    return dict(transaction.fetch_rows(select(outbox.c.destination, func.count()).group_by(outbox.c.destination)))


def count_overdue_pages(transaction: Transaction) -> Counter[str]:
    """Count the undelivered pages that are past their deadline, parked ones included, by destination."""
    query = select(outbox.c.destination, func.count()).where(outbox.c.deadline < transaction.now())
    page_counts = Counter[str]()
    for destination, page_count in transaction.fetch_rows(query.group_by(outbox.c.destination)):
        page_counts[destination.removesuffix(PARKED_SUFFIX)] += page_count
    return page_counts


def load_parked(transaction: Transaction) -> list[ParkedEvent]:
    query = select(outbox.c.destination, outbox.c.event_id, outbox.c.reason)
    rows = transaction.fetch_rows(query.where(outbox.c.destination.endswith(PARKED_SUFFIX)).order_by(outbox.c.id))
    return [ParkedEvent(*row) for row in rows]


def requeue_parked(transaction: Transaction, destination: str) -> int:
    """Make the parked rows of `destination` deliverable again, delete their dead letters, and return their count."""
    delete_stage_dead_letters(transaction, RELAY_STAGE_PREFIX + destination)
    statement = update(outbox).where(outbox.c.destination == destination + PARKED_SUFFIX)
    return transaction.execute(statement.values(destination=destination, attempts=0, due=None, reason=None)).rowcount
