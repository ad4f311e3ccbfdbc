"""A Kafka group consumer that detects recreated topics and records deleted before they were read."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from kafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition
from kafka.errors import CommitFailedError, KafkaError, RebalanceInProgressError

from tocsin.adapters.bus.base import ConsumerRecord, OffsetGap, PartitionLog, ResumeCallback
from tocsin.adapters.bus.kafka_batches import UndecodableBatch, guard_batch_decoding
from tocsin.adapters.bus.kafka_errors import translate_errors

_JOIN_TIMEOUT_S = 2
_FetchedRecords = dict[Any, list[Any]]


class _AssignmentListener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Called on the client's I/O thread, so its methods must not block."""

    has_new_assignment = False

    def on_partitions_revoked(self, revoked: Any) -> None:
        pass

    def on_partitions_assigned(self, assigned: Any) -> None:
        self.has_new_assignment = True


def _convert_record(record: Any, now_s: float) -> ConsumerRecord:
    time_s = min(record.timestamp / 1000, now_s) if record.timestamp > 0 else now_s
    gap = record.value.gap if isinstance(record.value, UndecodableBatch) else None
    return ConsumerRecord(record.topic, record.partition, record.offset, time_s, record.key, record.value or b"", gap)


class KafkaGroupConsumer:
    def __init__(
        self, consumer: Any, topics: Sequence[str], get_resume_offsets: ResumeCallback | None, timeout_ms: int
    ) -> None:
        self._consumer, self._get_resume_offsets, self._assignment_listener = (
            consumer,
            get_resume_offsets,
            _AssignmentListener(),
        )
        self._timeout_ms = timeout_ms
        self._topic_ids: dict[str, int | None] = {}
        self._next_offsets: dict[Any, int] = {}
        guard_batch_decoding(consumer)
        consumer.subscribe(list(topics), listener=self._assignment_listener)

    def poll(self, limit: int, timeout_s: float) -> list[ConsumerRecord]:
        coordinator = self._consumer._coordinator
        if coordinator.rejoining:
            # kafka-python 3.0 never applies a join that completes between two polls, and then stops fetching.
            coordinator.request_rejoin()
            timeout_s = max(timeout_s, _JOIN_TIMEOUT_S)
        with translate_errors():
            fetched_records = self._consumer.poll(timeout_ms=timeout_s * 1000, max_records=limit)
            now_s = time.time()
            records = [_convert_record(record, now_s) for batch in fetched_records.values() for record in batch]
            if not self._get_resume_offsets:
                return records
            positions = self._get_positions(fetched_records)
            if self._is_resume_required(positions, fetched_records):
                self._seek_resume_offsets(self._get_resume_offsets, positions, fetched_records)
                return []
        return records + self._advance_offsets(positions, fetched_records, now_s)

    def _get_positions(self, fetched_records: _FetchedRecords) -> dict[Any, int | None]:
        """The fetch offset of each assigned partition that has a leader, or None during an offset reset.

        The public `position()` can block on the network.
        """
        cluster = self._consumer._cluster
        return {
            partition: position.offset if (position := state.position) else None
            for partition, state in list(self._consumer._subscription.assignment.items())
            if partition in fetched_records
            or partition.partition in (cluster.available_partitions_for_topic(partition.topic) or ())
        }

    def _get_topic_id(self, topic: str) -> int | None:
        topic_uuid = self._consumer._cluster.topic_id(topic)
        return topic_uuid.int if topic_uuid else None

    def _is_resume_required(self, positions: dict[Any, int | None], fetched_records: _FetchedRecords) -> bool:
        if (
            self._assignment_listener.has_new_assignment
            or not (positions.keys() | fetched_records.keys()) <= self._next_offsets.keys()
        ):
            return True
        if any(self._get_topic_id(topic) not in (topic_id, None) for topic, topic_id in self._topic_ids.items()):
            return True
        # An offset reset and a transaction marker both skip offsets. Only the reset leaves the log start ahead.
        skipped_partitions = [
            partition
            for partition, position in positions.items()
            if (fetched_records[partition][0].offset if partition in fetched_records else position or 0)
            > self._next_offsets[partition]
        ]
        start_offsets = (
            self._consumer.beginning_offsets(skipped_partitions, self._timeout_ms) if skipped_partitions else {}
        )
        return any(offset > self._next_offsets[partition] for partition, offset in start_offsets.items())

    def _seek_resume_offsets(
        self, get_resume_offsets: ResumeCallback, positions: dict[Any, int | None], fetched_records: _FetchedRecords
    ) -> None:
        """Seek each partition to the lower of its position before `fetched` and the offset from `not_after`."""
        self._assignment_listener.has_new_assignment = False
        self._topic_ids = {partition.topic: self._get_topic_id(partition.topic) for partition in positions}
        start_offsets = self._consumer.beginning_offsets(list(positions), self._timeout_ms) if positions else {}
        max_offsets = get_resume_offsets(
            {
                partition: PartitionLog(self._topic_ids[partition.topic], start_offset)
                for partition, start_offset in start_offsets.items()
            }
        )
        self._next_offsets = {}
        for partition, start_offset in start_offsets.items():
            records = fetched_records.get(partition)
            offset = records[0].offset if records else self._consumer.position(partition, timeout_ms=self._timeout_ms)
            if records and isinstance(records[0].value, UndecodableBatch):
                offset = records[0].value.gap.first_offset
            self._next_offsets[partition] = max(start_offset, min(offset or 0, max_offsets[partition]))
            self._consumer.seek(partition, self._next_offsets[partition])

    def _advance_offsets(
        self, positions: dict[Any, int | None], fetched_records: _FetchedRecords, now_s: float
    ) -> list[ConsumerRecord]:
        """Return a gap for trailing transaction markers, whose later deletion would otherwise count as a loss."""
        gaps = []
        for partition, position in positions.items():
            next_offset = (
                fetched_records[partition][-1].offset + 1
                if partition in fetched_records
                else self._next_offsets[partition]
            )
            if position is not None and position > next_offset:
                gaps.append(
                    ConsumerRecord(
                        partition.topic, partition.partition, position - 1, now_s, None, b"", OffsetGap(next_offset)
                    )
                )
            self._next_offsets[partition] = next_offset if position is None else position
        return gaps

    def commit(self, records: Sequence[ConsumerRecord]) -> None:
        last_offsets = {(record.topic, record.partition): record.offset for record in records}
        offsets = {
            TopicPartition(*partition): OffsetAndMetadata(offset + 1) for partition, offset in last_offsets.items()
        }
        # After a rebalance the new owner reads these records again, and intake deduplicates them.
        with translate_errors(), suppress(CommitFailedError, RebalanceInProgressError):
            self._consumer.commit(offsets, timeout_ms=self._timeout_ms)

    def close(self) -> None:
        with suppress(KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=2000)
