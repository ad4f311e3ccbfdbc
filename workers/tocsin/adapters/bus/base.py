"""The bus interface. Every method raises UnavailableError while the bus is down."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from tocsin.common.errors import TocsinError

Partition = tuple[str, int]


class PartitionLog(NamedTuple):
    topic_id: int | None
    """Changes when the topic is recreated. None on a broker older than Kafka 2.8."""
    start_offset: int


ResumeCallback = Callable[[Mapping[Partition, PartitionLog]], Mapping[Partition, int]]


class RecordsTooLargeError(TocsinError):
    """The records at `indexes` exceed their topic's size limit. Every other record was written."""

    def __init__(self, indexes: Collection[int]) -> None:
        super().__init__("the record is too large for its Kafka topic (max.message.bytes)")
        self.indexes = frozenset(indexes)


class OffsetGap(NamedTuple):
    first_offset: int
    error: str | None = None
    """The exception type for an undecodable batch. None for transaction markers and aborted records."""


class ProducerRecord(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes


class ConsumerRecord(NamedTuple):
    topic: str
    partition: int
    offset: int
    time: float
    key: bytes | None
    value: bytes
    gap: OffsetGap | None = None
    """If set, this is a placeholder without a value for the offsets from `gap.first_offset` to `offset`."""


class Consumer(Protocol):
    """Not thread-safe. A new group starts at the earliest offset."""

    def poll(self, limit: int, timeout_s: float) -> list[ConsumerRecord]:
        """Return up to `limit` records, in order within each partition. Blocks for at most `timeout_s`."""

    def commit(self, records: Sequence[ConsumerRecord]) -> None:
        """Commit the group's offsets after `records`. If the commit is lost, the records are redelivered."""

    def close(self) -> None: ...


class Bus(Protocol):
    def publish(self, records: Sequence[ProducerRecord]) -> None:
        """Returns once every record is durable. After a failure, some may have been written.

        Raises RecordsTooLarge if the only failures are records over the size limit.
        """

    def subscribe(
        self, topics: Sequence[str], group: str, get_resume_offsets: ResumeCallback | None = None
    ) -> Consumer:
        """`not_after` returns the highest offset to resume each partition at, which may be below the group's commit.

        It is called when partitions are assigned, a topic is recreated, or unread records are deleted.
        """

    def read_topic(self, topic: str) -> Iterator[bytes]:
        """Yield the value of every record currently in `topic`, without joining a consumer group."""

    def close(self) -> None: ...
