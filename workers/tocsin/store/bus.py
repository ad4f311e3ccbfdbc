"""Records and consumer offsets of the embedded bus."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from sqlalchemy import func, select

from tocsin.store.database import Transaction
from tocsin.store.tables import bus_offsets, bus_records


class NewRecord(Protocol):
    @property
    def topic(self) -> str: ...

    @property
    def key(self) -> bytes | None: ...

    @property
    def value(self) -> bytes: ...


class BusRecordRow(NamedTuple):
    topic: str
    offset: int
    time: float
    key: bytes | None
    value: bytes


def append_records(transaction: Transaction, records: Sequence[NewRecord]) -> None:
    # Consumers read in offset order, so offsets must be committed in that order.
    transaction.acquire_advisory_lock("bus")
    now = transaction.now()
    rows = [
        BusRecordRow(record.topic, offset, now, record.key, record.value)
        for offset, record in zip(transaction.allocate_ids(len(records)), records, strict=True)
    ]
    transaction.insert(bus_records, rows)


def load_records_after(transaction: Transaction, offsets: Mapping[str, int], limit: int) -> list[BusRecordRow]:
    """Return the first `limit` records above each topic's offset in `offsets`, in offset order across topics."""
    rows: list[BusRecordRow] = []
    for topic, offset in offsets.items():
        query = select(bus_records).where(bus_records.c.topic == topic, bus_records.c.position > offset)
        rows += map(BusRecordRow._make, transaction.fetch_rows(query.order_by(bus_records.c.position).limit(limit)))
    return sorted(rows, key=lambda row: row.offset)[:limit]


def load_topic_values(transaction: Transaction, topic: str) -> Sequence[bytes]:
    return transaction.fetch_column(select(bus_records.c.value).where(bus_records.c.topic == topic))


def load_last_offset(transaction: Transaction, topic: str) -> int | None:
    """Return the offset of the last record in `topic`, or None if it is empty."""
    query = select(func.max(bus_records.c.position)).where(bus_records.c.topic == topic)
    offset: int | None = transaction.fetch_column(query)[0]
    return offset


def load_committed_offsets(transaction: Transaction, group: str) -> dict[str, int]:
    """Return the offset of the last record that `group` committed, by topic."""
    query = select(bus_offsets.c.topic, bus_offsets.c.position).where(bus_offsets.c.consumer_group == group)
    return dict(transaction.fetch_rows(query))


def save_committed_offsets(transaction: Transaction, group: str, offsets: Mapping[str, int]) -> None:
    for topic, offset in offsets.items():
        insert = transaction.upsert(bus_offsets).values(consumer_group=group, topic=topic, position=offset)
        transaction.execute(
            insert.on_conflict_do_update(index_elements=list(bus_offsets.primary_key), set_={"position": offset})
        )
