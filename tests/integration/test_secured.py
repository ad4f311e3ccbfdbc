"""TLS and SASL against the real servers, and the `tocsin doctor` results for them."""

import json
import secrets
from contextlib import closing

import pytest
import trustme
from sqlalchemy import text

from deploy.local.service import find_free_port
from tests.support.commands import run_cli, run_cli_json, wait_until
from tocsin.adapters.bus import kafka as kafka_bus
from tocsin.adapters.bus.base import ProducerRecord
from tocsin.adapters.inference.risk import fetch_model_metadata
from tocsin.adapters.inference.triton import TritonInference
from tocsin.common.errors import UnavailableError
from tocsin.config.connections import TritonSettings
from tocsin.config.settings import Settings
from tocsin.store.database import Database


@pytest.fixture
def untrusted_ca(tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "stranger")
    return tmp_path / "stranger"


def open_secure_bus(kafka, ca, **sasl):
    credentials = {"username": "tocsin", "password": kafka.password, **sasl}
    return closing(
        kafka_bus.KafkaBus(Settings(kafka={"servers": kafka.secure_servers, "tls": {"ca": ca}, "sasl": credentials}))
    )


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-512", "PLAIN"])
def test_kafka_transfers_large_records_with_tls_and_sasl(kafka, certificates, mechanism):
    topic, values = secrets.token_hex(4), [secrets.token_bytes(3 * 2**20), b"small"]
    with open_secure_bus(kafka, certificates["ca"], mechanism=mechanism) as bus:
        bus.publish([ProducerRecord(topic, b"key", value) for value in values])
        with closing(bus.subscribe([topic], topic)) as consumer:
            assert wait_until(lambda: consumer.poll(1, 0.2))[0].value == values[0]
        assert list(bus.read_topic(topic)) == values


def test_kafka_fails_with_wrong_password_or_untrusted_ca(kafka, certificates, untrusted_ca, monkeypatch):
    monkeypatch.setattr(kafka_bus, "_TIMEOUT_MS", 1500)
    for rejected_bus, expected_message in (
        (open_secure_bus(kafka, certificates["ca"], password="hunter2"), "Kafka cannot be used"),
        (open_secure_bus(kafka, untrusted_ca), "TLS certificate verification failed"),
    ):
        with pytest.raises(UnavailableError, match=expected_message) as raised, rejected_bus as bus:
            bus.publish([ProducerRecord("never", None, b"")])
        assert "hunter2" not in str(raised.value)


def test_postgres_certificate_is_verified(postgres, certificates, untrusted_ca):
    url = f"{postgres.get_url()}?sslmode=verify-full&sslrootcert="
    with closing(Database(f"{url}{certificates['ca']}")) as database, database.read() as transaction:
        assert transaction.fetch_column(text("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")) == [True]
    with pytest.raises(UnavailableError, match="certificate verify failed"), Database(f"{url}{untrusted_ca}").read():
        pass


def test_triton_requires_mutual_tls(secured_triton, certificates, untrusted_ca):
    def get_model_version(tls):
        return fetch_model_metadata(
            TritonInference(TritonSettings(url=secured_triton.url, tls=tls, timeout_s=10))
        ).version

    assert get_model_version(certificates).startswith("risk-")
    for tls in (None, {"ca": certificates["ca"]}):
        with pytest.raises(UnavailableError):
            get_model_version(tls)
    with pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        get_model_version(certificates | {"ca": untrusted_ca})


def test_doctor_reports_each_error_with_a_remedy_and_no_secrets(
    kafka, postgres, secured_triton, certificates, tmp_path
):
    topic, url, secrets_directory = secrets.token_hex(4), postgres.create_database(), tmp_path / "secrets"
    with closing(kafka_bus.KafkaBus(Settings(kafka={"servers": kafka.servers}, limits={"message_bytes": 1}))) as bus:
        bus.ensure_topics({topic})
    tls = ", ".join(f'{name} = "{path}"' for name, path in certificates.items())
    (tmp_path / "site.toml").write_text(f"""topics.hl7 = "{topic}"
kafka = {{ servers = "{kafka.secure_servers}", tls = {{ {tls} }}, sasl = {{ username = "tocsin" }} }}
triton = {{ url = "{secured_triton.url}", tls = {{ {tls} }} }}
risks.sepsis.made_for = "risk-other"
images.folders = ["absent"]
destinations.ehr = {{ type = "oru", host = "127.0.0.1", port = {find_free_port()} }}""")
    secrets_directory.mkdir()
    (secrets_directory / "database").write_text(url)
    (secrets_directory / "kafka__sasl__password").write_text(f"{kafka.password}\n")
    environment = {"TOCSIN_SECRETS": str(secrets_directory), "TOCSIN_CONFIG": str(tmp_path / "site.toml")}
    run_cli("db", "upgrade", env=environment)
    results = {row["check"]: row for row in run_cli_json("doctor", env=environment, status=1)}
    assert {results[check]["status"] for check in ("database", "Kafka", "model risk", "decoders", "image inbox")} == {
        "ok"
    }
    remedies = {check: row["remedy"] for check, row in results.items() if row["status"] == "fault"}
    assert remedies.keys() == {
        *(f"model {name}" for name in ("film", "notes", "diagnosis", "summary")),
        *(f"topic {topic}", "risk thresholds", f"image folder {tmp_path}/absent", "destinations.ehr"),
    }
    assert "max.message.bytes" in remedies[f"topic {topic}"] and "calibrate risk" in remedies["risk thresholds"]
    assert kafka.password not in json.dumps(results) and (
        postgres.directory / "password"
    ).read_text() not in json.dumps(results)
