"""The digest stage's reads and updates of its queue, the digest_changes table."""

from collections.abc import Collection

from sqlalchemy import select, update

from tocsin.store.array_parameters import build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.dead_letters import DIGEST_STAGE
from tocsin.store.leases import NOW, build_leased_condition
from tocsin.store.tables import digest_changes

_NEXT_PATIENT = (
    select(digest_changes.c.patient)
    .where(digest_changes.c.due <= NOW, ~build_leased_condition(DIGEST_STAGE, digest_changes.c.patient))
    .order_by(digest_changes.c.due, digest_changes.c.id)
    .limit(1)
)


def find_next_patient(transaction: Transaction) -> str | None:
    """Return the patient of the first change that is due and not leased."""
    return next(iter(transaction.fetch_column(_NEXT_PATIENT, now=transaction.now())), None)


def load_change_ids(transaction: Transaction, patients: Collection[str]) -> list[int]:
    query = select(digest_changes.c.id).where(build_in_clause(digest_changes.c.patient, patients))
    return list(transaction.fetch_column(query))


def postpone_changes(transaction: Transaction, change_ids: Collection[int], delay_s: float) -> None:
    statement = update(digest_changes).where(build_in_clause(digest_changes.c.id, change_ids))
    transaction.execute(statement.values(due=transaction.now() + delay_s))
