"""The latest version of each FHIR resource that a later input may refer to, revise or delete."""

from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

from sqlalchemy import Executable, delete, select

from tocsin.store.array_parameters import build_bound_in_clause
from tocsin.store.database import Transaction, Upsert
from tocsin.store.tables import fhir_resources

_COLUMNS = fhir_resources.c
_SELECT_BODIES = select(_COLUMNS.key, _COLUMNS.body).where(build_bound_in_clause(_COLUMNS.key, "keys"))


class ResourceRow(NamedTuple):
    key: bytes
    patient: str
    received: float | None
    """None for a row that `retention.messages_days` does not apply to."""
    body: bytes


def load_resource_bodies(transaction: Transaction, keys: Collection[bytes]) -> dict[bytes, bytes]:
    return dict(transaction.fetch_rows(_SELECT_BODIES, keys=keys))


@cache
def _build_upsert(upsert: Upsert) -> Executable:
    insert = upsert(fhir_resources)
    values = {name: insert.excluded[name] for name in ResourceRow._fields[1:]}
    return insert.on_conflict_do_update(index_elements=[_COLUMNS.key], set_=values)


def save_resource_rows(transaction: Transaction, rows: Iterable[ResourceRow]) -> None:
    """The last row of each key wins. Rows are written in key order, so that concurrent writers cannot deadlock."""
    latest_rows = sorted({row.key: row for row in rows}.values())
    transaction.execute_many(_build_upsert(transaction.upsert), [row._asdict() for row in latest_rows])


def delete_expired_resource_rows(transaction: Transaction, limit: int, cutoff_time: float) -> int:
    keys = select(_COLUMNS.key).where(_COLUMNS.received < cutoff_time).limit(limit)
    return transaction.execute(delete(fhir_resources).where(_COLUMNS.key.in_(keys))).rowcount
