"""Named integers that persist across worker restarts: bus offsets, topic ids and the highest purged version."""

from collections.abc import Collection, Mapping
from functools import cache

from sqlalchemy import Executable, select

from tocsin.store.array_parameters import build_bound_in_clause
from tocsin.store.database import Transaction, Upsert
from tocsin.store.tables import marks

PURGED_VERSION = "purged version"
_SELECT_WATERMARKS = select(marks).where(build_bound_in_clause(marks.c.name, "names"))


def build_offset_key(topic: str, partition: int) -> str:
    return f"{topic}/{partition}"


def build_topic_id_key(topic: str, partition: int) -> str:
    """Return the watermark name for the id of the topic that the partition's stored offset refers to."""
    return f"{topic}/{partition} id"


def has_stored_offsets(transaction: Transaction, topic: str) -> bool:
    """Whether an intake that uses this database has been assigned a partition of `topic`."""
    return bool(
        transaction.fetch_rows(select(marks).where(marks.c.name.startswith(f"{topic}/", autoescape=True)).limit(1))
    )


def load_watermarks(transaction: Transaction, names: Collection[str]) -> dict[str, int]:
    return dict(transaction.fetch_rows(_SELECT_WATERMARKS, names=names))


@cache
def _build_upsert(upsert: Upsert) -> Executable:
    insert = upsert(marks)
    return insert.on_conflict_do_update(index_elements=[marks.c.name], set_={"value": insert.excluded.value})


def save_watermarks(transaction: Transaction, values: Mapping[str, int]) -> None:
    rows = [{"name": name, "value": value} for name, value in sorted(values.items())]
    transaction.execute_many(_build_upsert(transaction.upsert), rows)


def load_initial_version(transaction: Transaction) -> int:
    """Return the highest purged version. Consumers drop lower versions, so a purged patient must not restart at 0."""
    return load_watermarks(transaction, [PURGED_VERSION]).get(PURGED_VERSION, 0)
