"""Queries on quarantined inputs, for the operations page."""

from typing import NamedTuple

from sqlalchemy import func, select, update

from tocsin.store.compression import MAX_COMPRESSED_BYTES
from tocsin.store.database import Transaction
from tocsin.store.inputs import InputKind
from tocsin.store.tables import inputs, work
from tocsin.store.work_queue import DEAD_LETTER_LANE, Lane

_IS_QUARANTINED = inputs.c.outcome == "quarantined"


class QuarantineRow(NamedTuple):
    id: int
    kind: InputKind
    origin: str
    received_at: float
    reason: str | None
    size: int
    prefix: bytes | None
    """The start of the payload."""


class ImagingProgress(NamedTuple):
    outcome: str
    reason: str | None
    is_queued: bool
    has_failed: bool
    """Whether the queued work was postponed or dead-lettered, so that waiting for it is futile."""


def count_quarantined(transaction: Transaction) -> int:
    return int(transaction.fetch_column(select(func.count()).select_from(inputs).where(_IS_QUARANTINED))[0])


def load_quarantined(
    transaction: Transaction, limit: int, prefix_size: int, input_id: int | None = None
) -> list[QuarantineRow]:
    """Return the newest `limit` rows, or only that of `input_id`, with the first `prefix_size` bytes of each."""
    columns = (inputs.c[name] for name in ("id", "kind", "origin", "received", "reason"))
    # A value that may be compressed is read whole.
    stored_prefix = func.substr(
        inputs.c.payload, 1, max(prefix_size, MAX_COMPRESSED_BYTES + 1), type_=inputs.c.payload.type
    )
    query = select(*columns, func.coalesce(func.length(inputs.c.payload), 0), stored_prefix).where(_IS_QUARANTINED)
    query = query if input_id is None else query.where(inputs.c.id == input_id)
    return [
        QuarantineRow._make(
            (*fields, size if size > MAX_COMPRESSED_BYTES else len(content or b""), content and content[:prefix_size])
        )
        for *fields, size, content in transaction.stream_rows(query.order_by(inputs.c.id.desc()).limit(limit), 200)
    ]


def ignore_quarantined(transaction: Transaction, input_id: int, reason: str) -> bool:
    """Return False if `input_id` is not quarantined. The row has no content key, so reprocessing skips it."""
    statement = update(inputs).where(inputs.c.id == input_id, _IS_QUARANTINED).values(outcome="ignored", reason=reason)
    return bool(transaction.execute(statement).rowcount)


def load_imaging_progress(transaction: Transaction, input_id: int) -> ImagingProgress | None:
    """One statement reads the outcome and the work, which the imaging stage changes in one transaction."""
    is_its_work = (work.c.input_id == inputs.c.id) & work.c.lane.in_([Lane.IMAGING.value, DEAD_LETTER_LANE])
    query = select(inputs.c.outcome, inputs.c.reason, work.c.lane, work.c.attempts).outerjoin(work, is_its_work)
    for outcome, reason, lane, attempts in transaction.fetch_rows(query.where(inputs.c.id == input_id)):
        return ImagingProgress(outcome, reason, lane is not None, bool(attempts) or lane == DEAD_LETTER_LANE)
    return None
