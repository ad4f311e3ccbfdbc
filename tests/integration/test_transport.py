"""A running worker keeps alerting through compressed and oversized records and a recreated topic."""

from contextlib import closing

from hl7.client import MLLPClient
from kafka import KafkaProducer

from deploy.local.service import find_free_port
from tests.support import hl7
from tests.support.commands import wait_until
from tocsin.store.tables import dead_letters


def test_every_critical_value_alerts(create_deployment, kafka):
    deployment, port = create_deployment(), find_free_port()
    topic = deployment.settings.topics.hl7

    def produce_results(codec, patients):
        with closing(KafkaProducer(bootstrap_servers=kafka.servers, compression_type=codec, linger_ms=500)) as producer:
            for patient in patients:
                producer.send(topic, hl7.build_results(0, patient, potassium=7), key=b"LAB")
            producer.flush()

    with deployment.bus.open_admin_client() as admin:
        admin.create_topics({topic: {}}, wait_for_metadata=True)
        deployment.start_worker(TOCSIN_LISTENERS__MLLP__ENABLED="true", TOCSIN_LISTENERS__MLLP__PORT=str(port))
        patients = [f"P{index}" for index in range(80)]
        for index, codec in enumerate(("lz4", "snappy", "zstd")):
            produce_results(codec, patients[10 * index : 10 * index + 10])
        deployment.wait_until_done(30)

        admin.delete_topics([topic])
        wait_until(lambda: topic not in admin.list_topics())
        admin.create_topics({topic: {}}, wait_for_metadata=True)
    produce_results(None, patients[30:])
    with MLLPClient("127.0.0.1", port) as client:
        oversized = hl7.build_results(0, "large", potassium=7).rstrip(b"\r") + b"\rZPD|" + b"x" * 2**21
        assert b"MSA|AA" in client.send_message(oversized)
    deployment.wait_until_done(81)

    alerted_patients = {event["patient"] for event in deployment.read_alerts() if event["type"] == "alert.raised"}
    assert alerted_patients == {f"GH/{patient}" for patient in (*patients, "large")}
    assert deployment.count_rows(dead_letters, dead_letters.c.subject.startswith(topic)) == 3
