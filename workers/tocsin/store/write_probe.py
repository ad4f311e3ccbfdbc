"""Tests that the database accepts writes. An idle worker's empty transactions succeed even on a full disk."""

from tocsin.common.errors import UnavailableError
from tocsin.store.database import Database
from tocsin.store.leases import Lease


def probe_write(database: Database) -> None:
    """Insert and delete one row. Raises UnavailableError on failure, or if a larger write failed recently."""
    lease = Lease("write_probe", duration_s=0)
    with database.write() as transaction:
        lease.acquire(transaction, [lease.token])
        lease.release_or_raise(transaction)
    if error := database.recent_storage_error:
        raise UnavailableError(error)
