"""The embedded bus: one partition per topic, in the store."""

import threading
from collections.abc import Iterator, Sequence

from tocsin.adapters.bus.base import ConsumerRecord, ProducerRecord, ResumeCallback
from tocsin.store import bus
from tocsin.store.database import Database


class DatabaseBus:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._publish_event = threading.Event()

    def publish(self, records: Sequence[ProducerRecord]) -> None:
        with self._database.write() as transaction:
            bus.append_records(transaction, records)
        self._publish_event.set()

    def subscribe(
        self, topics: Sequence[str], group: str, get_resume_offsets: ResumeCallback | None = None
    ) -> "DatabaseConsumer":
        """Ignores `get_resume_offsets`: commits are in the same database, so they cannot exceed stored offsets."""
        return DatabaseConsumer(self._database, topics, group, self._publish_event)

    def read_topic(self, topic: str) -> Iterator[bytes]:
        with self._database.read() as transaction:
            yield from bus.load_topic_values(transaction, topic)

    def close(self) -> None:
        """Does nothing: the caller owns the database."""


class DatabaseConsumer:
    def __init__(self, database: Database, topics: Sequence[str], group: str, publish_event: threading.Event) -> None:
        self._database = database
        self._group = group
        self._publish_event = publish_event
        with database.read() as transaction:
            committed_offsets = bus.load_committed_offsets(transaction, group)
        self._offsets = {topic: committed_offsets.get(topic, 0) for topic in topics}

    def poll(self, limit: int, timeout_s: float) -> list[ConsumerRecord]:
        self._publish_event.clear()
        records = self._fetch_records(limit)
        if not records and timeout_s:
            self._publish_event.wait(timeout_s)
            records = self._fetch_records(limit)
        self._offsets |= {record.topic: record.offset for record in records}
        return records

    def _fetch_records(self, limit: int) -> list[ConsumerRecord]:
        with self._database.read() as transaction:
            rows = bus.load_records_after(transaction, self._offsets, limit)
        return [ConsumerRecord(row.topic, 0, row.offset, row.time, row.key, row.value) for row in rows]

    def commit(self, records: Sequence[ConsumerRecord]) -> None:
        with self._database.write() as transaction:
            bus.save_committed_offsets(transaction, self._group, {record.topic: record.offset for record in records})

    def close(self) -> None:
        """Does nothing: no connection is held between polls."""
