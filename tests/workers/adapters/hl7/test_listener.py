import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import hl7 as python_hl7
import pytest
import trustme
from hl7.client import MLLPClient, MLLPException
from structlog.testing import capture_logs

from tests.support import hl7
from tests.support.commands import wait_until
from tests.support.parsing import parse_entry
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.adapters.hl7.framing import frame_message
from tocsin.adapters.hl7.listener import MllpServer
from tocsin.common.errors import SetupError, UnavailableError
from tocsin.config.connections import Tls
from tocsin.config.settings import Settings

VALID_MESSAGE = hl7.build_results(0, heart_rate=70)


@pytest.fixture
def bus(harness):
    return DatabaseBus(harness.database)


@pytest.fixture
def start_listener(bus):
    with ExitStack() as stack:

        def start_server(limits=None, sources=None, **listener):
            settings = Settings(listeners={"mllp": {"port": 0, **listener}}, limits=limits or {}, sources=sources or {})
            return stack.enter_context(closing(MllpServer(settings, bus))).port

        yield start_server


def read_stored_payloads(bus):
    return [record.value for record in bus.subscribe(["tocsin.hl7"], "test").poll(1000, 0)]


def parse_msa(reply):
    message = python_hl7.parse(reply.strip(b"\x0b\x1c\r").decode())
    return tuple(map(str, message.segment("MSA")[1:]))


def send_message(port, payload):
    with MLLPClient("127.0.0.1", port) as client:
        return client.send_message(payload)


def exchange_bytes(port, *chunks):
    """Send `chunks`, and return all bytes received until the listener closes the connection."""
    with socket.create_connection(("127.0.0.1", port)) as connection:
        try:
            for chunk in chunks:
                connection.sendall(chunk)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()
        except OSError:
            return b""


def test_concurrent_senders_are_acknowledged_and_stored_in_order(start_listener, bus):
    port = start_listener()

    def send_patient_messages(patient):
        with MLLPClient("127.0.0.1", port) as client:
            return [
                parse_msa(client.send_message(hl7.build_results(minute, patient, heart_rate=70)))
                for minute in range(10)
            ]

    with ThreadPoolExecutor(8) as pool:
        assert (
            list(pool.map(send_patient_messages, range(1, 9))) == [[("AA", f"c{minute}") for minute in range(10)]] * 8
        )
    assert [payload for payload in read_stored_payloads(bus) if b"|3^^^" in payload] == [
        hl7.build_results(minute, 3, heart_rate=70) for minute in range(10)
    ]


def test_the_acknowledgement_swaps_sender_and_receiver_and_follows_msh_15(start_listener):
    reply = send_message(start_listener(), VALID_MESSAGE.replace(b"2.5.1||||", b"2.5.1|||AL|NE"))
    header = python_hl7.parse(reply.strip(b"\x0b\x1c\r").decode()).segment("MSH")
    assert [str(header[field]) for field in (3, 5, 6, 9)] == ["TOCSIN", "LAB", "GH", "ACK^R01"]
    assert parse_msa(reply) == ("CA", "c0")


def request_acknowledgements(commit_condition, application_condition, payload=VALID_MESSAGE):
    return payload.replace(b"2.5.1||||", f"2.5.1|||{commit_condition}|{application_condition}".encode())


def exchange_message(port, payload):
    """Return MSA-1 of each reply frame, separated by spaces."""
    return " ".join(parse_msa(reply)[0] for reply in exchange_bytes(port, frame_message(payload)).split(b"\x1c")[:-1])


@pytest.mark.parametrize(
    ("msh_15", "msh_16", "on_success", "on_error", "on_rejection"),
    [
        ("", "", "AA", "AE", "AR"),
        ('""', "8859/1", "AA", "AE", "AR"),
        ("AL", "AL", "CA AA", "CE", "CR"),
        ("AL", "NE", "CA", "CE", "CR"),
        ("AL", "ER", "CA", "CE", "CR"),
        ("AL", "SU", "CA AA", "CE", "CR"),
        ("al", "", "CA", "CE", "CR"),
        ("NE", "AL", "AA", "AE", "AR"),
        ("NE", "NE", "", "", ""),
        ("NE", "ER", "", "AE", "AR"),
        ("NE", "SU", "AA", "", ""),
        ("", "AL", "AA", "AE", "AR"),
        ("ER", "AL", "AA", "CE", "CR"),
        ("ER", "", "", "CE", "CR"),
        ("SU", "NE", "CA", "", ""),
        ("SU", "ER", "CA", "AE", "AR"),
    ],
)
def test_acknowledgements_follow_table_0155(start_listener, bus, msh_15, msh_16, on_success, on_error, on_rejection):
    port, valid = start_listener(senders=["LAB"]), request_acknowledgements(msh_15, msh_16)
    undecodable, not_allowed = valid.replace(b"TEST", b"\xfc"), valid.replace(b"|LAB|", b"|OTHER|")
    assert [exchange_message(port, payload) for payload in (valid, undecodable, not_allowed)] == [
        on_success,
        on_error,
        on_rejection,
    ]
    assert read_stored_payloads(bus) == [valid, undecodable]


def test_source_in_original_mode_gets_one_acknowledgement(start_listener):
    port = start_listener(sources={"LAB": {"acknowledgements": "original"}})
    assert [exchange_message(port, request_acknowledgements(value, value)) for value in ("NE", "AL")] == ["AA", "AA"]


@pytest.mark.parametrize("has_tls", [False, True])
def test_sender_that_reads_no_acknowledgements_does_not_stall(start_listener, bus, certificates, has_tls):
    # The ACK repeats MSH-4, so 2,500 of them exceed the socket buffers.
    frame = frame_message(b"\r".join([VALID_MESSAGE.replace(b"|GH|", b"|" + b"G" * 3500 + b"|")] * 25))
    consumer, stored_records = bus.subscribe(["tocsin.hl7"], "test"), []

    def is_everything_stored():
        stored_records.extend(consumer.poll(2500, 0))
        return len(stored_records) == 2500

    connection = socket.create_connection(("127.0.0.1", start_listener(tls=certificates if has_tls else None)), 60)
    if has_tls:
        connection = (
            Tls(**certificates).create_context(server=False).wrap_socket(connection, server_hostname="127.0.0.1")
        )
    with capture_logs() as logs, connection:
        connection.sendall(frame * 100)
        wait_until(is_everything_stored)
    assert sum("does not read" in entry["event"] for entry in logs) == 1


def test_unacknowledged_messages_survive_a_bus_outage(start_listener, bus, monkeypatch):
    publish, errors = bus.publish, [UnavailableError("down")] * 2

    def publish_after_outage(records):
        if errors:
            raise errors.pop()
        publish(records)

    monkeypatch.setattr(bus, "publish", publish_after_outage)
    payloads = [request_acknowledgements("NE", "NE", hl7.build_results(minute, heart_rate=70)) for minute in range(3)]
    assert exchange_bytes(start_listener(), *map(frame_message, payloads)) == b""
    assert read_stored_payloads(bus) == payloads


def test_nothing_is_acknowledged_before_it_is_stored(start_listener, bus, monkeypatch):
    entered, released, publish = threading.Event(), threading.Event(), bus.publish
    monkeypatch.setattr(bus, "publish", lambda records: (entered.set(), released.wait(), publish(records)))
    with socket.create_connection(("127.0.0.1", start_listener())) as connection:
        connection.sendall(frame_message(VALID_MESSAGE))
        assert entered.wait(30)
        with pytest.raises(BlockingIOError):
            connection.recv(1, socket.MSG_DONTWAIT)
        released.set()
        assert parse_msa(connection.recv(4096))[0] == "AA" and read_stored_payloads(bus) == [VALID_MESSAGE]


def test_bus_outage_closes_the_connection_without_acknowledgement(start_listener, bus, monkeypatch):
    def raise_unavailable(_):
        raise UnavailableError("down")

    port = start_listener()
    with monkeypatch.context() as patch:
        patch.setattr(bus, "publish", raise_unavailable)
        with pytest.raises(MLLPException, match=r"\(0 bytes received"):
            send_message(port, VALID_MESSAGE)
    assert parse_msa(send_message(port, VALID_MESSAGE))[0] == "AA"


def test_frames_may_be_split_or_joined_anywhere(start_listener, bus):
    stream = (
        frame_message(VALID_MESSAGE)
        + frame_message(b"")
        + b"\n"
        + frame_message(hl7.build_message(hl7.build_msh("ACK"), "MSA|AA|1"))
        + frame_message(VALID_MESSAGE)
    )
    port = start_listener()
    for chunks in ([stream], [stream[index : index + 1] for index in range(len(stream))]):
        assert exchange_bytes(port, *chunks).count(b"MSA|AA|c0") == 2
    assert len(read_stored_payloads(bus)) == 6


def test_undecodable_message_is_stored_and_its_nak_names_the_cause(start_listener, bus):
    payload = VALID_MESSAGE.replace(b"TEST", b"MARKER\xfc")
    code, control_id, text = parse_msa(send_message(start_listener(), payload))
    assert (code, control_id) == ("AE", "c0") and "charset" in text and "MARKER" not in text
    assert read_stored_payloads(bus) == [payload]


def test_truncated_frame_is_quarantined_and_not_acknowledged(start_listener, bus):
    port = start_listener()
    assert exchange_bytes(port, b"\x0b" + VALID_MESSAGE[:-12]) == b""
    assert exchange_bytes(port, b"\x0b" + VALID_MESSAGE[:-12] + frame_message(VALID_MESSAGE)).count(b"MSA|") == 1
    assert [parse_entry(payload).outcome for payload in read_stored_payloads(bus)] == [
        "quarantined",
        "quarantined",
        "used",
    ]


def test_oversized_message_is_rejected_and_the_next_is_accepted(start_listener, bus):
    first, second, _ = exchange_bytes(
        start_listener({"message_bytes": 1000}),
        frame_message(VALID_MESSAGE + b"x" * 500_000),
        frame_message(VALID_MESSAGE),
    ).split(b"\x1c")
    assert parse_msa(first)[:2] == ("AR", "c0") and "limits.message_bytes" in parse_msa(first)[2]
    assert parse_msa(second)[0] == "AA" and read_stored_payloads(bus) == [VALID_MESSAGE]


def test_non_mllp_traffic_gets_a_nak(start_listener, bus):
    assert (
        "MLLP"
        in parse_msa(exchange_bytes(start_listener(), b"POST / HTTP/1.1\r\n\r\n" + frame_message(VALID_MESSAGE)))[2]
        and read_stored_payloads(bus) == []
    )


def test_only_allowed_addresses_and_senders_are_accepted(start_listener, bus):
    assert exchange_bytes(start_listener(allow=["192.0.2.0/24"]), frame_message(VALID_MESSAGE)) == b""
    assert (
        parse_msa(send_message(start_listener(senders=["MONITORS"]), VALID_MESSAGE))[0] == "AR"
        and read_stored_payloads(bus) == []
    )
    assert parse_msa(send_message(start_listener(allow=["127.0.0.1"], senders=["LAB"]), VALID_MESSAGE))[0] == "AA"


def test_connection_over_the_limit_is_closed(start_listener):
    port = start_listener({"connections": 1})
    with MLLPClient("127.0.0.1", port) as first:
        first.send_message(VALID_MESSAGE)
        assert exchange_bytes(port, frame_message(VALID_MESSAGE)) == b""
    wait_until(lambda: exchange_bytes(port, frame_message(VALID_MESSAGE)))


def test_mutual_tls(start_listener, bus, certificates):
    port = start_listener(tls=certificates)

    def send_over_tls(**files):
        with MLLPClient("127.0.0.1", port) as client:
            client.socket = (
                Tls(**files).create_context(server=False).wrap_socket(client.socket, server_hostname="127.0.0.1")
            )
            return client.send_message(VALID_MESSAGE)

    assert b"MSA" not in exchange_bytes(port, frame_message(VALID_MESSAGE))
    with pytest.raises((ssl.SSLError, ConnectionError, MLLPException)):
        send_over_tls(ca=certificates["ca"])
    assert read_stored_payloads(bus) == []
    assert parse_msa(send_over_tls(**certificates))[0] == "AA"


def test_untrusted_client_certificate_is_logged_with_the_verification_message(start_listener, certificates):
    context = Tls(ca=certificates["ca"]).create_context(server=False)
    trustme.CA().issue_cert("sender.test").configure_cert(context)
    with (
        capture_logs() as logs,
        socket.create_connection(("127.0.0.1", start_listener(tls=certificates))) as connection,
        context.wrap_socket(connection, server_hostname="127.0.0.1"),
    ):
        (cause,) = wait_until(lambda: [entry["cause"] for entry in logs if entry.get("reason") == "tls"])
    assert cause == "TLS certificate verification failed: unable to get local issuer certificate"


def test_default_host_is_loopback_and_bind_error_names_the_setting(start_listener):
    assert {Settings().listeners.mllp.host, Settings().listeners.dicom.host} == {"127.0.0.1"}
    with pytest.raises(SetupError, match=r"listeners\.mllp\.port"):
        start_listener(port=start_listener())
