"""The topics that Tocsin creates, on real clusters."""

import secrets
from contextlib import ExitStack, closing

from kafka import KafkaProducer
from kafka.admin import ConfigResource

from deploy.local.kafka import Kafka
from tests.support.commands import wait_until
from tests.support.services import run_test_service
from tocsin.adapters.bus.base import ProducerRecord
from tocsin.adapters.bus.kafka import KafkaBus
from tocsin.config.settings import Settings


def describe_new_topic(kafka, **settings):
    """Return the partition count, replication factor and min.insync.replicas of a topic that a publish creates."""
    topic = secrets.token_hex(4)
    with closing(KafkaBus(Settings(kafka={"servers": kafka.servers, **settings}))) as bus:
        bus.publish([ProducerRecord(topic, b"key", b"value")])
        with bus.open_admin_client() as admin:
            partitions = wait_until(lambda: admin.describe_topics([topic])[0]["partitions"])
            resources = [ConfigResource("TOPIC", topic)]
            configs = wait_until(lambda: admin.describe_configs(resources, config_filter="all")["topic"].get(topic))
    return len(partitions), len(partitions[0]["replica_nodes"]), int(configs["min.insync.replicas"]["value"])


def test_settings_override_the_clusters_defaults(kafka):
    assert describe_new_topic(kafka) == (kafka.default_partition_count, 1, 1)
    assert describe_new_topic(kafka, partitions=5) == (5, 1, 1)


def test_cluster_with_kafkas_own_defaults_gets_replicated_topics(tmp_path_factory):
    options = {"default_partition_count": 1}
    with ExitStack() as stack:
        first_node = stack.enter_context(run_test_service(Kafka, tmp_path_factory, **options))
        assert describe_new_topic(first_node) == (1, 1, 1)
        nodes = [
            stack.enter_context(
                run_test_service(Kafka, tmp_path_factory, node_id=node_id, first_node=first_node, **options)
            )
            for node_id in (2, 3)
        ]
        assert describe_new_topic(nodes[-1]) == (6, 3, 2)
        assert describe_new_topic(nodes[-1], replication_factor=2) == (6, 2, 1)


def test_keys_map_to_the_same_partitions_as_with_the_default_partitioner(kafka):
    topic, keys = secrets.token_hex(4), [b"", *(f"GH/{index}".encode() for index in range(50))]
    with closing(KafkaBus(Settings(kafka={"servers": kafka.servers}))) as bus:
        bus.publish([ProducerRecord(topic, key, b"value") for key in keys])
        with closing(KafkaProducer(bootstrap_servers=kafka.servers)) as producer:
            futures = {key: producer.send(topic, b"value", key) for key in keys}
            expected = {(key, future.get(30).partition) for key, future in futures.items()}
        with closing(bus.subscribe([topic], topic)) as consumer:
            records = []
            wait_until(lambda: records.extend(consumer.poll(200, 0.2)) or len(records) == 2 * len(keys))
    assert {(record.key, record.partition) for record in records} == expected
