"""A Kafka node in KRaft mode, from the jars on Maven Central."""

import secrets
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from deploy.local.service import (
    HOST,
    Service,
    ServiceUnavailableError,
    copy_maven_dependencies,
    download_once,
    find_free_port,
    run_command,
)
from tocsin.config.connections import Tls


class Kafka(Service):
    name = "kafka"
    node_id = 1
    first_node: "Kafka | None" = None
    """The started node whose cluster this one joins, as a broker."""
    default_partition_count = 3
    offsets_replication_factor = 1
    java_options: tuple[str, ...] = ()
    cluster_id: str
    controller: str

    @property
    def servers(self) -> str:
        return f"{HOST}:{self.port}"

    def _configure_secure_listener(self, tls: Tls) -> tuple[dict[str, object], list[str]]:
        """Return the properties of a SASL_SSL listener, and the storage options that create the user `tocsin`."""
        self.secure_servers, self.password = f"{HOST}:{find_free_port()}", secrets.token_hex(16)
        keystore_path, package = self.directory / "keys.pem", "org.apache.kafka.common.security"
        keystore_path.write_text("".join(path.read_text() for path in (tls.key, tls.certificate) if path))
        properties: dict[str, object] = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore_path,
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN",
            "listener.name.secure.scram-sha-512.sasl.jaas.config": f"{package}.scram.ScramLoginModule required;",
            "listener.name.secure.plain.sasl.jaas.config": (
                f'{package}.plain.PlainLoginModule required user_tocsin="{self.password}";'
            ),
        }
        return properties, ["--add-scram", f"SCRAM-SHA-512=[name=tocsin,password={self.password}]"]

    def _configure_node(self) -> tuple[dict[str, object], list[str]]:
        """Return the properties and storage options that depend on whether this node is the controller."""
        if first_node := self.first_node:
            self.cluster_id, self.controller = first_node.cluster_id, first_node.controller
            return {"process.roles": "broker", "listeners": f"PLAINTEXT://{self.servers}"}, ["--no-initial-controllers"]
        self.cluster_id, self.controller = f"A{secrets.token_hex(10)}A", f"{HOST}:{find_free_port()}"
        listeners = f"PLAINTEXT://{self.servers},CONTROLLER://{self.controller}"
        security_properties, scram_options = self._configure_secure_listener(self.tls) if self.tls else ({}, [])
        listeners += f",SECURE://{self.secure_servers}" if self.tls else ""
        properties = {"process.roles": "broker,controller", "listeners": listeners, **security_properties}
        return properties, ["--standalone", *scram_options]

    def launch(self) -> None:
        if not shutil.which("java"):
            raise ServiceUnavailableError("Kafka needs Java 17 or later: apt-get install default-jre-headless")
        jar_directory = download_once("kafka", partial(copy_maven_dependencies, "pom.xml"))
        java = ["java", "-Xmx1G", *self.java_options, "-Dlog4j2.level=WARN", "-cp", f"{jar_directory}/*"]
        properties, data_directory = self.directory / "server.properties", self.directory / "data"
        if not (data_directory / "meta.properties").exists():
            node_properties, storage_options = self._configure_node()
            _write_properties(
                properties,
                {
                    "node.id": self.node_id,
                    "controller.quorum.bootstrap.servers": self.controller,
                    "advertised.listeners": node_properties["listeners"],
                    "controller.listener.names": "CONTROLLER",
                    "inter.broker.listener.name": "PLAINTEXT",
                    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL",
                    "log.dirs": data_directory,
                    "num.partitions": self.default_partition_count,
                    "log.message.timestamp.type": "LogAppendTime",
                    "offsets.topic.num.partitions": 3,
                    "offsets.topic.replication.factor": self.offsets_replication_factor,
                    "transaction.state.log.replication.factor": 1,
                    "transaction.state.log.min.isr": 1,
                    "group.initial.rebalance.delay.ms": 0,
                    **node_properties,
                },
            )
            format_command = ["kafka.tools.StorageTool", "format", "-t", self.cluster_id, "-c", str(properties)]
            run_command([*java, *format_command, *storage_options])
        self._spawn_process([*java, "kafka.Kafka", properties])

    def is_ready(self) -> bool:
        from kafka import KafkaAdminClient
        from kafka.errors import KafkaError

        if not super().is_ready():
            return False
        try:
            KafkaAdminClient(bootstrap_servers=self.servers, bootstrap_timeout_ms=2000).close()
        except KafkaError:
            return False
        return True


def _write_properties(path: Path, values: Mapping[str, object]) -> None:
    path.write_text("".join(f"{name}={value}\n" for name, value in values.items()))
