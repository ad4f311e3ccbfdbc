import os
import secrets
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from deploy.local.service import find_free_port
from tests.support.commands import wait_until
from tocsin.adapters.bus import kafka as kafka_bus
from tocsin.adapters.bus.base import ProducerRecord, RecordsTooLargeError
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.common.errors import UnavailableError
from tocsin.config.settings import Settings
from tocsin.store.schema_version import open_database


@pytest.fixture(params=["kafka", "sqlite", "postgres"])
def bus(request, tmp_path):
    if request.param == "kafka":
        settings = Settings(kafka={"servers": request.getfixturevalue("kafka").servers})
        with closing(kafka_bus.KafkaBus(settings)) as bus:
            yield bus
        return
    is_sqlite = request.param == "sqlite"
    url = f"sqlite:///{tmp_path}/bus.db" if is_sqlite else request.getfixturevalue("postgres").create_database()
    with closing(open_database(url, create=True)) as database:
        yield DatabaseBus(database)


@pytest.fixture
def topic():
    return f"test.{secrets.token_hex(4)}"


def poll_records(consumer, count):
    records = []
    wait_until(lambda: records.extend(consumer.poll(count - len(records), 0.2)) or len(records) == count)
    return records


def test_records_with_one_key_are_delivered_unmodified_and_in_order(bus, topic):
    values = [b"", b"\x00\xff", bytes(3 * 2**20), *(b"%d" % index for index in range(50))]
    bus.publish([ProducerRecord(topic, b"key", value) for value in values])
    with closing(bus.subscribe([topic], topic)) as consumer:
        records = poll_records(consumer, len(values))
    assert [record.value for record in records] == values
    assert list(bus.read_topic(topic)) == values and not list(bus.read_topic(f"{topic}.absent"))
    assert {(record.topic, record.key) for record in records} == {(topic, b"key")}


def test_group_resumes_after_its_commit_and_new_group_starts_at_earliest_offset(bus, topic):
    bus.publish([ProducerRecord(topic, b"key", b"%d" % index) for index in range(5)])
    with closing(bus.subscribe([topic], topic)) as consumer:
        first_records = poll_records(consumer, 4)
        consumer.commit(first_records[:2])
    with closing(bus.subscribe([topic], topic)) as consumer:
        redelivered_records = poll_records(consumer, 3)
    assert redelivered_records[:2] == first_records[2:]
    with closing(bus.subscribe([topic], f"{topic}.other")) as consumer:
        assert poll_records(consumer, 1) == first_records[:1]


def test_kafka_rejects_oversized_record_and_next_publish_succeeds(kafka, topic):
    small_limit_bus = kafka_bus.KafkaBus(Settings(kafka={"servers": kafka.servers}, limits={"message_bytes": 1}))
    with closing(small_limit_bus), closing(kafka_bus.KafkaBus(Settings(kafka={"servers": kafka.servers}))) as bus:
        small_limit_bus.publish([ProducerRecord(topic, b"key", b"first")])
        with pytest.raises(RecordsTooLargeError):
            bus.publish([ProducerRecord(topic, b"key", bytes(2 * 2**20))])
        bus.publish([ProducerRecord(topic, b"key", b"second")])
        with closing(bus.subscribe([topic], topic)) as consumer:
            assert [record.value for record in poll_records(consumer, 2)] == [b"first", b"second"]


def test_discarded_producer_stops_sending(kafka, topic):
    bus, records = (
        kafka_bus.KafkaBus(Settings(kafka={"servers": kafka.servers})),
        [ProducerRecord(topic, None, b"late")],
    )
    bus.publish(records)
    producer = bus._producer
    with ThreadPoolExecutor(1) as executor:
        os.kill(kafka.pid, signal.SIGSTOP)
        try:
            pending_publish = executor.submit(bus.publish, records)
            wait_until(lambda: producer._accumulator.has_incomplete)
            bus.close()
            assert isinstance(pending_publish.exception(), UnavailableError)
            wait_until(lambda: not producer._sender.is_alive())
        finally:
            os.kill(kafka.pid, signal.SIGCONT)


def test_join_that_completes_between_two_polls_does_not_stall_the_consumer(kafka, topic):
    with closing(kafka_bus.KafkaBus(Settings(kafka={"servers": kafka.servers}))) as bus:
        bus.publish([ProducerRecord(topic, None, b"waiting")])
        for attempt in range(5):
            with closing(bus.subscribe([topic], f"{topic}.{attempt}")) as consumer:
                # Each poll times out before the broker can respond.
                assert (
                    wait_until(lambda consumer=consumer: consumer.poll(1, 0.002), timeout_s=20)[0].value == b"waiting"
                )


def test_unreachable_broker_raises_unavailable_error(topic, monkeypatch):
    monkeypatch.setattr(kafka_bus, "_TIMEOUT_MS", 300)
    with pytest.raises(UnavailableError, match="Kafka"):
        kafka_bus.KafkaBus(Settings(kafka={"servers": f"127.0.0.1:{find_free_port()}"})).publish(
            [ProducerRecord(topic, None, b"")]
        )
