"""Decodes Kafka record batches so that an undecodable batch does not block its partition.

kafka-python raises at such a batch on every fetch, and has no public way to skip it or to learn its offsets.
"""

from collections.abc import Iterator
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecord

from tocsin.adapters.bus.base import OffsetGap


class UndecodableBatch(bytes):
    """The empty value of the one record that replaces a batch. kafka-python requires a value to have a length."""

    gap: OffsetGap


class _GuardedBatch:
    def __init__(self, batch: Any) -> None:
        self._batch = batch
        self._is_crc_valid = batch.validate_crc()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    @property
    def is_control_batch(self) -> bool:
        return bool(self._is_crc_valid and self._batch.is_control_batch)

    def validate_crc(self) -> bool:
        """`__iter__` reports a checksum failure instead."""
        return True

    def __next__(self) -> Any:
        return next(self._batch)

    def __iter__(self) -> Iterator[Any]:
        batch = self._batch
        try:
            if not self._is_crc_valid:
                raise CorruptRecordError
            return iter(list(batch))
        except Exception as error:  # Each codec has its own exception types.
            # Before message format 2, the offset of a batch is that of its last record.
            last_offset = batch.last_offset if batch.magic >= 2 else batch.base_offset
            value = UndecodableBatch()
            value.gap = OffsetGap(batch.base_offset, type(error).__name__)
            return iter([DefaultRecord(0, last_offset, -1, 0, None, value, [])])


class _GuardedBatches:
    def __init__(self, batches: Any) -> None:
        self._batches = batches

    def next_batch(self) -> _GuardedBatch | None:
        batch = self._batches.next_batch()
        return None if batch is None else _GuardedBatch(batch)


def guard_batch_decoding(consumer: Any) -> None:
    """Make `consumer` return an undecodable batch as one record, at its last offset, with an `UndecodableBatch`."""

    def create_partition_records(offset: int, partition: Any, batches: Any, **options: Any) -> Any:
        return Fetcher.PartitionRecords(offset, partition, _GuardedBatches(batches), **options)

    consumer._fetcher.PartitionRecords = create_partition_records
