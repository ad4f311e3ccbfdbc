import pytest

from tests.support import fhir, hl7
from tocsin.domain.patients.facts import Status
from tocsin.pipeline.intake.reprocessing import MessageFilter, Reprocessor
from tocsin.tools.audit_replay.alert import replay_alert

ABSENT = fhir.build_concept("data-absent-reason", "error")
LOCAL_SYSTEM = "https://hospital.test/codes"


def get_values(facts):
    return {item.name: item.value for fact in facts for item in getattr(fact, "observations", ())}


def build_potassium(value, **elements):
    return fhir.build_observation("potassium", value, **elements)


def build_specimen(code):
    return fhir.build_resource("Specimen", "s1", type=fhir.build_concept(fhir.SNOMED, code))


@pytest.mark.parametrize(
    ("observation", "expected"),
    [
        (fhir.build_pressure_panel(82, 40), {"systolic_bp": 82, "diastolic_bp": 40}),
        (fhir.build_pressure_panel(82, None), {"systolic_bp": 82, "diastolic_bp": None}),
        (
            fhir.build_pressure_panel(82, 40, code=fhir.build_concept(fhir.LOINC, "8480-6")),
            {"systolic_bp": 82, "diastolic_bp": 40},
        ),
        (fhir.build_pressure_panel(0, 0, component=None, valueString="82/40"), {"systolic_bp": 82, "diastolic_bp": 40}),
        (
            fhir.build_observation("temperature", None, valueQuantity=fhir.build_quantity(104, "[degF]")),
            {"temperature": pytest.approx(40)},
        ),
        (build_potassium(None, valueQuantity={"value": "6.9", "unit": "mEq/L"}), {"potassium": 6.9}),
        (build_potassium(None, valueString="6.9"), {"potassium": 6.9}),
        (build_potassium(None, dataAbsentReason=ABSENT), {"potassium": None}),
        (build_potassium(6.9, status="cancelled"), {"potassium": None}),
        (build_potassium(6.9, status="entered-in-error"), {"potassium": None}),
        (fhir.build_observation("gcs", None, valueInteger=7), {"gcs": 7}),
        (fhir.build_observation("gcs", None, valueString="7T"), {"gcs": 7}),
        (
            fhir.build_observation(
                "gcs",
                None,
                component=[
                    {"code": fhir.build_concept(fhir.LOINC, code), "valueCodeableConcept": {"text": text}}
                    for code, text in (("9267-6", "To pain"), ("9270-0", "None"), ("9268-4", "Obeys commands"))
                ],
            ),
            {"gcs_eye": 2, "gcs_verbal": 1, "gcs_motor": 6, "gcs": 9},
        ),
        (fhir.build_observation("spo2", 88, code=fhir.build_concept(fhir.LOINC, "2708-6")), {"spo2": 88}),
        (fhir.build_observation("sao2", 88, code=fhir.build_concept(fhir.LOINC, "2708-6")), {"sao2": 88}),
    ],
)
def test_value_forms(read_facts, observation, expected):
    assert get_values(read_facts(observation)) == expected


@pytest.mark.parametrize(
    ("elements", "fields"),
    [
        ({"valueQuantity": fhir.build_quantity(7, "mmol/L", comparator=">")}, {"f2": "SN", "f5": ">^7"}),
        ({"valueRange": {"low": fhir.build_quantity(7, "mmol/L")}, "valueQuantity": None}, {"f5": ">=7"}),
        ({"interpretation": [fhir.build_concept("v3-ObservationInterpretation", "HH")]}, {"f8": "HH"}),
        ({"status": "preliminary"}, {"f11": "P"}),
        ({"status": "preliminary", "device": {"display": "Analyser"}}, {"f11": "R"}),
        ({"status": "amended"}, {"f11": "C"}),
        ({"status": "corrected", "valueQuantity": None, "dataAbsentReason": ABSENT}, {"f11": "D"}),
        (
            {"valueQuantity": None, "dataAbsentReason": fhir.build_concept("data-absent-reason", "positive-infinity")},
            {"f5": "", "f8": ">", "f11": "X"},
        ),
    ],
)
def test_qualifiers_equal_their_twins(read_facts, elements, fields):
    (twin,) = read_facts(hl7.build_oru(hl7.build_obx("potassium", 6.2, **fields)))
    (fact,) = read_facts(build_potassium(6.2, **{"id": "A1", **elements}))
    assert fact.observations == twin.observations


@pytest.mark.parametrize(
    ("elements", "minutes", "flags"),
    [
        ({"effectiveInstant": "2026-05-04T10:05:00.000+02:00"}, 5, ()),
        ({"effectivePeriod": fhir.build_period(0, 60)}, 60, ()),
        ({"effectivePeriod": fhir.build_period(5)}, 5, ()),
        ({"effectiveTiming": {"event": [fhir.format_time(5)]}}, 5, ()),
        ({"effectiveDateTime": "2026-05-04"}, -480, ("day_precision",)),
        ({"issued": fhir.format_time(30)}, 30, ("time_assumed",)),
    ],
)
def test_effective_times(read_facts, elements, minutes, flags):
    (fact,) = read_facts(build_potassium(4, **{"effectiveDateTime": None, **elements}))
    assert [(item.time, item.flags) for item in fact.observations] == [(hl7.get_time(minutes).timestamp(), flags)]


@pytest.mark.parametrize(
    ("elements", "reason"),
    [({"effectiveDateTime": "2016"}, "unreadable_time"), ({"meta": fhir.build_meta(1, -60)}, "future_time")],
)
def test_value_without_a_usable_time_is_dropped(read_files, elements, reason):
    (parsed,) = read_files(build_potassium(6.9, **elements))
    assert get_values(parsed.facts) == {} and reason in [notice.reason for notice in parsed.notices]


def test_result_inherits_time_patient_and_specimen_from_its_report(read_facts):
    gas = fhir.build_observation("paco2", 55, id="gas", subject=None, effectiveDateTime=None)
    references = {"result": [{"reference": "#gas"}], "specimen": [{"reference": "#s1"}]}
    report = fhir.build_report(None, 30, contained=[gas, build_specimen("122555007")], **references)
    *_, fact = read_facts(fhir.build_bundle(fhir.build_patient(), report))
    assert (fact.patient, fact.observations[0].time) == ("GH/1", hl7.START.timestamp())
    assert get_values([fact]) == {"pvco2": 55}


def test_specimen_that_arrived_earlier_is_used(harness, consume_records):
    specimen = {"reference": "Specimen/s1"}
    consume_records(harness, fhir.build_patient(), build_specimen("122555007"))
    consume_records(harness, fhir.build_observation("pao2", 38, specimen=specimen))
    consume_records(harness, build_potassium(9, specimen={"display": "Urine"}))
    assert harness.get_latest_values() == {} and harness.get_alert_history() == []


@pytest.mark.parametrize(
    "elements",
    [
        {"focus": [{"display": "Fetus"}]},
        {"subject": {"reference": "Group/1"}},
        {"code": fhir.build_concept("urn:tocsin:codes", "NEWS2")},
        {"meta": {"security": fhir.build_concept("v3-ActReason", "HTEST")["coding"]}},
    ],
)
def test_observation_that_is_not_the_patients_is_ignored(read_files, elements):
    (parsed,) = read_files(fhir.build_observation("heart_rate", 170, **elements))
    assert (parsed.outcome, parsed.facts) == ("ignored", [])


def test_focus_on_a_device_is_read(read_facts):
    assert get_values(read_facts(fhir.build_observation("fio2", 60, focus=[{"reference": "Device/1"}]))) == {"fio2": 60}


@pytest.mark.parametrize(
    ("revision", "expected"),
    [
        (build_potassium(4.1, status="corrected"), {"potassium": 4.1}),
        (build_potassium(4.1, meta=fhir.build_meta(2, 30)), {"potassium": 4.1}),
        (build_potassium(4.1, status="amended", effectiveDateTime=fhir.format_time(-30)), {"potassium": 4.1}),
        (fhir.build_observation("lactate", 1.1, id="potassium-0", status="amended"), {"lactate": 1.1}),
        (build_potassium(None, meta=fhir.build_meta(2, 30), dataAbsentReason=ABSENT), {}),
        (build_potassium(6.9, status="entered-in-error"), {}),
        (build_potassium(6.9, status="ENTERED_IN_ERROR"), {}),
        (build_potassium(None, status="cancelled"), {}),
        (fhir.build_resource("Observation", "potassium-0", status="entered-in-error", code={"text": "K"}), {}),
        (fhir.build_deletion("Observation/potassium-0"), {}),
    ],
)
def test_revision_retracts_the_value_and_its_alert(harness, revision, expected):
    harness.send_inputs(fhir.encode(fhir.build_patient(), build_potassium(6.9, meta=fhir.build_meta(1, 5))))
    harness.send_inputs(fhir.encode(revision))
    assert harness.get_latest_values() == expected
    assert harness.get_alert_transitions("critical_potassium") == ["raised", "retracted"]


@pytest.mark.parametrize("status", ["corrected", "entered-in-error"])
def test_original_that_arrives_after_its_revision_changes_nothing(harness, status):
    harness.send_inputs(fhir.encode(fhir.build_patient(), build_potassium(4.1, status=status)))
    harness.send_inputs(fhir.encode(build_potassium(6.9)))
    assert harness.get_latest_values() == ({"potassium": 4.1} if status == "corrected" else {})
    assert harness.get_alert_history() == []


def test_value_without_an_effective_time_can_be_deleted(harness):
    result = build_potassium(6.9, effectiveDateTime=None, issued=fhir.format_time(5))
    harness.send_inputs(fhir.encode(fhir.build_patient(), result, fhir.build_deletion("Observation/potassium-0")))
    assert harness.get_alert_transitions("critical_potassium") == ["raised", "retracted"]


def test_value_corrected_twice_ends_at_the_last_version(harness):
    versions = [(4.1, "final"), (6.9, "corrected"), (4.1, "corrected")]
    harness.send_inputs(fhir.encode(fhir.build_patient(), *(build_potassium(value, status=s) for value, s in versions)))
    assert harness.get_latest_values() == {"potassium": 4.1}
    assert harness.get_alert_transitions("critical_potassium") == ["raised", "retracted"]


def test_withdrawal_with_a_new_id_finds_its_result(harness):
    """A converter from HL7 v2 assigns a new UUID in every message."""
    harness.send_inputs(fhir.encode(fhir.build_patient()))
    for status in ("final", "entered-in-error"):
        urn = fhir.build_urn(status)
        entry = {"fullUrl": urn, "resource": build_potassium(6.9, id=urn[9:], status=status)}
        harness.send_inputs(fhir.encode(fhir.build_bundle(entry)))
    assert harness.get_alert_transitions("critical_potassium") == ["raised", "retracted"]


@pytest.mark.parametrize(("is_merged", "expected"), [(False, ["raised", "raised", "retracted"]), (True, ["raised"])])
def test_result_moved_to_another_patient(harness, is_merged, expected):
    patients = fhir.build_patient(), fhir.build_patient("2", "p2")
    harness.send_inputs(fhir.encode(*patients, build_potassium(6.9, meta=fhir.build_meta(1, 5))))
    harness.send_inputs(*[hl7.build_merge("1", "2", 10)][:is_merged])
    harness.send_inputs(fhir.encode(build_potassium(6.9, patient="Patient/p2", meta=fhir.build_meta(2, 20))))
    assert harness.get_latest_values("GH/2") == {"potassium": 6.9}
    assert is_merged or harness.get_latest_values() == {}
    assert sorted(item for item in harness.get_alert_transitions("critical_potassium") if item != "updated") == expected


def test_reused_id_withdraws_nothing(harness):
    harness.send_inputs(fhir.encode(fhir.build_patient(), fhir.build_patient("2", "p2"), build_potassium(6.9, id="k")))
    harness.send_inputs(fhir.encode(build_potassium(4, id="k", patient="Patient/p2")))
    harness.send_inputs(fhir.encode(build_potassium(6.9, id="k", minutes=30, meta=fhir.build_meta(2, 30))))
    assert harness.get_alert_transitions("critical_potassium") == ["raised"]
    assert harness.get_latest_values("GH/2") == {"potassium": 4}


def test_simultaneous_values_are_one_fact_and_a_later_result_is_another(read_facts):
    vitals = [
        fhir.build_observation(name, value, meta={"lastUpdated": f"2026-05-04T08:01:0{second}Z"})
        for second, (name, value) in enumerate(hl7.SEPTIC_VITALS.items())
    ]
    facts = read_facts(build_potassium(4, issued=fhir.format_time(40)), *vitals)
    assert [get_values([fact]) for fact in facts] == [hl7.SEPTIC_VITALS, {"potassium": 4}]
    assert {item.status for fact in facts for item in fact.observations} == {Status.FINAL}


@pytest.mark.parametrize(("mode", "expected"), [("live", []), ("shadow", ["raised"])])
def test_backfill_on_the_bus_does_not_page(create_harness, consume_records, mode, expected):
    harness = consume_records(create_harness(mode=mode), build_potassium(6.9, meta=fhir.build_meta(1, 5)))
    assert harness.get_latest_values("FHIR/p1") == {"potassium": 6.9}
    assert harness.get_alert_transitions("critical_potassium") == expected


def test_load_time_does_not_make_an_export_too_old(harness):
    harness.send_inputs(fhir.encode(fhir.build_patient(), build_potassium(6.9, meta=fhir.build_meta(1, 90 * 24 * 60))))
    assert harness.get_alert_transitions("critical_potassium") == ["raised"]


def test_unmapped_values_are_reprocessed_without_those_deleted_since(harness, create_harness, tmp_path):
    def build_local(value, minutes):
        return build_potassium(value, minutes=minutes, code=fhir.build_concept(LOCAL_SYSTEM, "K"))

    harness.send_inputs(fhir.encode(fhir.build_patient(), build_local(6.9, 10), build_local(3.9, 20)))
    harness.send_inputs(
        fhir.encode(fhir.build_deletion("Observation/potassium-20") | {"timestamp": fhir.format_time(30)})
    )
    assert harness.get_latest_values() == {}
    (tmp_path / "codes.csv").write_text(f"code,system,maps_to\nK,{LOCAL_SYSTEM},potassium\n")
    mapped = create_harness(harness.database_url, code_map=tmp_path / "codes.csv", **fhir.SETTINGS).advance_to(60)
    assert Reprocessor(mapped.context, MessageFilter(sender="FHIR"), "engineer").run().values_added == 2
    assert mapped.advance_to(60).get_latest_values() == {"potassium": 6.9}
    assert Reprocessor(mapped.context, MessageFilter(), "engineer").run().messages_changed == 0
    (raised,) = mapped.get_events("alert.raised")
    assert replay_alert(mapped.context, raised["alert_id"])["ok"]
