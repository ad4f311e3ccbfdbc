"""The claim-and-commit protocol: lease subjects, do the work, and commit only if the lease is still held.

The lease check is the last statement of a commit. A claim locks work rows and then lease rows, so a commit that
locked them in the opposite order could deadlock with it.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from tocsin.store.database import Database, Transaction
from tocsin.store.leases import Lease, LeaseManager


class ClaimedBatch[Work]:
    """The value that a claim function returned, and the lease under which its results are committed."""

    def __init__(self, database: Database, lease: Lease, work: Work) -> None:
        self.work = work
        self.is_committed = False
        self._database = database
        self._lease = lease

    @contextmanager
    def commit(self, blocked_subjects: Collection[str] = (), block_s: float = 0.0) -> Iterator[Transaction]:
        """Yield a write transaction that ends the lease. If the lease was lost, roll back and raise LeaseLostError.

        No worker can claim `blocked_subjects` for the next `block_s` seconds.
        """
        with self._database.write() as transaction:
            yield transaction
            self._lease.release_or_raise(transaction)
            self._lease.block_subjects(transaction, blocked_subjects, block_s)
        self.is_committed = True

    @contextmanager
    def commit_partial(self) -> Iterator[Transaction]:
        """Like `commit`, but keep the lease for a later commit."""
        with self._database.write() as transaction:
            yield transaction
            self._lease.release_or_raise(transaction)
            self._lease.acquire(transaction, set(self._lease.subjects))


@contextmanager
def claim_batch[Work](
    database: Database, leases: LeaseManager, scope: str, claim_work: Callable[[Transaction, Lease], Work]
) -> Iterator[ClaimedBatch[Work] | None]:
    """Run `claim_work` in a write transaction of its own, and yield its result, or None if it leased no subject.

    No transaction is open during the body, so the body may call a model or a destination. If the body raises or
    does not commit, the lease is released and the work stays queued.
    """
    with leases.hold(scope) as lease:
        with database.write() as transaction:
            work = claim_work(transaction, lease)
        if not lease.subjects:
            yield None
            return
        batch = ClaimedBatch(database, lease, work)
        yield batch
        if not batch.is_committed:
            with batch.commit():
                pass


@contextmanager
def open_leased_transaction(
    database: Database, leases: LeaseManager, scope: str
) -> Iterator[tuple[Transaction, Lease]]:
    """Claim and commit in one write transaction, for work that makes no external call. The body acquires subjects."""
    with leases.hold(scope) as lease, database.write() as transaction:
        yield transaction, lease
        if lease.subjects:
            lease.release_or_raise(transaction)
