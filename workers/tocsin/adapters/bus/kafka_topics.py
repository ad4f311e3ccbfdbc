"""Creates topics with a partition count and replication that suit the cluster."""

from collections.abc import Mapping
from typing import Any

from tocsin.config.connections import KafkaSettings

_PARTITION_COUNT = 6
_REPLICATION_FACTOR = 3
_MIN_INSYNC_REPLICAS = "min.insync.replicas"


def _read_cluster_defaults(admin: Any, topic: str) -> tuple[int, int, int]:
    """Return the partition count, replication factor and min.insync.replicas that `topic` would get.

    The first two are -1 without the DescribeConfigs permission.
    """
    (result,) = admin.create_topics({topic: {}}, validate_only=True)["topics"]
    min_insync_replicas = (result.get("configs") or {}).get(_MIN_INSYNC_REPLICAS, {}).get("value")
    return result.get("num_partitions", -1), result.get("replication_factor", -1), int(min_insync_replicas or 1)


def create_topic(admin: Any, topic: str, configs: Mapping[str, int], settings: KafkaSettings) -> None:
    """Use `settings`, else the cluster's defaults. Kafka's own default is 1 at any cluster size, so it is replaced."""
    broker_count = len(admin.describe_cluster()["brokers"])
    partition_count, replication_factor, min_insync_replicas = _read_cluster_defaults(admin, topic)
    if partition_count <= 1 < broker_count:
        partition_count = _PARTITION_COUNT
    if replication_factor <= 1 < broker_count:
        replication_factor = min(broker_count, _REPLICATION_FACTOR)
    replication_factor = settings.replication_factor or replication_factor
    if replication_factor >= _REPLICATION_FACTOR and min_insync_replicas == 1:
        configs = {**configs, _MIN_INSYNC_REPLICAS: 2}
    options = {
        "num_partitions": settings.partitions or partition_count,
        "replication_factor": replication_factor,
        "configs": {name: str(value) for name, value in configs.items()},
    }
    admin.create_topics({topic: options}, wait_for_metadata=True)
