"""Kafka's default mapping of keys to partitions, with cached hashes: kafka-python's murmur2 is pure Python."""

from functools import lru_cache
from typing import Any

from kafka.partitioner.default import DefaultPartitioner, murmur2


@lru_cache(maxsize=2**14)
def _hash_key(key: bytes) -> int:
    return int(murmur2(key)) & 0x7FFFFFFF


class CachingPartitioner(DefaultPartitioner):  # type: ignore[misc]
    def partition(
        self, topic: str, key: Any, serialized_key: bytes | None, value: Any, serialized_value: Any, cluster: Any
    ) -> int:
        if serialized_key is None or not (partitions := cluster.partitions_for_topic(topic)):
            return int(super().partition(topic, key, serialized_key, value, serialized_value, cluster))
        return int(sorted(partitions)[_hash_key(serialized_key) % len(partitions)])
