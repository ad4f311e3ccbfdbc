"""Queries on the `inputs` table: deduplication keys, outcomes, quarantine and stored messages."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

from sqlalchemy import Executable, delete, exists, func, select, update

from tocsin.domain.patients.facts import StoredFact
from tocsin.domain.records import AuditEntry
from tocsin.store.array_parameters import build_bound_in_clause, build_in_clause
from tocsin.store.database import Database, Transaction
from tocsin.store.tables import facts, inputs
from tocsin.store.work_queue import STORED_COLUMNS, decode_stored_fact

InputKind = Literal["hl7", "fhir", "study", "acknowledgement"]
MESSAGE_KINDS: tuple[InputKind, ...] = ("hl7", "fhir")
"""The kinds whose facts can be parsed again from their payload alone."""
InputOutcome = Literal["used", "duplicate", "ignored", "quarantined"]

PAGE_SIZE = 500
_MAX_PAGE_BYTES = 8 * 2**20
# An input that was dismissed from quarantine is ignored, and has no content key.
_IS_PARSED_MESSAGE = (
    inputs.c.kind.in_(MESSAGE_KINDS) & inputs.c.outcome.in_(("used", "ignored")) & inputs.c.content_key.is_not(None)
)
_HAS_PAYLOAD = inputs.c.payload.is_not(None)
_IS_QUARANTINED = inputs.c.outcome == "quarantined"
_SELECT_CONTENT_KEYS, _SELECT_DELIVERY_KEYS = (
    select(column).where(build_bound_in_clause(column, "keys"))
    for column in (inputs.c.content_key, inputs.c.delivery_key)
)


class InputRow(NamedTuple):
    id: int
    kind: InputKind
    origin: str
    delivery_key: bytes | None
    content_key: bytes | None
    received: float
    outcome: InputOutcome
    reason: str | None
    payload: bytes | None
    """None for a duplicate, and after retention has purged it."""


class QuarantinedInput(NamedTuple):
    id: int
    kind: InputKind
    origin: str
    received: float
    reason: str


class PurgedMessages(NamedTuple):
    message_count: int
    latest_received_at: float | None


class StoredMessage(NamedTuple):
    id: int
    origin: str
    delivery_key: bytes | None
    received: float
    outcome: str
    payload: bytes
    kind: InputKind


def insert_inputs(transaction: Transaction, rows: Sequence[InputRow]) -> None:
    transaction.insert(inputs, rows)


def _find_keys(transaction: Transaction, query: Executable, keys: Iterable[bytes | None]) -> set[bytes]:
    requested_keys = list(filter(None, keys))
    return set(transaction.fetch_column(query, keys=requested_keys)) if requested_keys else set()


def find_content_keys(transaction: Transaction, keys: Iterable[bytes | None]) -> set[bytes]:
    """Return those of `keys` that are the content key of a stored input."""
    return _find_keys(transaction, _SELECT_CONTENT_KEYS, keys)


def find_delivery_keys(transaction: Transaction, keys: Iterable[bytes | None]) -> set[bytes]:
    """Return those of `keys` that are the delivery key of a stored input."""
    return _find_keys(transaction, _SELECT_DELIVERY_KEYS, keys)


def update_input_outcome(transaction: Transaction, input_id: int, outcome: InputOutcome, reason: str) -> AuditEntry:
    """Change the outcome of a used input and clear its content key. Return the audit entry for the caller to append."""
    transaction.execute(
        update(inputs).where(inputs.c.id == input_id).values(outcome=outcome, reason=reason, content_key=None)
    )
    return AuditEntry("input", input_id, None, {"outcome": outcome, "reason": reason})


def load_quarantined_inputs(database: Database) -> list[QuarantinedInput]:
    query = select(*(inputs.c[name] for name in QuarantinedInput._fields)).where(_IS_QUARANTINED).order_by(inputs.c.id)
    with database.read() as transaction:
        return list(map(QuarantinedInput._make, transaction.fetch_rows(query)))


def delete_quarantined_input(transaction: Transaction, input_id: int) -> InputRow | None:
    """Return the deleted row, or None if `input_id` is not quarantined."""
    rows = transaction.fetch_rows(delete(inputs).where(inputs.c.id == input_id, _IS_QUARANTINED).returning(inputs))
    return InputRow._make(rows[0]) if rows else None


def iterate_message_pages(
    database: Database, since: float, patients: Collection[str] | None = None
) -> Iterator[list[StoredMessage]]:
    """Yield the used and ignored messages received from `since` on, newest first, with a transaction per page.

    With `patients`, skip each message that has facts, none of which is about them.
    """
    order = inputs.c.received.desc(), inputs.c.id.desc()
    sizes_query = select(inputs.c.id, func.length(inputs.c.payload).label("size"))
    sizes_query = (
        sizes_query.where(_IS_PARSED_MESSAGE, _HAS_PAYLOAD, inputs.c.received >= since)
        .order_by(*order)
        .limit(PAGE_SIZE)
    )
    if patients is not None:
        patient_inputs = select(facts.c.input_id).where(build_in_clause(facts.c.patient, patients))
        sizes_query = sizes_query.where(
            inputs.c.id.in_(patient_inputs) | ~exists().where(facts.c.input_id == inputs.c.id)
        )
    messages_query = select(*(inputs.c[name] for name in StoredMessage._fields)).where(_HAS_PAYLOAD).order_by(*order)
    remaining_query = sizes_query
    while True:
        with database.read() as transaction:
            if not (rows := transaction.fetch_rows(remaining_query)):
                return
            offsets = accumulate((row.size for row in rows), initial=0)
            ids = [row.id for row, offset in zip(rows, offsets, strict=False) if offset < _MAX_PAGE_BYTES]
            page_query = messages_query.where(build_in_clause(inputs.c.id, ids))
            page = list(map(StoredMessage._make, transaction.fetch_rows(page_query)))
        if page:
            yield page
            last_message = page[-1]
            is_older = (inputs.c.received < last_message.received) | (inputs.c.id < last_message.id)
            remaining_query = sizes_query.where(inputs.c.received <= last_message.received, is_older)


def count_purged_messages(transaction: Transaction, since: float, until: float) -> PurgedMessages:
    """Count the messages received from `since` to before `until` whose payload is purged."""
    query = select(func.count(), func.max(inputs.c.received)).where(
        _IS_PARSED_MESSAGE, ~_HAS_PAYLOAD, inputs.c.received >= since, inputs.c.received < until
    )
    return PurgedMessages._make(transaction.fetch_rows(query)[0])


def load_input_facts(transaction: Transaction, input_ids: Collection[int]) -> dict[int, list[StoredFact]]:
    """Return each input's facts in insertion order. An input without facts maps to an empty list."""
    facts_by_input = defaultdict(list)
    for row in transaction.fetch_rows(
        select(*STORED_COLUMNS).where(build_in_clause(facts.c.input_id, input_ids)).order_by(facts.c.id)
    ):
        facts_by_input[row.input_id].append(decode_stored_fact(row))
    return facts_by_input


def load_outcomes(transaction: Transaction, input_ids: Collection[int]) -> dict[int, str]:
    """Return the outcome of each of `input_ids`, omitting inputs whose payload is purged."""
    query = select(inputs.c.id, inputs.c.outcome).where(build_in_clause(inputs.c.id, input_ids), _HAS_PAYLOAD)
    return dict(transaction.fetch_rows(query))


def mark_used(transaction: Transaction, input_id: int, content_key: bytes) -> None:
    values = {"outcome": "used", "reason": None, "content_key": content_key}
    transaction.execute(update(inputs).where(inputs.c.id == input_id).values(values))
