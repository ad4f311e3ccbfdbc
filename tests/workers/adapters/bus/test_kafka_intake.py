"""Intake and its senders on a real Kafka broker, when records are compressed, corrupt, deleted or too large."""

import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from hl7.client import MLLPClient
from kafka import KafkaProducer, TopicPartition
from pynetdicom import AE
from sqlalchemy import delete, select, update

from tests.support import hl7, images
from tests.support.commands import wait_until
from tocsin.adapters.bus.base import ProducerRecord, RecordsTooLargeError
from tocsin.adapters.bus.factory import create_bus
from tocsin.adapters.bus.kafka import KafkaBus
from tocsin.adapters.dicom.listener import StoreServer
from tocsin.adapters.hl7.listener import MllpServer
from tocsin.config.settings import Settings
from tocsin.pipeline.intake.consumer import IntakeStage
from tocsin.pipeline.relay import RelayStage, TopicDestination
from tocsin.store.audit_log import AuditLog
from tocsin.store.leases import LeaseManager
from tocsin.store.schema_version import open_database
from tocsin.store.tables import audit, dead_letters, inputs, marks, outbox
from tocsin.tools.send import send_files

KAFKA_DEFAULT_MAX_BYTES = 2**20


def build_messages(count, prefix="P"):
    return [hl7.build_results(0, f"{prefix}{index}", heart_rate=70) for index in range(count)]


def build_large_message(byte_count):
    return hl7.build_results(0, "large", potassium=7).rstrip(b"\r") + b"\rZPD|" + b"x" * byte_count


class IntakeHarness:
    def __init__(self, kafka, database, directory, stack):
        self.topic = f"test.{secrets.token_hex(4)}"
        self.settings = Settings(
            kafka={"servers": kafka.servers, "group": self.topic},
            topics={"hl7": self.topic, "studies": f"{self.topic}.studies"},
            listeners={"mllp": {"port": 0}, "dicom": {"port": 0}},
            images={"inbox": directory},
        )
        self.database = database
        self.admin = stack.enter_context(KafkaBus(self.settings).open_admin_client())
        self.bus = stack.enter_context(closing(create_bus(self.settings, lambda: database)))
        self.intake = stack.enter_context(
            closing(IntakeStage(self.settings, database, AuditLog(database, self.settings), self.bus))
        )
        self.create_topic()

    def create_topic(self, name=None, max_bytes=KAFKA_DEFAULT_MAX_BYTES):
        options = {"num_partitions": 1, "configs": {"max.message.bytes": str(max_bytes)}}
        self.admin.create_topics({name or self.topic: options}, wait_for_metadata=True)

    def recreate_topic(self, **options):
        self.admin.delete_topics([self.topic])
        wait_until(lambda: self.topic not in self.admin.list_topics())
        self.create_topic(**options)

    def delete_records_before(self, offset):
        self.admin.delete_records({TopicPartition(self.topic, 0): offset})

    def create_producer(self, **options):
        return closing(KafkaProducer(bootstrap_servers=self.settings.kafka.servers, linger_ms=1000, **options))

    def produce_batch(self, payloads, **options):
        """Write `payloads` as one batch."""
        with self.create_producer(**options) as producer:
            futures = [producer.send(self.topic, payload) for payload in payloads]
            producer.flush()
        assert all(future.succeeded() for future in futures)

    def get_column(self, column, *filters):
        with self.database.read() as transaction:
            return list(transaction.fetch_column(select(column).where(*filters)))

    def get_payloads(self):
        return sorted(self.get_column(inputs.c.payload, inputs.c.outcome == "used"))

    def get_reasons(self):
        return self.get_column(dead_letters.c.reason, dead_letters.c.stage == "intake")

    def get_stored_offset(self):
        return next(iter(self.get_column(marks.c.value, marks.c.name == f"{self.topic}/0")), None)

    def run_until(self, condition):
        wait_until(lambda: (self.intake.process_batch(), condition())[1], timeout_s=40)

    def expect_payloads(self, payloads):
        self.run_until(lambda: len(self.get_payloads()) >= len(payloads))
        assert self.get_payloads() == sorted(payload.rstrip(b"\r") for payload in payloads)


@pytest.fixture
def harness(kafka, postgres, tmp_path):
    with ExitStack() as stack:
        database = stack.enter_context(closing(open_database(postgres.create_database(), create=True)))
        yield IntakeHarness(kafka, database, tmp_path, stack)


@pytest.mark.parametrize("codec", ["gzip", "lz4", "snappy", "zstd"])
def test_compressed_batch_is_read(harness, codec):
    messages = build_messages(20)
    harness.produce_batch(messages, compression_type=codec)
    harness.expect_payloads(messages)
    assert harness.get_reasons() == []


@pytest.mark.parametrize("is_first", [True, False])
def test_corrupt_batch_is_dead_lettered_once_and_later_records_are_read(harness, kafka, is_first):
    before, after = build_messages(0 if is_first else 2, "before"), build_messages(2, "after")
    for batch in (before, build_messages(3, "CORRUPT"), after):
        harness.produce_batch(batch)
    (segment,) = (kafka.directory / "data" / f"{harness.topic}-0").glob("*.log")
    with segment.open("r+b") as file:
        file.seek(file.read().index(b"CORRUPT"))
        file.write(b"X")
    harness.expect_payloads(before + after)
    harness.intake.close()
    harness.produce_batch(last := build_messages(1, "last"))
    harness.expect_payloads(before + after + last)
    first = len(before)
    assert harness.get_reasons() == [f"offsets {first} to {first + 2} cannot be decoded (CorruptRecordError)"]


def test_batch_without_its_codec_is_dead_lettered_and_read_after_a_group_reset(harness, monkeypatch):
    messages = build_messages(20)
    harness.produce_batch(messages, compression_type="zstd")
    with monkeypatch.context() as patch:
        patch.setattr("kafka.codec.zstd", None)
        harness.run_until(harness.get_reasons)
    assert harness.get_reasons() == ["offsets 0 to 19 cannot be decoded (UnsupportedCodecError)"]
    harness.intake.close()
    harness.admin.delete_groups([harness.settings.kafka.group])
    harness.expect_payloads(messages)


@pytest.mark.parametrize("is_stopped", [True, False])
@pytest.mark.parametrize(("read_count", "start_offset"), [(0, 7), (5, 12), (5, 20)])
def test_deleted_records_are_audited_and_dead_lettered_once(harness, is_stopped, read_count, start_offset):
    messages = build_messages(20)
    harness.produce_batch(messages[:read_count])
    harness.run_until(lambda: harness.get_stored_offset() == read_count - 1)
    if is_stopped:
        harness.intake.close()
    # A pending fetch would return the records before they are deleted. It expires after 100 ms.
    time.sleep(0.5)
    harness.produce_batch(messages[read_count:])
    harness.delete_records_before(start_offset)
    harness.run_until(harness.get_reasons)
    harness.intake.close()
    harness.produce_batch(last := build_messages(1, "last"))
    harness.expect_payloads(messages[:read_count] + messages[start_offset:] + last)

    reason = f"offsets {read_count} to {start_offset - 1} were deleted by Kafka before they were read"
    assert harness.get_reasons() == [reason]
    assert harness.get_column(dead_letters.c.subject) == [f"{harness.topic}/0"]
    (detail,) = map(json.loads, harness.get_column(audit.c.detail, audit.c.kind == "dead_letter"))
    location = [detail[key] for key in ("topic", "partition", "first_offset", "last_offset")]
    assert location == [harness.topic, 0, read_count, start_offset - 1]


def test_first_start_on_a_trimmed_topic_is_not_a_loss(harness):
    harness.produce_batch(messages := build_messages(10))
    harness.delete_records_before(6)
    harness.expect_payloads(messages[6:])
    assert harness.get_reasons() == []


def test_deleted_transaction_markers_and_aborted_records_are_not_a_loss(harness):
    committed = build_messages(2)
    with harness.create_producer(transactional_id=harness.topic) as producer:
        producer.init_transactions()
        for messages, end_transaction in (
            (committed, producer.commit_transaction),
            (build_messages(2, "aborted"), producer.abort_transaction),
        ):
            producer.begin_transaction()
            for message in messages:
                producer.send(harness.topic, message)
            producer.flush()
            end_transaction()
    harness.run_until(lambda: harness.get_stored_offset() == 5)
    harness.intake.close()
    harness.delete_records_before(6)
    harness.produce_batch(last := build_messages(1, "last"))
    harness.expect_payloads(committed + last)
    assert harness.get_reasons() == []


@pytest.mark.parametrize("state", ["running", "stalled", "stopped"])
@pytest.mark.parametrize("new_count", [10, 31, 50])
def test_recreated_topic_is_read_from_its_start(harness, state, new_count):
    harness.produce_batch(old := build_messages(31, "old"))
    harness.expect_payloads(old)
    if state == "stopped":
        harness.intake.close()
    new = build_messages(new_count, "new")
    with ThreadPoolExecutor(1) as executor:
        recreation = executor.submit(lambda: (harness.recreate_topic(), harness.produce_batch(new)))
        if state == "running":
            harness.run_until(recreation.done)
        recreation.result()
    harness.expect_payloads(old + new)
    harness.run_until(harness.get_reasons)
    assert harness.get_reasons() == ["the topic was recreated; any unread records of the deleted topic are lost"]
    assert len(harness.get_column(inputs.c.id)) == len(old + new)


def test_other_topic_is_read_while_one_is_deleted(harness):
    harness.run_until(lambda: harness.get_stored_offset() == -1)
    harness.admin.delete_topics([harness.topic])
    for count in range(1, 16):
        harness.bus.publish([ProducerRecord(harness.settings.topics.studies, None, b"%d" % count)])
        harness.run_until(lambda count=count: len(harness.get_column(inputs.c.id)) == count)
    assert harness.topic not in harness.admin.list_topics()
    assert harness.get_reasons() == []


def test_offsets_stored_without_a_topic_id_are_kept(harness):
    harness.produce_batch(messages := build_messages(5))
    harness.expect_payloads(messages)
    harness.intake.close()
    with harness.database.write() as transaction:
        transaction.execute(delete(marks).where(marks.c.name.endswith(" id")))
    harness.produce_batch(build_messages(2, "deleted"))
    harness.delete_records_before(7)
    harness.run_until(harness.get_reasons)
    assert harness.get_reasons() == ["offsets 5 to 6 were deleted by Kafka before they were read"]


@pytest.mark.parametrize(
    ("max_bytes", "large_bytes"), [(10_000, 20_000), (KAFKA_DEFAULT_MAX_BYTES, 2**21), (2**26, 2**25)]
)
def test_publish_reports_oversized_records_and_writes_the_others_in_order(harness, max_bytes, large_bytes):
    harness.recreate_topic(max_bytes=max_bytes)
    values = [bytes(large_bytes) if index in (3, 150) else b"%0200d" % index for index in range(200)]
    with pytest.raises(RecordsTooLargeError) as raised:
        harness.bus.publish([ProducerRecord(harness.topic, b"key", value) for value in values])
    assert raised.value.indexes == {3, 150}
    assert list(dict.fromkeys(harness.bus.read_topic(harness.topic))) == [
        value for value in values if len(value) < large_bytes
    ]


def send_over_mllp(harness, messages):
    """Send each message on its own connection, concurrently, and return the MSA segments."""

    def send_message(message):
        with MLLPClient("127.0.0.1", server.port) as client:
            return client.send_message(message).decode().split("\r")[1]

    with closing(MllpServer(harness.settings, harness.bus)) as server, ThreadPoolExecutor(len(messages)) as executor:
        return list(executor.map(send_message, messages))


def test_oversized_mllp_message_reaches_intake_through_the_database(harness):
    harness.run_until(lambda: harness.get_stored_offset() == -1)
    messages = [build_large_message(2**21), *build_messages(5)]
    assert [reply[:6] for reply in send_over_mllp(harness, messages)] == ["MSA|AA"] * 6
    harness.expect_payloads(messages)


def test_oversized_mllp_message_is_rejected_alone_if_no_intake_uses_the_database(harness):
    messages = build_messages(5)
    rejection, *replies = send_over_mllp(harness, [build_large_message(2**21), *messages])
    assert rejection.startswith("MSA|AR") and "max.message.bytes" in rejection
    assert [reply[:6] for reply in replies] == ["MSA|AA"] * 5
    harness.expect_payloads(messages)


def test_send_reports_an_oversized_message_and_sends_the_others(harness, tmp_path):
    first, last = build_messages(2)
    (path := tmp_path / "feed.hl7").write_bytes(b"\r".join([first, build_large_message(2**21), last]))
    report = send_files([path], harness.settings, harness.bus)
    assert report.message_count == 2
    assert report.rejections == [f"{path} #1: the record is too large for its Kafka topic (max.message.bytes)"]
    harness.expect_payloads([first, last])


def test_oversized_study_reference_fails_c_store_permanently_or_goes_through_the_database(harness):
    harness.create_topic(harness.settings.topics.studies, max_bytes=100)
    image, entity = images.build_dataset(), AE("PACS")
    entity.add_requested_context(image.SOPClassUID, image.file_meta.TransferSyntaxUID)
    with closing(StoreServer(harness.settings, harness.bus)) as server:
        association = entity.associate("127.0.0.1", server.port, ae_title="TOCSIN")
        assert association.send_c_store(image).Status == 0x0110
        harness.run_until(lambda: harness.get_stored_offset() == -1)
        assert association.send_c_store(image).Status == 0
        association.release()
    harness.run_until(lambda: harness.get_column(inputs.c.kind) == ["study"])


def test_oversized_event_is_kept_as_a_dead_letter_and_the_others_are_published(harness):
    database, oversized = harness.database, bytes(2**21)
    events = [("GH/1", b"first"), ("GH/2", oversized), ("GH/3", b"other"), ("GH/2", b"later")]
    with database.write() as transaction:
        rows = zip(transaction.allocate_ids(len(events)), events, strict=True)
        transaction.insert(
            outbox,
            [(key, "test", subject, str(key), payload, None, 0, None, None, None) for key, (subject, payload) in rows],
        )
    leases, audit_log = LeaseManager(database, harness.settings.lease_s), AuditLog(database, harness.settings)
    relay = RelayStage(database, leases, audit_log, "test", TopicDestination(harness.bus, harness.topic))
    while relay.process_batch():
        with database.write() as transaction:
            transaction.execute(update(outbox).values(due=None))
    assert set(harness.bus.read_topic(harness.topic)) == {b"first", b"other", b"later"}
    assert harness.get_column(outbox.c.payload) == [oversized]
    (reason,) = harness.get_column(dead_letters.c.reason, dead_letters.c.stage == "relay:test")
    assert "max.message.bytes" in reason
