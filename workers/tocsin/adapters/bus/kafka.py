"""Apache Kafka, through kafka-python."""

import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import (
    KafkaError,
    KafkaTimeoutError,
    MessageSizeTooLargeError,
    RecordListTooLargeError,
    TopicAlreadyExistsError,
)

from tocsin.adapters.bus.base import ProducerRecord, RecordsTooLargeError, ResumeCallback
from tocsin.adapters.bus.kafka_consumer import KafkaGroupConsumer
from tocsin.adapters.bus.kafka_errors import translate_errors
from tocsin.adapters.bus.kafka_partitioner import CachingPartitioner
from tocsin.adapters.bus.kafka_topics import create_topic
from tocsin.adapters.connection_probe import probe_connection
from tocsin.common.errors import UnavailableError
from tocsin.config.connections import KafkaSettings
from tocsin.config.settings import Settings

_TIMEOUT_MS = 10_000
_PROBE_TIMEOUT_S = 1
_DEFAULT_PORT = 9092
# The longest delay before a consumer sees the id of a recreated topic.
_METADATA_MAX_AGE_MS = 2000
_RECORD_OVERHEAD_BYTES = 2**20
_SIZE_ERRORS = (MessageSizeTooLargeError, RecordListTooLargeError)


def _build_connection_options(kafka: KafkaSettings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "bootstrap_servers": [server.strip() for server in str(kafka.servers).split(",")],
        "bootstrap_timeout_ms": _TIMEOUT_MS,
        "reconnect_backoff_max_ms": 2000,
        "security_protocol": ("SASL_" if kafka.sasl else "") + ("SSL" if kafka.tls else "PLAINTEXT"),
        "ssl_context": kafka.tls and kafka.tls.create_context(server=False),
    }
    if sasl := kafka.sasl:
        options |= {"sasl_mechanism": sasl.mechanism, "sasl_plain_username": sasl.username}
        options["sasl_plain_password"] = sasl.password.get_secret_value()
    return options


def _check_tls_handshake(server: str, tls_context: ssl.SSLContext) -> None:
    address = urlsplit(f"//{server}")
    try:
        probe_connection(address.hostname or "", address.port or _DEFAULT_PORT, tls_context, _PROBE_TIMEOUT_S)
    except UnavailableError as error:
        raise UnavailableError(f"Kafka cannot be used ({server}: {error})") from None


def _disable_topic_creation(cluster: Any) -> None:
    """kafka-python 3.0 ignores `allow_auto_create_topics`, and would recreate a deleted topic with broker defaults."""
    cluster.config["allow_auto_create_topics"] = False


def _send_records(producer: Any, records: Sequence[ProducerRecord]) -> dict[int, Exception]:
    """Return the error of each record that the broker did not acknowledge, by index."""
    futures, send_error = [], KafkaTimeoutError()
    try:
        for topic, key, value in records:
            futures.append(producer.send(topic, value, key))
        # flush() ends the linger, but returns normally after a failed send.
        producer.flush(timeout=3 * _TIMEOUT_MS / 1000)
    except KafkaError as error:
        send_error = error
    errors = {index: future.exception or send_error for index, future in enumerate(futures) if not future.succeeded()}
    return errors | dict.fromkeys(range(len(futures), len(records)), send_error)


def _close_producer(producer: Any) -> None:
    # close() alone times out with records pending, which could then be written after the caller's retry.
    producer._sender.force_close()
    with suppress(KafkaError):
        producer.close(timeout=1)


class KafkaBus:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings.kafka
        self._audit_topic = settings.topics.audit
        self._max_record_bytes = settings.limits.message_bytes + _RECORD_OVERHEAD_BYTES
        self._connection_options = _build_connection_options(settings.kafka)
        self._lock = threading.Lock()
        self._producer: Any = None
        self._existing_topics: set[str] = set()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """kafka-python reports a failed TLS handshake as a timeout, so repeat one to find the cause."""
        with translate_errors():
            try:
                yield
            except KafkaTimeoutError:
                if tls_context := self._connection_options["ssl_context"]:
                    _check_tls_handshake(self._connection_options["bootstrap_servers"][0], tls_context)
                raise

    @contextmanager
    def open_admin_client(self) -> Iterator[Any]:
        with (
            self._translate_errors(),
            closing(KafkaAdminClient(**self._connection_options, request_timeout_ms=_TIMEOUT_MS)) as admin,
        ):
            yield admin

    def get_topic_configs(self, topic: str) -> dict[str, int]:
        """Return the configuration for creating `topic`. Kafka's default rejects records over 1 MiB."""
        return {"retention.ms": -1} if topic == self._audit_topic else {"max.message.bytes": self._max_record_bytes}

    def ensure_topics(self, topics: set[str]) -> None:
        if topics <= self._existing_topics:
            return
        with self.open_admin_client() as admin:
            for topic in topics - set(admin.list_topics()):
                with suppress(TopicAlreadyExistsError):
                    create_topic(admin, topic, self.get_topic_configs(topic), self._settings)
        self._existing_topics |= topics

    def _create_producer(self) -> Any:
        producer = KafkaProducer(
            **self._connection_options,
            metrics_enabled=False,
            enable_idempotence=True,
            partitioner=CachingPartitioner(),
            max_request_size=self._max_record_bytes,
            batch_size=2**18,
            linger_ms=100,
            max_block_ms=_TIMEOUT_MS,
            request_timeout_ms=_TIMEOUT_MS,
            delivery_timeout_ms=2 * _TIMEOUT_MS,
        )
        # kafka-python's split of an oversized batch makes flush() fail. `publish` retries record by record instead.
        producer._sender._can_split = lambda *_: False
        _disable_topic_creation(producer._metadata)
        return producer

    def publish(self, records: Sequence[ProducerRecord]) -> None:
        self.ensure_topics({record.topic for record in records})
        with self._translate_errors():
            with self._lock:
                producer = self._producer = self._producer or self._create_producer()
            if not (errors := _send_records(producer, records)):
                return
            # One rejected batch permanently disables an idempotent producer.
            self._discard_producer(producer)
            if not any(isinstance(error, _SIZE_ERRORS) for error in errors.values()):
                raise next(iter(errors.values()))
            if oversized_indexes := self._send_individually({index: records[index] for index in errors}):
                raise RecordsTooLargeError(oversized_indexes)

    def _send_individually(self, records: dict[int, ProducerRecord]) -> list[int]:
        """Return the indexes of the records that are too large, and write the others.

        A size error fails every pending record of a producer, so only an unshared one identifies the cause.
        """
        oversized_indexes, producer = [], None
        rejected_sizes: dict[str, int] = {}
        try:
            for index, record in records.items():
                size = len(record.key or b"") + len(record.value)
                if size < rejected_sizes.get(record.topic, size + 1):
                    producer = producer or self._create_producer()
                    if not (error := _send_records(producer, [record]).get(0)):
                        continue
                    if not isinstance(error, _SIZE_ERRORS):
                        raise error
                    _close_producer(producer)
                    producer, rejected_sizes[record.topic] = None, size
                oversized_indexes.append(index)
        finally:
            if producer:
                _close_producer(producer)
        return oversized_indexes

    def _discard_producer(self, producer: Any) -> None:
        with self._lock:
            if self._producer is producer:
                self._producer = None
                self._existing_topics.clear()
        _close_producer(producer)

    def subscribe(
        self, topics: Sequence[str], group: str, get_resume_offsets: ResumeCallback | None = None
    ) -> KafkaGroupConsumer:
        self.ensure_topics(set(topics))
        with self._translate_errors():
            session_ms = int(self._settings.session_timeout_s * 1000)
            consumer = KafkaConsumer(
                **self._connection_options,
                metrics_enabled=False,
                group_id=group,
                enable_auto_commit=False,
                auto_offset_reset="earliest",
                isolation_level="read_committed",
                session_timeout_ms=session_ms,
                heartbeat_interval_ms=session_ms // 5,
                fetch_max_wait_ms=100,
                metadata_max_age_ms=_METADATA_MAX_AGE_MS,
            )
            _disable_topic_creation(consumer._cluster)
            return KafkaGroupConsumer(consumer, topics, get_resume_offsets, _TIMEOUT_MS)

    def read_topic(self, topic: str) -> Iterator[bytes]:
        options = {"auto_offset_reset": "earliest", "metrics_enabled": False}
        with self._translate_errors(), closing(KafkaConsumer(**self._connection_options, **options)) as consumer:
            _disable_topic_creation(consumer._cluster)
            partitions = [
                TopicPartition(topic, partition_index) for partition_index in consumer.partitions_for_topic(topic) or ()
            ]
            end_offsets = consumer.end_offsets(partitions) if partitions else {}
            consumer.assign(partitions)
            while any(consumer.position(partition) < end_offset for partition, end_offset in end_offsets.items()):
                if not (fetched_records := consumer.poll(timeout_ms=_TIMEOUT_MS, max_records=10_000)):
                    raise UnavailableError(f"Kafka returned no record of {topic} within {_TIMEOUT_MS} ms")
                yield from (record.value or b"" for records in fetched_records.values() for record in records)

    def close(self) -> None:
        if self._producer is not None:
            self._discard_producer(self._producer)
