"""The settings that each running worker uses, so that any worker's board can show those of all of them."""

import msgspec
from msgspec import Struct
from sqlalchemy import delete, select

from tocsin.store.database import Transaction
from tocsin.store.tables import workers

HEARTBEAT_INTERVAL_S = 10
_EXPIRY_S = 3 * HEARTBEAT_INTERVAL_S


class WorkerStatus(Struct, frozen=True):
    name: str
    roles: tuple[str, ...]
    policy_version: str
    code_map_version: str | None
    loaded_at: float
    error: str | None = None
    """Why the files on disk are invalid."""
    restart_keys: tuple[str, ...] = ()
    """The changed settings that only a restart applies."""


def save_worker_status(transaction: Transaction, status: WorkerStatus) -> None:
    values = {"seen": transaction.now(), "body": msgspec.json.encode(status)}
    insert = transaction.upsert(workers).values(name=status.name, **values)
    transaction.execute(insert.on_conflict_do_update(index_elements=[workers.c.name], set_=values))
    transaction.execute(delete(workers).where(workers.c.seen < transaction.now() - _EXPIRY_S))


def delete_worker_status(transaction: Transaction, name: str) -> None:
    transaction.execute(delete(workers).where(workers.c.name == name))


def load_worker_statuses(transaction: Transaction) -> list[WorkerStatus]:
    query = select(workers.c.body).where(workers.c.seen >= transaction.now() - _EXPIRY_S).order_by(workers.c.name)
    return [msgspec.json.decode(body, type=WorkerStatus) for body in transaction.fetch_column(query)]
