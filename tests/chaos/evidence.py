"""The results of a run, read directly from Kafka and PostgreSQL. It imports no Tocsin code."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
import zstandard
from kafka import KafkaConsumer, TopicPartition

_DICTIONARIES = [
    zstandard.ZstdCompressionDict(path.read_bytes())
    for path in (Path(__file__).parents[2] / "workers" / "tocsin" / "store" / "dictionaries").iterdir()
]
_DECOMPRESSORS = {dictionary.dict_id(): zstandard.ZstdDecompressor(dictionary) for dictionary in _DICTIONARIES}


def _decompress_value(value: Any) -> Any:
    if isinstance(value, bytes) and value.startswith(zstandard.FRAME_HEADER):
        return _DECOMPRESSORS[zstandard.get_frame_parameters(value).dict_id].decompress(value)
    return value


@dataclass
class Evidence:
    database: str
    servers: str
    topics: Mapping[str, str]
    sent: Sequence[tuple[str, bytes, str]]
    """The transport, payload and expected outcome of each input. All were acknowledged."""
    paged: Sequence[str]
    unreported_outage_count: int
    """The count of Triton outages that no `/readyz` reported."""

    def fetch_rows(self, query: str, *, decompress: bool = True) -> Iterator[tuple[Any, ...]]:
        with psycopg.connect(self.database) as connection, connection.cursor("rows", binary=True) as cursor:
            cursor.itersize = 5000
            for row in cursor.execute(query.encode()):
                yield tuple(map(_decompress_value, row)) if decompress else row

    def read_records(self, name: str) -> Iterator[Any]:
        """Yield every record of the topic `topics[name]`, in order within each partition."""
        with closing(KafkaConsumer(bootstrap_servers=self.servers, auto_offset_reset="earliest")) as consumer:
            topic = self.topics[name]
            partitions = [TopicPartition(topic, index) for index in consumer.partitions_for_topic(topic) or ()]
            end_offsets = consumer.end_offsets(partitions) if partitions else {}
            consumer.assign(partitions)
            while any(consumer.position(partition) < end_offset for partition, end_offset in end_offsets.items()):
                for records in consumer.poll(timeout_ms=1000, max_records=20_000).values():
                    yield from records
