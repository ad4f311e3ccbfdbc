"""Kafka, PostgreSQL and Triton together, for development, tests and benchmarks."""

import json
import secrets
from collections.abc import Sequence
from pathlib import Path

from deploy.local.kafka import Kafka
from deploy.local.postgres import Postgres
from deploy.local.service import find_free_port
from deploy.local.triton import Triton
from tocsin.config.settings import Topics

Services = tuple[Kafka, Postgres, Triton]


class Stack:
    def __init__(self, root_directory: Path, ports: Sequence[int] = (), broker_count: int = 1) -> None:
        self.root_directory = root_directory
        kafka, postgres, triton = ports or (find_free_port(), find_free_port(), find_free_port())
        self.kafka = Kafka(root_directory, kafka)
        self.postgres = Postgres(root_directory, postgres)
        self.triton = Triton(root_directory, triton)
        self.services = (self.kafka, self.postgres, self.triton)
        self.other_brokers = [
            Kafka(root_directory / f"broker-{index}", find_free_port()) for index in range(1, broker_count)
        ]
        for node_id, broker in enumerate(self.other_brokers, 2):
            broker.node_id, broker.first_node = node_id, self.kafka
        for broker in (self.kafka, *self.other_brokers):
            broker.offsets_replication_factor = broker_count

    def start(self) -> None:
        for service in (*self.services, *self.other_brokers):
            service.start()
        for service in (*self.services, *self.other_brokers):
            service.wait_until_ready()

    def stop(self) -> None:
        for service in (*self.other_brokers, *self.services):
            service.stop()


def write_settings(path: Path, kafka: Kafka, postgres: Postgres, triton: Triton, *, isolated: bool) -> None:
    """Write a settings file for the services. `isolated` selects a new database, topics and consumer group."""
    settings: dict[str, object] = {
        "database": postgres.create_database() if isolated else postgres.get_url(),
        "kafka.servers": kafka.servers,
        "triton.url": triton.url,
        "audit_directory": str(path.parent),
        "images.inbox": str(path.parent / "images"),
    }
    if isolated:
        prefix = secrets.token_hex(4)
        settings |= {f"topics.{name}": f"{prefix}.{name}" for name, default in Topics() if isinstance(default, str)}
        settings |= {"kafka.group": prefix, "http.port": 0, "listeners.mllp.port": 0, "listeners.dicom.port": 0}
    path.touch(mode=0o600)
    path.write_text("".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items()))
