"""The query with which the risk stage finds notes that the notes stage is about to score."""

from collections.abc import Collection

from sqlalchemy import bindparam, func, select

from tocsin.store.array_parameters import build_bound_in_clause
from tocsin.store.database import Transaction
from tocsin.store.tables import work
from tocsin.store.work_queue import Lane

_FIRST_PENDING_NOTES = (
    select(work.c.subject, func.min(work.c.input_id))
    .where(
        work.c.lane == Lane.NOTES.value,
        build_bound_in_clause(work.c.subject, "subjects"),
        work.c.input_id <= bindparam("last_input_id"),
        work.c.attempts == 0,
        work.c.queued > bindparam("queued_after"),
    )
    .group_by(work.c.subject)
)


def load_first_pending_notes(
    transaction: Transaction, subjects: Collection[str], last_input_id: int, max_age_s: float
) -> dict[str, int]:
    """Return the lowest input id, up to `last_input_id`, of each subject's queued notes.

    Notes that an outage has postponed, or that were queued more than `max_age_s` ago, are excluded.
    """
    queued_after = transaction.now() - max_age_s
    return dict(
        transaction.fetch_rows(
            _FIRST_PENDING_NOTES, subjects=subjects, last_input_id=last_input_id, queued_after=queued_after
        )
    )
