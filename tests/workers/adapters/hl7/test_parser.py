import base64

import pytest

from tests.support import hl7
from tests.support.parsing import parse_entry
from tocsin.domain.patients.facts import Movement, Status


@pytest.mark.parametrize(
    ("pid_3", "patient"),
    [
        ("007^^^GH^MR", "GH/007"),
        ("~123456789^^^GOV^SS~E4^^^MPI^PI~7^^^GH^MR", "GH/7"),
        ("7^^^&1.2.3&ISO^MR", "GH/7"),
        ("7^^^OTHER^MR", "OTHER/7"),
        ("9^^^OTHER^MR~7^^^HOME^MR", "HOME/7"),
        ("7", "HOME/7"),
        ("b/7^^^a", "a/b/7"),
        ("7^^^a/b", "a%2Fb/7"),
    ],
)
def test_patient_key_is_record_number_with_authority(pid_3, patient):
    payload = hl7.build_message(hl7.build_msh(), hl7.build_pid(f3=pid_3))
    entry = parse_entry(payload, authority_aliases={"1.2.3": "GH"}, sources={"LAB": {"default_authority": "HOME"}})
    assert entry.facts[0].patient == patient


def test_authority_falls_back_to_sending_facility():
    assert parse_entry(hl7.build_message(hl7.build_msh(), hl7.build_pid(f3="7"))).facts[0].patient == "GH/7"


@pytest.mark.parametrize("pid_3", ["", '""', "^^^GH^MR", "000000^^^GH^MR", "UNKNOWN", "123456789^^^GOV^SS"])
def test_message_without_usable_id_is_quarantined(pid_3):
    assert (
        "unidentified"
        in parse_entry(
            hl7.build_message(hl7.build_msh(), hl7.build_pid(f3=pid_3), hl7.build_obx("heart_rate", 160))
        ).reason
    )


def test_values_are_grouped_by_patient():
    groups = (
        hl7.build_pid("a"),
        hl7.build_obx("heart_rate", 64),
        hl7.build_pid(f3=""),
        hl7.build_obx("spo2", 70),
        hl7.build_pid("b"),
        hl7.build_obx("heart_rate", 156),
    )
    entry = parse_entry(hl7.build_message(hl7.build_msh(), *groups))
    assert [(fact.patient, [value.value for value in fact.observations]) for fact in entry.facts] == [
        ("GH/a", [64]),
        ("GH/b", [156]),
    ]
    assert entry.notices == [("unidentified_patient", "")]


@pytest.mark.parametrize(
    "header",
    [hl7.build_msh("ACK^R01"), hl7.build_msh("SIU^S12"), hl7.build_msh("ADT^A05"), hl7.build_msh(processing="T")],
)
def test_unsupported_or_training_message_is_ignored_with_a_reason(header):
    entry = parse_entry(hl7.build_message(header, hl7.build_pid(), hl7.build_obx("heart_rate", 190)))
    assert (entry.outcome, entry.facts) == ("ignored", []) and entry.reason


def test_accept_processing_ids_admits_training_messages():
    assert (
        parse_entry(
            hl7.build_message(hl7.build_msh(processing="T"), hl7.build_pid()), accept_processing_ids=["T"]
        ).outcome
        == "used"
    )


def test_version_2_1_trigger_is_read_from_evn():
    assert (
        parse_entry(hl7.build_message(hl7.build_msh("ADT"), "EVN|A01", hl7.build_pid())).facts[0].movement
        is Movement.ADMIT
    )


def test_procedure_end_is_start_plus_duration():
    procedure = hl7.build_segment("PR1", f3="0210^CABG", f5=hl7.format_time(-300), f7=240)
    (parsed_procedure,) = parse_entry(hl7.build_adt("A08", 0) + b"\r" + procedure.encode()).facts[0].procedures
    assert (parsed_procedure.name, parsed_procedure.ended) == ("CABG", hl7.get_time(-60).timestamp())


def test_report_text_joins_all_obx_lines_and_excludes_attachments():
    lines = [
        hl7.build_segment("OBX", f2="ST", f3="&GDT", f5=text, f11="Final")
        for text in ("There is no", "bleed.", "", "A~B")
    ]
    encoded = [
        hl7.build_segment("OBX", f2="ED", f5=f"^{kind}^Base64^{base64.b64encode(content).decode()}")
        for kind, content in (("TEXT^PLAIN", "Édema.".encode()), ("AP^PDF", b"%PDF-1.4"))
    ]
    (document,) = parse_entry(
        hl7.build_message(
            hl7.build_msh(), hl7.build_pid(), hl7.build_obr(f18="ACC9"), *lines, *encoded, "NTE|1||Called.", "ZDS|1.2^X"
        )
    ).facts
    assert (document.text, document.comments, document.attachment_sizes) == (
        "There is no\nbleed.\n\nA\nB\n\nÉdema.",
        ("Called.",),
        (8,),
    )
    assert (document.heading.accession, document.heading.study_uid, document.heading.status) == (
        "ACC9",
        "1.2",
        Status.FINAL,
    )


def test_orm_and_omi_orders_are_parsed():
    orm_order = parse_entry(hl7.build_order(study_uid="1.2", priority="S")).facts[0]
    segments = ("ORC|CA|P1", hl7.build_segment("TQ1", f9="A"), "OBR|1|P1", "IPC|ACC2^GH|R|1.3|S|DX")
    omi_order = parse_entry(hl7.build_message(hl7.build_msh("OMI^O23"), hl7.build_pid(), *segments)).facts[0]
    assert (orm_order.accession, orm_order.study_uid, orm_order.priority, orm_order.cancelled) == (
        "ACC1",
        "1.2",
        "stat",
        False,
    )
    assert (omi_order.accession, omi_order.study_uid, omi_order.priority, omi_order.cancelled, omi_order.modality) == (
        "ACC2",
        "1.3",
        "urgent",
        True,
        "DX",
    )
