import re

import hl7 as python_hl7
import pytest
from hl7apy.parser import parse_message
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import hl7
from tests.support.images import build_dicom
from tests.support.parsing import parse_entry
from tests.support.peers import run_mllp_receiver
from tocsin.adapters.destinations.oru import build_oru_message
from tocsin.adapters.hl7.tokenizer import Message
from tocsin.config.connections import OruDestination, Tls
from tocsin.config.senders import build_patient_key
from tocsin.domain.patients.facts import Person
from tocsin.domain.records import DeliveryMetadata
from tocsin_schemas.events import AlertEvent


def build_oru_settings(port, **overrides):
    return {"type": "oru", "host": "127.0.0.1", "port": port, "application": "EHR", **overrides}


def parse_results(message):
    return {str(obx[3][0][0]): (str(obx[5]), str(obx[8]), str(obx[11])) for obx in message.segments("OBX")}


def test_image_scores_are_a_valid_preliminary_result_and_can_be_retracted(create_live_harness, backbones):
    uids = {"StudyInstanceUID": "1.2.3", "SOPInstanceUID": "1.2.3.4", "AccessionNumber": "ACC1"}
    with run_mllp_receiver() as (port, received):
        harness = create_live_harness(ehr=build_oru_settings(port, events=["study"])).send_inputs(
            build_dicom(**uids), build_dicom(ViewPosition="LL"), build_dicom(minutes=-3000)
        )
        assert harness.send_inputs(hl7.build_order("2")).run_relays() == {}
    scored, withdrawn = received
    for message in received:
        assert parse_message(str(message), validation_level=1).validate()
    event = harness.get_events("study.scored")[0]
    assert [scored[path] for path in ("MSH.F5", "PID.F3", "PID.F3.R1.C4", "PID.F5", "OBR.F18", "OBR.F25")] == [
        "EHR",
        "1",
        "GH",
        "TEST",
        "ACC1",
        "P",
    ]
    assert parse_results(scored) == {
        "pneumothorax": (f"{event['findings']['pneumothorax']:.4f}", "A", "P"),
        "edema": (f"{event['findings']['edema']:.4f}", "", "P"),
        "model_version": (event["model_version"], "", "P"),
        "113014": ("1.2.3", "", "P"),
    }
    assert (withdrawn["OBR.F3"], withdrawn["OBR.F25"], parse_results(withdrawn)["withdrawn"][2]) == (
        scored["OBR.F3"],
        "X",
        "W",
    )


def test_alert_and_retraction_are_sent_in_order_over_tls_and_ignored_as_input(create_live_harness, certificates):
    with run_mllp_receiver(tls=Tls(**certificates).create_context(server=True)) as (port, received):
        harness = create_live_harness(ehr=build_oru_settings(port, tls=certificates))
        assert (
            harness.send_inputs(
                hl7.build_results(0, potassium=7), hl7.build_results(0, sent=3, status="C", potassium=4)
            ).run_relays()
            == {}
        )
    assert [parse_results(message)["alert_state"] for message in received] == [
        ("raised", "AA", "P"),
        ("retracted", "", "W"),
    ]
    assert received[0]["PID.F7"] == "19550203" and parse_entry(str(received[0]).encode()).outcome == "ignored"


def create_responder(code="AA", control_id=None):
    return lambda message: [python_hl7.parse(f"MSH|^~\\&|EHR\rMSA|{code}|{control_id or message['MSH.F10']}")]


def test_acknowledgement_must_match_control_id_and_resend_is_identical(create_live_harness):
    responders = [
        create_responder(control_id="another"),
        lambda message: create_responder("AE", "earlier")(message) + create_responder("CA")(message),
    ]
    with run_mllp_receiver(lambda message: responders.pop(0)(message)) as (port, received):
        harness = create_live_harness(ehr=build_oru_settings(port, timeout_s=0.5)).send_inputs(
            hl7.build_results(0, potassium=7)
        )
        assert "MSA-2" in harness.run_relays()["relay:ehr"] and harness.undelivered_counts == {"ehr": 1}
        assert harness.run_relays() == {} == harness.undelivered_counts
    assert str(received[0]) == str(received[1])


def test_application_error_is_a_rejection(create_live_harness):
    with run_mllp_receiver(create_responder("AE")) as (port, _):
        harness = create_live_harness(ehr=build_oru_settings(port)).send_inputs(hl7.build_results(0, potassium=7))
        assert harness.run_relays() == {} and harness.undelivered_counts == {"ehr": 1}


@pytest.mark.parametrize("msa", ["AR|{}", "CE|{}", "CR|{}", "AR|"])
def test_receiver_that_rejects_everything_is_an_outage(create_live_harness, start_relay, msa):
    def respond(message):
        return [python_hl7.parse(f"MSH|^~\\&|EHR\rMSA|{msa.format(message['MSH.F10'])}")]

    with run_mllp_receiver(respond) as (port, received):
        harness = create_live_harness(ehr=build_oru_settings(port))
        run_batch = start_relay(harness.send_inputs(*(hl7.build_results(0, name, potassium=7) for name in "abc")))
        assert {run_batch() for _ in range(20)} == {f"the receiver answered {msa[:2]}"}
        msa = "AA|{}"
        run_batch(), run_batch()
    assert sorted(message["PID.F3"] for message in received[20:]) == list("abc") and harness.undelivered_counts == {}


def test_event_that_alone_gets_ar_is_parked_and_blocks_no_other(create_live_harness, start_relay, database_url):
    def respond(message):
        is_rejected = (message["PID.F3"], parse_results(message)["alert_state"][0]) == ("a", "raised")
        return create_responder("AR" if is_rejected else "AA")(message)

    with run_mllp_receiver(respond) as (port, received):
        harness = create_live_harness(database_url, ehr=build_oru_settings(port))
        harness.send_inputs(hl7.build_results(0, "a", potassium=7), hl7.build_results(3, "a", potassium=4))
        run_batch = start_relay(harness)
        for patient in "bcdef":
            assert run_batch() == "the receiver answered AR"
            harness.send_inputs(hl7.build_results(3, patient, potassium=7))
            assert run_batch() is None and received[-1]["PID.F3"] == patient
            assert run_batch() is None
        run_batch()
    assert harness.undelivered_counts == {"ehr:parked": 1}
    assert parse_results(received[-1])["alert_state"][0] == "resolved"


@pytest.mark.parametrize("has_tls", [False, True])
def test_receiver_that_closes_after_each_acknowledgement(create_live_harness, certificates, has_tls):
    tls = certificates if has_tls else None
    with run_mllp_receiver(tls=tls and Tls(**tls).create_context(server=True), is_persistent=False) as (port, received):
        harness = create_live_harness(ehr=build_oru_settings(port, tls=tls))
        assert harness.send_inputs(*(hl7.build_results(0, name, potassium=7) for name in "abcd")).run_relays() == {}
    assert [message["PID.F3"] for message in received] == list("abcd")


def test_tls_failure_gives_the_verification_message(create_live_harness, certificates):
    with run_mllp_receiver(tls=Tls(**certificates).create_context(server=True)) as (port, _):
        harness = create_live_harness(ehr=build_oru_settings(port, host="localhost", tls=certificates))
        error = harness.send_inputs(hl7.build_results(0, potassium=7)).run_relays()["relay:ehr"]
    assert "certificate is not valid for 'localhost'" in error


special_text = st.text(
    st.sampled_from('|^~\\&#"\r\n\x0b\x1c .EHFTX0é億') | st.characters(codec="utf-8"), min_size=1, max_size=25
)
printable_text = special_text.map(lambda text: "".join(filter(str.isprintable, text)).strip()).filter(
    lambda text: text and '""' not in text
)


@settings(max_examples=60)
@given(special_text, printable_text, printable_text, printable_text.filter(lambda name: ", " not in name))
def test_delimiters_in_patient_text_are_escaped(reason, authority, identifier, name):
    evidence = {"kind": "note", "time": hl7.START, "text": reason}
    event = AlertEvent(
        **dict.fromkeys(("id", "alert_id", "condition", "cause", "policy_version"), "x"),
        type="alert.raised",
        time=hl7.START,
        mode="live",
        patient=build_patient_key(authority, identifier),
        version=1,
        priority="high",
        rank=1,
        reasons=[f"<{reason}>"],
        evidence=[evidence],
        location=None,
        visit_number=None,
    )
    text = build_oru_message(event, DeliveryMetadata(Person(name)), OruDestination(**build_oru_settings(1)))
    tocsin_message, reference_message = Message(text), python_hl7.parse(text)
    assert [segment[0] for segment in tocsin_message.segments] == ["MSH", "PID", "OBR", *["OBX"] * 5] and len(
        reference_message
    ) == 8
    pid, obx = tocsin_message.segments[1], tocsin_message.segments[6]
    assert (
        tocsin_message.get_value(pid, 3),
        tocsin_message.get_value(pid, 3, 4),
        tocsin_message.get_value(pid, 5),
    ) == (identifier, authority, name)
    expected = re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]", " ", f"<{reason}>").replace('""', '" "')
    assert (
        tocsin_message.get_text(obx, 5) == reference_message["OBX4.F5"] == expected
        and tocsin_message.get_value(obx, 11) == "P"
    )
