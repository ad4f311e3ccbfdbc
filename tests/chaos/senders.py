"""Simulates an interface engine and a PACS, which resend each input until it is acknowledged."""

import hashlib
import io
import json
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import cycle

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError
from pydicom import dcmread
from pynetdicom import AE

from deploy.local.service import HOST
from tests.chaos.cluster import Cluster
from tests.chaos.feed import CODECS, FeedItem
from tocsin.adapters.bus.base import ProducerRecord
from tocsin.adapters.bus.kafka import KafkaBus
from tocsin.common.errors import UnavailableError

_TIMEOUT_S = 3
_RETRY_TIMEOUT_S = 600
_LATE_IMAGE_DELAY_S = 4


def _retry_until_success(attempt: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _RETRY_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(OSError, KafkaError, UnavailableError):
            if attempt():
                return
        time.sleep(0.1)
    raise TimeoutError(f"no acknowledgement within {_RETRY_TIMEOUT_S} s")


class Senders:
    def __init__(self, cluster: Cluster, *, has_faults: bool) -> None:
        self._cluster, self._bus, self._topics = cluster, KafkaBus(cluster.settings), cluster.settings.topics
        self._listeners = cycle(cluster.workers)
        self._mllp_socket: socket.socket | None = None
        self._image_delay_s = _LATE_IMAGE_DELAY_S * has_faults
        # A constant key orders the baseline run, so the comparison also tests independence of the arrival order.
        self._key = None if has_faults else b"in order"
        self.refused_image_count = 0

    def _publish_payloads(self, topic: str, payloads: Sequence[bytes]) -> bool:
        self._bus.publish([ProducerRecord(topic, self._key, payload) for payload in payloads])
        return True

    def _publish_compressed(self, item: FeedItem) -> bool:
        with closing(
            KafkaProducer(bootstrap_servers=self._cluster.kafka.servers, compression_type=item.transport)
        ) as producer:
            producer.send(self._topics.hl7, item.payload, self._key).get(_TIMEOUT_S)
        return True

    def _send_by_mllp(self, item: FeedItem) -> bool:
        connection, self._mllp_socket = self._mllp_socket, None
        connection = connection or socket.create_connection((HOST, next(self._listeners).mllp_port), _TIMEOUT_S)
        connection.sendall(b"\x0b" + item.payload + b"\x1c\r")
        reply = b""
        while not reply.endswith(b"\x1c\r"):
            if not (chunk := connection.recv(4096)):
                return False
            reply += chunk
        self._mllp_socket = connection
        if (b"MSA|AR" if item.outcome == "refused" else b"MSA|AA") not in reply:
            raise RuntimeError(f"unexpected acknowledgement {reply!r} for expected outcome {item.outcome}")
        return True

    def _send_by_c_store(self, item: FeedItem) -> bool:
        dataset, entity = dcmread(io.BytesIO(item.payload)), AE("PACS")
        entity.acse_timeout = entity.dimse_timeout = entity.connection_timeout = _TIMEOUT_S
        entity.add_requested_context(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)
        association = entity.associate(HOST, next(self._listeners).dicom_port, ae_title="TOCSIN")
        try:
            status = association.send_c_store(dataset).get("Status")
        except RuntimeError:
            return False
        finally:
            association.abort()
        self.refused_image_count += bool(status)
        return bool(status == 0)

    def _send_by_reference(self, item: FeedItem) -> None:
        digest = hashlib.sha256(item.payload).hexdigest()
        path = self._cluster.directory / "arrivals" / f"{digest}.{item.transport.split()[0]}"
        threading.Timer(
            self._image_delay_s * (item.transport == "late image"), path.write_bytes, [item.payload]
        ).start()
        reference = json.dumps({"location": str(path), "sha256": digest, "source": "PACS"}).encode()
        _retry_until_success(partial(self._publish_payloads, self._topics.studies, [reference]))

    def send_items(self, items: Sequence[FeedItem]) -> None:
        _retry_until_success(
            partial(
                self._publish_payloads, self._topics.hl7, [item.payload for item in items if item.transport == "kafka"]
            )
        )
        for item in items:
            if item.transport in ("mllp", "c-store"):
                _retry_until_success(
                    partial(self._send_by_mllp if item.transport == "mllp" else self._send_by_c_store, item)
                )
            elif item.transport in CODECS:
                _retry_until_success(partial(self._publish_compressed, item))
            elif item.transport.endswith("image"):
                self._send_by_reference(item)
        if deferred_payloads := [item.payload for item in items if item.transport == "later"]:
            _retry_until_success(partial(self._publish_payloads, self._topics.hl7, deferred_payloads))

    def count_bus_records(self) -> int:
        consumer = KafkaConsumer(bootstrap_servers=self._cluster.kafka.servers)
        partitions = [
            TopicPartition(topic, index)
            for topic in (self._topics.hl7, self._topics.studies)
            for index in consumer.partitions_for_topic(topic) or ()
        ]
        count: int = sum(consumer.end_offsets(partitions).values())
        consumer.close()
        return count

    def close(self) -> None:
        self._bus.close()
