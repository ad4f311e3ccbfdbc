"""Routes an input that is too large for its Kafka topic through the embedded bus, so that it still reaches intake."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from tocsin.adapters.bus.base import Bus, Consumer, ConsumerRecord, ProducerRecord, RecordsTooLargeError, ResumeCallback
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.common.logging import log
from tocsin.common.metrics import FAILURES
from tocsin.store.database import Database
from tocsin.store.watermarks import has_stored_offsets

_OVERFLOW_PARTITION = -1
_POLL_INTERVAL_S = 0.5


class OverflowBus:
    def __init__(self, primary: Bus, get_database: Callable[[], Database]) -> None:
        self._primary = primary
        self._get_database = get_database

    @cached_property
    def _database(self) -> Database:
        return self._get_database()

    def publish(self, records: Sequence[ProducerRecord]) -> None:
        try:
            self._primary.publish(records)
        except RecordsTooLargeError as error:
            oversized_records = [records[index] for index in sorted(error.indexes)]
            # Nothing would read the records unless an intake of their topic uses this database.
            with self._database.read() as transaction:
                if not all(
                    has_stored_offsets(transaction, topic) for topic in {record.topic for record in oversized_records}
                ):
                    raise
            DatabaseBus(self._database).publish(oversized_records)
            FAILURES.labels("oversized_record").inc(len(oversized_records))
            log.warning("records were routed through the database", count=len(oversized_records), cause=str(error))

    def subscribe(
        self, topics: Sequence[str], group: str, get_resume_offsets: ResumeCallback | None = None
    ) -> Consumer:
        overflow = DatabaseBus(self._database).subscribe(topics, group)
        return _OverflowConsumer(self._primary.subscribe(topics, group, get_resume_offsets), overflow)

    def read_topic(self, topic: str) -> Iterator[bytes]:
        return self._primary.read_topic(topic)

    def close(self) -> None:
        self._primary.close()


class _OverflowConsumer:
    """Each worker reads every overflow record. Intake stores a record once, by its delivery key."""

    def __init__(self, primary: Consumer, overflow: Consumer) -> None:
        self._primary = primary
        self._overflow = overflow
        self._next_poll_time = 0.0

    def poll(self, limit: int, timeout_s: float) -> list[ConsumerRecord]:
        records = []
        if time.monotonic() >= self._next_poll_time:
            # One record per poll bounds memory, and the primary bus is still polled between two of them.
            records = [record._replace(partition=_OVERFLOW_PARTITION) for record in self._overflow.poll(1, 0)]
            self._next_poll_time = 0.0 if records else time.monotonic() + _POLL_INTERVAL_S
        return self._primary.poll(limit, 0 if records else timeout_s) + records

    def commit(self, records: Sequence[ConsumerRecord]) -> None:
        if overflow_records := [record for record in records if record.partition == _OVERFLOW_PARTITION]:
            self._overflow.commit(overflow_records)
        if primary_records := [record for record in records if record.partition != _OVERFLOW_PARTITION]:
            self._primary.commit(primary_records)

    def close(self) -> None:
        self._primary.close()
        self._overflow.close()
