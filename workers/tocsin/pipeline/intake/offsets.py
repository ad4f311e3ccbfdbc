"""The last stored offset of each partition, and the dead letters for offsets that could not be read.

After a restore or a failover, the stored offset is below the consumer group's.
"""

from collections.abc import Mapping, Sequence

from tocsin.adapters.bus.base import ConsumerRecord, Partition, PartitionLog
from tocsin.common.errors import UnavailableError
from tocsin.common.logging import log
from tocsin.domain.records import AuditEntry
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Database, Transaction
from tocsin.store.dead_letters import INTAKE_STAGE, add_dead_letter
from tocsin.store.watermarks import build_offset_key, build_topic_id_key, load_watermarks, save_watermarks

# A topic id has 128 bits, and a watermark value has 63.
_TOPIC_ID_MODULUS = 2**63


def _get_last_offsets(records: Sequence[ConsumerRecord]) -> dict[str, int]:
    return {build_offset_key(record.topic, record.partition): record.offset for record in records}


class OffsetTracker:
    def __init__(self, database: Database, audit_log: AuditLog) -> None:
        self._database = database
        self._audit_log = audit_log
        self._committed_offsets: dict[str, int] = {}
        self._topic_ids: dict[str, int] = {}

    def get_resume_offsets(self, logs: Mapping[Partition, PartitionLog]) -> dict[Partition, int]:
        """Return the first unstored offset of each partition, after recording any offsets that no longer exist."""
        self._topic_ids = {
            build_topic_id_key(*partition): topic_id % _TOPIC_ID_MODULUS
            for partition, (topic_id, _) in logs.items()
            if topic_id is not None
        }
        with self._database.write() as transaction:
            watermarks = load_watermarks(
                transaction, [*self._topic_ids, *(build_offset_key(*partition) for partition in logs)]
            )
            offsets = {
                partition: self._reconcile_offset(transaction, partition, start_offset, watermarks)
                for partition, (_, start_offset) in logs.items()
            }
            self._committed_offsets = {
                build_offset_key(*partition): offset - 1 for partition, offset in offsets.items()
            }
            # Store a watermark for an empty partition too, or a later loss would be treated as a first start.
            save_watermarks(transaction, dict((self._committed_offsets | self._topic_ids).items() - watermarks.items()))
        return offsets

    def _reconcile_offset(
        self, transaction: Transaction, partition: Partition, start_offset: int, watermarks: Mapping[str, int]
    ) -> int:
        offset_key, topic_id_key = build_offset_key(*partition), build_topic_id_key(*partition)
        if offset_key not in watermarks:
            return start_offset
        offset = watermarks[offset_key] + 1
        if topic_id_key in watermarks and watermarks[topic_id_key] != self._topic_ids[topic_id_key]:
            reason = "the topic was recreated; any unread records of the deleted topic are lost"
            self._add_dead_letter(transaction, partition, None, None, reason)
            offset = 0
        if offset < start_offset:
            reason = f"offsets {offset} to {start_offset - 1} were deleted by Kafka before they were read"
            self._add_dead_letter(transaction, partition, offset, start_offset - 1, reason)
        return max(offset, start_offset)

    def advance_offsets(self, transaction: Transaction, records: Sequence[ConsumerRecord]) -> None:
        """Store the last offsets of `records`. Call in the transaction that stores their inputs."""
        watermarks = load_watermarks(transaction, [*self._committed_offsets, *self._topic_ids])
        for offset_key, committed_offset in self._committed_offsets.items():
            if (stored_offset := watermarks.get(offset_key, -1)) < committed_offset:
                raise UnavailableError(
                    f"stored offset {stored_offset} of {offset_key} is below committed offset {committed_offset} "
                    "(database restored or failed over); resuming from the stored offset"
                )
        if not self._topic_ids.items() <= watermarks.items():
            raise UnavailableError("the stored topic id has changed; resuming from the stored offset")
        for record in records:
            if not ((gap := record.gap) and gap.error):
                continue
            partition = record.topic, record.partition
            # A batch at or below the stored offset was redelivered, and already has its dead letter.
            if record.offset > watermarks.get(build_offset_key(*partition), -1):
                reason = f"offsets {gap.first_offset} to {record.offset} cannot be decoded ({gap.error})"
                self._add_dead_letter(transaction, partition, gap.first_offset, record.offset, reason)
        save_watermarks(transaction, _get_last_offsets(records))

    def mark_committed(self, records: Sequence[ConsumerRecord]) -> None:
        self._committed_offsets |= _get_last_offsets(records)

    def _add_dead_letter(
        self,
        transaction: Transaction,
        partition: Partition,
        first_offset: int | None,
        last_offset: int | None,
        reason: str,
    ) -> None:
        (row_id,) = transaction.allocate_ids(1)
        add_dead_letter(transaction, INTAKE_STAGE, build_offset_key(*partition), reason, row_id)
        topic, partition_index = partition
        detail = {
            "id": row_id,
            "stage": INTAKE_STAGE,
            "reason": reason,
            "topic": topic,
            "partition": partition_index,
            "first_offset": first_offset,
            "last_offset": last_offset,
        }
        self._audit_log.append(transaction, [AuditEntry("dead_letter", None, None, detail)])
        log.error("bus records could not be read", **detail)
