"""One patient has one key where the data or the settings say so, and two patients never share one."""

import pytest

from tests.support import fhir, hl7
from tocsin.config.senders import SenderRegistry
from tocsin.domain.patients.facts import Person
from tocsin.pipeline.intake.quarantine import replay_input
from tocsin.store.inputs import load_quarantined_inputs

OTHER_PERSON = {"name": [{"family": "OTHER"}], "birthDate": "1980-01-01"}
NATIONAL_ID = fhir.build_identifier("9", "urn:oid:1.2.9", "NI")


def build_result(patient="Patient/p1", minutes=0, value=6.9, **elements):
    return fhir.build_observation("potassium", value, minutes, patient, **elements)


def get_reasons(harness):
    return [item.reason for item in load_quarantined_inputs(harness.database)]


@pytest.mark.parametrize(
    ("identifiers", "settings", "expected"),
    [
        ([NATIONAL_ID, fhir.build_identifier("7", "urn:oid:1.2.3")], {}, "1.2.3/7"),
        ([fhir.build_identifier("7", "urn:oid:1.2.3")], {"authority_aliases": {"1.2.3": "GH"}}, "GH/7"),
        ([fhir.build_identifier("7", "urn:oid:1.2.3"), fhir.build_identifier("007", type_code=None)], {}, "GH/007"),
        ([fhir.build_identifier("7", use="old"), fhir.build_identifier("8")], {}, "GH/8"),
        ([fhir.build_identifier("7", period={"end": "2020-01-01"}), fhir.build_identifier("8")], {}, "GH/8"),
        ([fhir.build_identifier("000"), NATIONAL_ID], {}, "1.2.9/9"),
        ([fhir.build_identifier("7", None, assigner={"display": "GH"})], {}, "GH/7"),
        (
            [fhir.build_identifier("7", "urn:oid:1.2.3")],
            {
                "destinations": {
                    "ehr": {"type": "fhir", "url": "http://127.0.0.1", "identifier_systems": {"GH": "urn:oid:1.2.3"}}
                }
            },
            "GH/7",
        ),
        ([fhir.build_identifier("7", None)], {"default_authority": "GH"}, "GH/7"),
        ([fhir.build_identifier("p2", None)], {}, "FHIR-ID/p2"),
        ([fhir.build_identifier("7", "urn:tocsin:authority:St%20Mary")], {}, "St Mary/7"),
        (
            [{"system": "urn:oid:1.1", "value": "5"}, {"system": "urn:oid:1.2", "value": "6", "type": {"text": "MRN"}}],
            {},
            "1.2/6",
        ),
        ([{"system": "http://hl7.org/fhir/sid/us-ssn", "value": "999-99-9999"}], {}, "FHIR/p1"),
        ([{"system": "https://hospital.test/PayerMemberId", "value": "5"}], {}, "FHIR/p1"),
        ([fhir.build_identifier("5", type_code="AN")], {"default_authority": "GH"}, "FHIR/p1"),
        (None, {"authority_aliases": {"FHIR": "GH"}}, "GH/p1"),
    ],
)
def test_choice_of_identifier(read_facts, identifiers, settings, expected):
    facts = read_facts(fhir.build_patient(identifier=identifiers), build_result(), **settings)
    assert [(fact.patient, fact.person) for fact in facts] == [(expected, Person("TEST, ONE", "1955-02-03", "F"))]


@pytest.mark.parametrize(
    "subject",
    [
        "Patient/p1",
        "Patient/p1/_history/2",
        f"{fhir.BASE_URL}/Patient/p1",
        f"Patient?identifier={fhir.MRN_SYSTEM}|1",
        "Patient?identifier=urn%3Aoid%3A1.2.9%7C9",
        {"identifier": fhir.build_identifier("1")},
        {"type": "Patient", "identifier": NATIONAL_ID},
        {"reference": "Patient/p1", "identifier": NATIONAL_ID},
    ],
)
def test_reference_forms_in_a_bundle_and_in_a_later_input(read_facts, harness, subject):
    patient = fhir.build_patient(identifier=[NATIONAL_ID, fhir.build_identifier("1")])
    assert [fact.patient for fact in read_facts(fhir.build_bundle(build_result(subject), patient))] == ["GH/1"]
    harness.send_inputs(fhir.encode(fhir.build_bundle(patient))).send_inputs(fhir.encode(build_result(subject)))
    assert harness.get_alert_history() == [("raised", "GH/1", "critical_potassium")]


def test_uuid_and_contained_references(read_facts):
    urn, request = fhir.build_urn("patient"), {"method": "POST", "url": "Patient"}
    entry = {"fullUrl": urn, "resource": fhir.build_patient(patient_id=None), "request": request}
    transaction = fhir.build_bundle(entry, build_result(urn), bundle_type="transaction")
    facts = read_facts(transaction, build_result("#p1", 5, contained=[fhir.build_patient("2")]))
    assert [fact.patient for fact in facts] == ["GH/1", "GH/2"]


@pytest.mark.parametrize(
    ("subject", "provisional_key"), [("Patient/p1", "FHIR/p1"), ({"identifier": NATIONAL_ID}, "1.2.9/9")]
)
def test_result_before_its_patient_alerts_at_once_and_is_merged(harness, consume_records, subject, provisional_key):
    consume_records(harness, hl7.build_adt("A01", 0), build_result(subject))
    assert harness.get_alert_history() == [("raised", provisional_key, "critical_potassium")]
    consume_records(harness, fhir.build_patient(identifier=[fhir.build_identifier("1"), NATIONAL_ID]))
    consume_records(harness, build_result(subject, 10))
    (view,) = harness.patients.values()
    assert (view["patient"], view["encounter"]["location"], len(view["alerts"])) == ("GH/1", "ICU^4^B", 1)
    assert harness.get_alert_transitions("critical_potassium").count("raised") == 1


def test_resource_id_is_not_taken_for_a_record_number(create_harness):
    harness = create_harness(default_authority="GH")
    harness.send_inputs(hl7.build_adt("A01", 0), fhir.encode(build_result("Patient/1")))
    assert harness.get_latest_values() == {} and harness.replay.notice_counts["patient_not_resolved"] == 1


def test_bundles_that_reuse_a_patient_id_stay_apart_and_a_bare_reference_is_quarantined(harness, consume_records):
    consume_records(
        harness,
        fhir.build_bundle(fhir.build_patient(), build_result(value=4), base=None),
        fhir.build_bundle(fhir.build_patient("2", **OTHER_PERSON), build_result(value=5), base=None),
        build_result(minutes=10),
    )
    assert [harness.get_latest_values(key) for key in harness.patients] == [{"potassium": 4}, {"potassium": 5}]
    (reason,) = get_reasons(harness)
    assert "ambiguous" in reason


def test_patients_without_identifiers_that_share_an_id_are_quarantined(harness, consume_records):
    bundles = [
        fhir.build_bundle(fhir.build_patient(None, **person), build_result(value=value), base=None)
        for person, value in (({}, 4), (OTHER_PERSON, 5))
    ]
    consume_records(harness, *bundles)
    assert harness.get_latest_values("FHIR/p1") == {"potassium": 4} and "ambiguous" in get_reasons(harness)[0]


def test_equal_ids_on_two_servers_are_two_patients(create_harness, consume_records):
    harness = create_harness(topics={"fhir": ["north", "south"]}, **fhir.SETTINGS)
    for topic, mrn in (("north", "1"), ("south", "2")):
        consume_records(harness, fhir.build_patient(mrn), topic=topic)
    for base, mrn in (("https://east.test", "3"), ("https://west.test", "4")):
        consume_records(harness, fhir.build_bundle(fhir.build_patient(mrn), base=base))
    consume_records(harness, build_result(value=3.9), topic="north")
    consume_records(harness, build_result(value=4.2), topic="south")
    consume_records(harness, build_result("https://east.test/Patient/p1", value=4.3))
    consume_records(harness, fhir.build_bundle(build_result(value=4.4), base="https://west.test"))
    values = [harness.get_latest_values(f"GH/{mrn}")["potassium"] for mrn in "1234"]
    assert values == [3.9, 4.2, 4.3, 4.4]


@pytest.mark.parametrize("step", [1, -1])
def test_shared_or_a_relatives_identifier_joins_no_patients(harness, step):
    mother = fhir.build_patient(identifier=[fhir.build_identifier("1"), NATIONAL_ID])
    identifiers = [fhir.build_identifier("2"), fhir.build_identifier("1", type_code=None), NATIONAL_ID]
    newborn = fhir.build_patient(patient_id="p2", identifier=identifiers, **OTHER_PERSON)
    harness.send_inputs(fhir.encode(*[newborn, mother][::step]))
    harness.send_inputs(fhir.encode(build_result({"identifier": fhir.build_identifier("1")})))
    harness.send_inputs(fhir.encode(build_result({"identifier": NATIONAL_ID}, 10, 4)))
    assert [harness.get_latest_values(key) for key in ("GH/1", "GH/2")] == [{"potassium": 6.9}, {}]
    assert "ambiguous" in harness.quarantine_reasons[0]


@pytest.mark.parametrize(
    ("subject", "reason"),
    [
        (None, "has no subject"),
        ({"display": "TEST, ONE"}, "no usable id"),
        ("Patient/0", "no usable id"),
        ("#missing", "no usable id"),
        ("Patient?name=TEST", "no usable id"),
        (f"Patient?identifier={fhir.MRN_SYSTEM}|1,{fhir.MRN_SYSTEM}|2", "no usable id"),
        ({"identifier": fhir.build_identifier("1\0")}, "NUL"),
        ({"reference": "Patient/p1", "identifier": fhir.build_identifier("2")}, "disagree"),
    ],
)
def test_unusable_subject_is_quarantined(read_files, subject, reason):
    _, parsed = read_files(fhir.build_patient(), build_result(subject))
    assert parsed.outcome == "quarantined" and reason in parsed.reason


@pytest.mark.parametrize("is_listed", [True, False])
def test_changed_record_number_merges_only_if_the_old_one_is_listed(harness, is_listed):
    harness.send_inputs(fhir.encode(fhir.build_patient(), build_result()))
    identifiers = [fhir.build_identifier("2"), *[fhir.build_identifier("1", use="old")][:is_listed]]
    harness.send_inputs(fhir.encode(fhir.build_patient(identifier=identifiers)))
    harness.send_inputs(fhir.encode(fhir.build_observation("sodium", 140, 10)))
    assert harness.get_latest_values("GH/2") == {"sodium": 140, **({"potassium": 6.9} if is_listed else {})}


def test_corrected_record_number_takes_the_provisional_results_with_it(harness, consume_records):
    consume_records(harness, build_result(), fhir.build_patient(), fhir.build_patient("2"))
    assert [harness.get_latest_values(key) for key in ("GH/1", "GH/2")] == [{}, {"potassium": 6.9}]


def test_link_merges_and_its_removal_unmerges(harness):
    harness.send_inputs(fhir.encode(fhir.build_patient(), fhir.build_patient("2", "p2"), build_result()))
    link = [{"other": {"reference": "Patient/p2"}, "type": "replaced-by"}]
    harness.send_inputs(fhir.encode(fhir.build_patient(None, name=None, link=link, meta=fhir.build_meta(2, 10))))
    assert list(harness.patients) == ["GH/2"] and harness.get_latest_values("GH/2") == {"potassium": 6.9}
    harness.send_inputs(fhir.encode(fhir.build_patient(meta=fhir.build_meta(3, 20))))
    assert [harness.get_latest_values(key) for key in ("GH/1", "GH/2")] == [{"potassium": 6.9}, {}]


@pytest.mark.parametrize("death", [{"deceasedDateTime": "2026-05-04"}, {"deceasedBoolean": True}])
def test_death_follows_the_results_of_the_same_input_and_can_be_corrected(harness, death):
    harness.send_inputs(fhir.encode(fhir.build_patient(**death), build_result(minutes=60)))
    assert harness.get_alert_transitions("critical_potassium")[0] == "raised"
    assert harness.patients["GH/1"]["encounter"]["status"] == "died"
    harness.send_inputs(fhir.encode(fhir.build_patient(deceasedBoolean=False)))
    assert harness.patients["GH/1"]["encounter"]["status"] == "active"


@pytest.mark.parametrize("other", [build_result(), fhir.build_encounter(class_code="VR"), fhir.build_report(None)])
def test_demographics_are_updated_even_if_the_rest_of_the_bundle_gives_no_fact(harness, other):
    harness.send_inputs(fhir.encode(fhir.build_bundle(fhir.build_patient(), build_result())))
    harness.send_inputs(fhir.encode(fhir.build_bundle(fhir.build_patient(birthDate="2020-01-01"), other)))
    assert harness.patients["GH/1"]["born"] == "2020-01-01"


def test_stale_patient_does_not_undo_a_death_from_hl7(harness):
    harness.send_inputs(hl7.build_adt("A03", 0, f30="Y"), fhir.encode(fhir.build_patient(deceasedBoolean=False)))
    assert harness.patients["GH/1"]["encounter"]["status"] == "died"


def test_test_patient_does_not_capture_a_real_id(harness, consume_records):
    meta = {"security": fhir.build_concept("v3-ActReason", "HTEST")["coding"]}
    consume_records(harness, fhir.build_patient(), fhir.build_patient("2", meta=meta), build_result())
    assert harness.get_alert_history() == [("raised", "GH/1", "critical_potassium")]


def test_quarantined_entry_is_replayed_with_the_patient_of_its_bundle(create_harness, harness):
    limited = create_harness(harness.database_url, limits={"message_bytes": 900}, **fhir.SETTINGS)
    urn = fhir.build_urn("patient")
    entry = {"fullUrl": urn, "resource": fhir.build_patient(patient_id=None)}
    limited.send_inputs(fhir.encode(fhir.build_bundle(entry, build_result(urn, note=[{"text": "x" * 900}]))))
    (item,) = load_quarantined_inputs(harness.database)
    assert "limits.message_bytes" in item.reason
    result = replay_input(harness.database, harness.context.audit_log, SenderRegistry(harness.settings), item.id)
    assert result.outcome == "used"
    assert harness.advance_to(0).get_alert_history() == [("raised", "GH/1", "critical_potassium")]


def test_replay_does_not_guess_an_ambiguous_patient(harness):
    urn = fhir.build_urn("patient")
    entries = [{"fullUrl": urn, "resource": fhir.build_patient(mrn, None)} for mrn in "12"]
    harness.send_inputs(fhir.encode(fhir.build_bundle(*entries, build_result(urn))))
    (item,) = load_quarantined_inputs(harness.database)
    result = replay_input(harness.database, harness.context.audit_log, SenderRegistry(harness.settings), item.id)
    assert result == ("quarantined", item.reason) and "ambiguous" in item.reason
