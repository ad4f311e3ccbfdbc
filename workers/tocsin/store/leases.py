"""Time-limited exclusive leases on subjects. Safety depends on the token check at commit, not on clocks."""

import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache

from sqlalchemy import (
    BindParameter,
    ColumnElement,
    Double,
    Executable,
    Text,
    bindparam,
    delete,
    exists,
    select,
    true,
    tuple_,
    update,
)

from tocsin.common.errors import UnavailableError
from tocsin.store.array_parameters import build_bound_in_clause, build_in_clause, build_text_table
from tocsin.store.database import Database, Transaction, Upsert
from tocsin.store.tables import leases

NOW = bindparam("now", type_=Double)
"""Execute a statement that contains this parameter with `now=transaction.now()`."""
_SCOPE, _TOKEN = bindparam("of_scope", type_=Text), bindparam("with_token", type_=Text)


class LeaseLostError(UnavailableError):
    """Another worker acquired a leased subject. The transaction is rolled back."""


def build_leased_condition(scope: str | BindParameter[str], subject: ColumnElement[str]) -> ColumnElement[bool]:
    """Match a `subject` that has an unexpired lease in `scope`. The condition contains the parameter `NOW`."""
    return exists().where(leases.c.scope == scope, leases.c.subject == subject, leases.c.expires > NOW)


def _build_unlocked_condition(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """Match the leases that satisfy `conditions`, skipping rows that a concurrent release has locked."""
    keys = select(*leases.primary_key).where(*conditions).with_for_update(skip_locked=True)
    return tuple_(*leases.primary_key).in_(keys)


# Unlike an upsert, this and the acquire statement never lock an unexpired lease, which would block its holder's commit.
_DELETE_EXPIRED = delete(leases).where(
    _build_unlocked_condition(
        leases.c.scope == _SCOPE, leases.c.expires <= NOW, build_bound_in_clause(leases.c.subject, "subjects")
    )
)
_RELEASE = delete(leases).where(leases.c.token == _TOKEN)


@cache
def _build_acquire_statement(upsert: Upsert) -> Executable:
    rows = select(_SCOPE, build_text_table("subjects").c.value, _TOKEN, bindparam("until", type_=Double)).where(true())
    return upsert(leases).from_select(list(leases.c), rows).on_conflict_do_nothing().returning(leases.c.subject)


@dataclass
class Lease:
    scope: str
    duration_s: float
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    subjects: set[str] = field(default_factory=set)

    def acquire(self, transaction: Transaction, subjects: Collection[str]) -> None:
        """Lease each of `subjects` that has no unexpired lease, and add it to `self.subjects`."""
        now, parameters = transaction.now(), {"of_scope": self.scope, "subjects": sorted(subjects)}
        transaction.execute(_DELETE_EXPIRED, **parameters, now=now)
        statement = _build_acquire_statement(transaction.upsert)
        self.subjects.update(
            transaction.fetch_column(statement, **parameters, with_token=self.token, until=now + self.duration_s)
        )

    def release_or_raise(self, transaction: Transaction) -> None:
        """Release the lease in `transaction`. Raises LeaseLostError if another worker acquired any subject.

        Call after updating the work queue. A claim locks work rows and then leases, and the reverse order deadlocks.
        """
        if self._release(transaction) != len(self.subjects):
            raise LeaseLostError(f"a lease in scope {self.scope} expired and was acquired by another worker")

    def block_subjects(self, transaction: Transaction, subjects: Collection[str], duration_s: float) -> None:
        """Lease `subjects` for `seconds` under a new token, so that no worker claims them.

        Call after `release_or_raise`.
        """
        if subjects:
            Lease(self.scope, duration_s).acquire(transaction, subjects)

    def _release(self, transaction: Transaction) -> int:
        return transaction.execute(_RELEASE, with_token=self.token).rowcount


class LeaseManager:
    def __init__(self, database: Database, duration_s: float) -> None:
        self._database = database
        self._duration_s = duration_s
        self._active_leases: dict[str, Lease] = {}

    @contextmanager
    def hold(self, scope: str) -> Iterator[Lease]:
        """Yield a new lease, which the caller ends with `release_or_raise`. An exception releases it immediately."""
        lease = Lease(scope, self._duration_s)
        self._active_leases[lease.token] = lease
        try:
            yield lease
        except BaseException:
            if lease.subjects:
                with suppress(UnavailableError), self._database.write() as transaction:
                    lease._release(transaction)
            raise
        finally:
            del self._active_leases[lease.token]

    def renew(self) -> None:
        """Extend the active leases. Renewal allows long batches with a short `lease_s`, which makes failover fast."""
        if tokens := [lease.token for lease in list(self._active_leases.values()) if lease.subjects]:
            with self._database.write() as transaction:
                is_renewable = _build_unlocked_condition(build_in_clause(leases.c.token, tokens))
                expires_at = transaction.now() + self._duration_s
                transaction.execute(update(leases).where(is_renewable).values(expires=expires_at))
