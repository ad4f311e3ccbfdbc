"""The rules that use treatment, as timelines in minutes."""

import pytest

from tests.support import hl7
from tests.support.hl7 import NORMAL_VITALS, build_results
from tests.support.treatment import InMemoryPatient, build_administration, build_rass, build_visit
from tests.support.views import get_audit_view, get_patient_view
from tocsin.domain.alerts.news2 import compute_news2
from tocsin.domain.alerts.treatment_signals import find_exclusions
from tocsin.domain.patients.facts import DocumentHeader, Exclusion, Mention, NoteScores, Status
from tocsin.domain.treatment.sofa import compute_sofa
from tocsin.pipeline.risk.commands import submit_exclusion

KDIGO, BLEEDING, ESCALATION = "kdigo_kidney_injury", "postoperative_bleeding", "vasopressor_escalation"
RAISED, CLEARED = "threshold_crossed", "back_in_range"
CABG = hl7.build_segment("PR1", f3="02100Z9", f5=hl7.format_time(-240), f7=240)
ESRD = "DG1|1||N18.6^End stage renal disease^I10"


def build_doses(doses_by_minute, drug="Norepinephrine", **details):
    return [build_administration(minute, drug, dose, **details) for minute, dose in doses_by_minute.items()]


def build_hourly(start=60, **series):
    """A None leaves that measurement out of that hour's message."""
    rows = (dict(zip(series, values, strict=True)) for values in zip(*series.values(), strict=True))
    return [
        build_results(start + 60 * hour, **{name: value for name, value in row.items() if value is not None})
        for hour, row in enumerate(rows)
    ]


def build_creatinine_rise(start=10, patient="1"):
    return build_results(start, patient, creatinine=4), build_results(start + 600, patient, creatinine=7)


def build_problem(minutes, action="AD", trigger="PC1", **fields):
    prb = hl7.build_segment("PRB", f1=action, f3="46177005^^SCT", f4="P1", **fields)
    return hl7.build_message(hl7.build_msh(f"PPR^{trigger}", minutes), hl7.build_pid(), prb)


def build_exclusion(minutes, condition, until=None):
    sent, until = hl7.get_time(minutes).timestamp(), until and hl7.get_time(until).timestamp()
    return Exclusion(condition, "nurse", "haemolysed samples", until, patient="GH/1", sent=sent)


@pytest.mark.parametrize(
    ("doses_by_minute", "expected"),
    [
        ({0: 0.05, 60: 0.12, 120: 0.3, 180: 0.35, 240: 0.7}, [(120, RAISED), (240, "worsened")]),
        ({0: 0.1, 60: 0.3, 120: 0.1, 200: 0}, [(60, RAISED), (200, CLEARED)]),
        ({0: 0.6, 120: 0.9}, [(120, RAISED)]),
        ({0: 0.4, 60: 0.4, 120: 0.45}, []),
        ({0: 0.02, 60: 0.1, 120: 0.15}, []),
        ({0: 0.4, 60: 0, 100: 0.4}, []),
        ({0: 0.4, 58: 0.1, 63: 0.4, 120: 0.4}, []),
    ],
)
def test_vasopressor_escalation(doses_by_minute, expected):
    assert InMemoryPatient(*build_doses(doses_by_minute)).get_history(ESCALATION) == expected


def test_a_second_vasopressor_escalates_and_the_alert_resolves_on_a_plateau():
    patient = InMemoryPatient(*build_doses({0: 0.15}), *build_doses({60: 0.06}, "Vasopressin", unit="units/min"))
    assert patient.get_events(ESCALATION)[0].reasons == [
        "Vasopressor need rose from 0.15 to 0.30 ug/kg/min of norepinephrine equivalent in 0.25 h: "
        "norepinephrine 0.15 ug/kg/min, vasopressin 0.06 U/min"
    ]
    patient.apply_inputs(*build_hourly(120, heart_rate=[80] * 9))
    assert patient.get_history(ESCALATION) == [(60, RAISED), (600, CLEARED)]


def test_hours_that_are_charted_once_they_are_over_escalate():
    hours = [
        build_administration(minute, "Norepinephrine", dose, sent=minute + 60, f4=hl7.format_time(minute + 60))
        for minute, dose in {0: 0.1, 60: 0.15, 120: 0.4}.items()
    ]
    assert InMemoryPatient(*hours).get_history(ESCALATION) == [(180, RAISED)]


def test_a_corrected_dose_retracts_and_a_merge_and_a_readmission_apply_to_stored_treatment(
    create_harness, database_url
):
    harness = create_harness(database_url)
    correction = build_administration(60, "Norepinephrine", 0.08, sent=70, f21="U")
    harness.send_inputs(build_visit(-5), *build_doses({0: 0.05, 60: 0.8}), correction, batch_size=1)
    assert harness.get_alert_transitions(ESCALATION) == ["raised", "retracted"]

    def get_state():
        view = get_patient_view(harness.context, "GH/1")
        return view["treatment"]["norepinephrine_equivalent"], view["treatment"]["dialysis"]

    duplicate = (build_visit(80, ESRD, patient="2", visit="V2"), *build_doses({90: 0.4}, patient="2"))
    harness.send_inputs(*duplicate, hl7.build_merge("2", "1", 100), batch_size=1)
    assert (get_state(), harness.get_alert_transitions(ESCALATION)[2:]) == ((0.4, "chronic"), ["raised"])
    harness.send_inputs(hl7.build_message(hl7.build_msh("ADT^A37", 110), hl7.build_pid("1"), hl7.build_pid("2")))
    assert get_state() == (0.08, None)
    harness.send_inputs(
        build_visit(120, ESRD, trigger="A03"), build_visit(300, visit="V3"), build_results(310, spo2=97)
    )
    assert get_state() == (None, None)


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        ({"fio2": [40, 70, 70, 40, 40]}, [(180, RAISED), (300, CLEARED)]),
        ({"fio2": [40, 70], "spo2": [97, 91]}, [(120, RAISED)]),
        ({"fio2": [40, 100, 40], "spo2": [97, 99, 97]}, []),
        ({"fio2": [100, 60, 60]}, []),
        ({"peep": [5, 12, 14]}, [(180, RAISED)]),
        ({"peep": [5, 10, 10]}, []),
        ({"fio2": [50, 50], "pao2": [160, 70]}, [(120, RAISED)]),
        ({"fio2": [100, 40], "pao2": [400, 100]}, []),
    ],
)
def test_worsening_oxygenation(series, expected):
    assert InMemoryPatient(*build_hourly(**series)).get_history("worsening_oxygenation") == expected


@pytest.mark.parametrize(
    ("values", "organ", "expected"),
    [
        *(
            ({"platelets": value}, "coagulation", points)
            for value, points in {150: 0, 149: 1, 99: 2, 49: 3, 19: 4}.items()
        ),
        *(({"bilirubin": value}, "liver", points) for value, points in {1.1: 0, 1.2: 1, 2: 2, 6: 3, 12: 4}.items()),
        *(({"creatinine": value}, "renal", points) for value, points in {1.1: 0, 1.2: 1, 2: 2, 3.5: 3, 5: 4}.items()),
        *(({"gcs": value}, "nervous_system", points) for value, points in {15: 0, 13: 1, 10: 2, 6: 3, 5: 4}.items()),
        ({"pao2": 90}, "respiration", 0),
        ({"pao2": 60, "fio2": 80}, "respiration", 2),
        ({"pao2": 60, "fio2": 80, "peep": 8}, "respiration", 4),
        ({"mean_bp": 69}, "cardiovascular", 1),
        ({"Dobutamine": 3}, "cardiovascular", 2),
        ({"Dopamine": 5}, "cardiovascular", 2),
        ({"Dopamine": 15}, "cardiovascular", 3),
        ({"Norepinephrine": 0.1}, "cardiovascular", 3),
        ({"Epinephrine": 0.11}, "cardiovascular", 4),
    ],
)
def test_sofa_points(values, organ, expected):
    name, value = next(iter(values.items()))
    payload = build_administration(0, name, value) if name.istitle() else build_results(0, **values)
    assert compute_sofa(InMemoryPatient(payload).get_chart(), hl7.START.timestamp()).organs[organ].points == expected


def test_sofa_alerts_for_a_rise_in_several_organs_and_not_for_a_chronic_level():
    patient = InMemoryPatient(
        build_results(0, platelets=200, bilirubin=8, creatinine=1),
        build_results(300, platelets=90, bilirubin=8),
        build_results(600, creatinine=1.4),
        build_administration(700, "Norepinephrine", 0.05),
    )
    assert [(event.cause, event.priority) for event in patient.get_events("sofa")] == [
        (RAISED, "low"),
        ("worsened", "medium"),
    ]
    assert (
        patient.get_events("sofa")[1]
        .reasons[0]
        .startswith("SOFA at least 9, up 6 in 24 h: coagulation +2 (platelets 90")
    )


@pytest.mark.parametrize(
    ("treatment", "is_sedated"),
    [
        (build_doses({0: 30}, "Propofol"), True),
        (build_doses({0: 20}, "Propofol", unit="mL/h"), True),
        (build_doses({0: 30, 100: 0}, "Propofol"), True),
        (build_doses({0: 30, 30: 0}, "Propofol"), False),
        (build_doses({100: 2}, "Midazolam", unit="mg"), False),
        (build_doses({0: 50}, "Fentanyl", unit="mcg/h"), False),
        ([*build_doses({0: 50}, "Fentanyl", unit="mcg/h"), build_results(60, peep=5)], True),
        ([build_results(60, peep=5), build_rass(60, -4)], True),
        ([build_results(60, peep=5)], False),
        ([build_rass(60, -4)], False),
    ],
)
def test_sedation_scores_no_points(treatment, is_sedated):
    patient = InMemoryPatient(build_results(-60, gcs=15), *treatment, build_results(120, **NORMAL_VITALS, gcs=3))
    sofa = compute_sofa(patient.get_chart(), hl7.get_time(120).timestamp())
    assert (sofa.organs["nervous_system"].points, sofa.changes.get("nervous_system")) == (
        (0, None) if is_sedated else (4, 4)
    )
    assert compute_news2(patient.get_chart().observations.latest, 3600).total == 3
    assert patient.get_chart().model_state.news2 == (0 if is_sedated else 3)


@pytest.mark.parametrize(
    ("procedures", "series", "expected"),
    [
        ([CABG], {"chest_tube_output": [450]}, [60]),
        (["PR1|1||X^Redo sternotomy and chest tube"], {"chest_tube_output": [450]}, [60]),
        ([CABG], {"chest_tube_output": [150, 210], "hemoglobin": [11, 8.8]}, [120]),
        ([CABG], {"chest_tube_output": [150, 210], "hemoglobin": [11, 10]}, []),
        ([CABG], {"chest_tube_output": [150, 210], "red_cells": [None, 600]}, [120]),
        ([CABG], {"hemoglobin": [10, None, 9], "red_cells": [900, 0, None]}, [180]),
        ([CABG], {"red_cells": [600, 600]}, [120]),
        ([], {"red_cells": [600, 600], "hemoglobin": [12, 7]}, []),
        ([], {"chest_tube_output": [150, 450, 500]}, [120]),
        ([], {"chest_tube_output": [320, 330, 350]}, [180]),
        ([], {"chest_tube_output": [None, 900], "hemoglobin": [12, 8]}, [120]),
        ([], {"chest_tube_output": [1500, 100, 50]}, []),
        ([], {"chest_tube_output": [900, 500, 250]}, []),
        (["PR1|1||0W9930Z"], {"chest_tube_output": [1500, 100]}, []),
        (["PR1|1||34.04"], {"chest_tube_output": [1500, 100]}, []),
        (["PR1|1||X^Chest drain insertion"], {"chest_tube_output": [1500, 100]}, []),
    ],
)
def test_bleeding(procedures, series, expected):
    patient = InMemoryPatient(build_visit(0, *procedures), *build_hourly(**series))
    assert [minute for minute, cause in patient.get_history(BLEEDING) if cause == RAISED] == expected


@pytest.mark.parametrize(
    ("label", "procedures", "minutes", "is_raised"),
    [
        ("Mediastinal", [], 60, True),
        ("Pleural", [], 60, False),
        ("Pleural", [CABG], 60, True),
        ("Pleural", [CABG], 4000, False),
        ("Chest tube", [CABG], 4000, False),
    ],
)
def test_the_site_of_a_drain_decides_whether_it_drains_a_wound(label, procedures, minutes, is_raised):
    output = hl7.build_oru(f"OBX||NM|9129-8^{label}^LN||900|mL|||||F", minutes=minutes)
    assert bool(InMemoryPatient(build_visit(0, *procedures), output).get_events(BLEEDING)) is is_raised


def test_the_cardiac_surgery_service_stands_in_for_a_procedure():
    admission = hl7.build_adt("A01", 0).replace(b"ICU^4^B|||||||", b"ICU^4^B|||||||CSURG")
    assert InMemoryPatient(admission, *build_hourly(chest_tube_output=[450])).get_history(BLEEDING) == [(60, RAISED)]


TAMPONADE = {"chest_tube_output": [160, 170, 10], "cvp": [9, 11, 19], "mean_bp": [82, 80, 64]}


@pytest.mark.parametrize(
    ("changes", "doses_by_minute", "is_raised"),
    [
        ({}, {}, True),
        ({"mean_bp": [82, 80, 78]}, {}, False),
        ({"mean_bp": [82, 80, 78]}, {30: 0.04, 170: 0.2}, True),
        ({"mean_bp": [None] * 3, "systolic_bp": [120, 115, 88]}, {}, True),
        ({"cvp": [9, 8, 5]}, {}, False),
        ({"cvp": [18, 18, 19]}, {}, False),
        ({"chest_tube_output": [160, 120, 90]}, {}, False),
        ({"chest_tube_output": [60, 40, 0]}, {}, False),
    ],
)
def test_tamponade_needs_all_three_signs(changes, doses_by_minute, is_raised):
    patient = InMemoryPatient(*build_doses(doses_by_minute), *build_hourly(**TAMPONADE | changes))
    assert [event.priority for event in patient.get_events("tamponade")] == ["critical"] * is_raised


def test_recovered_values_do_not_resolve_a_tamponade_that_a_note_states():
    time = hl7.get_time(190).timestamp()
    mention = Mention("tamponade", 0.99, "present", "Echo shows tamponade.")
    note = NoteScores(DocumentHeader("N1", time, time, Status.FINAL), (mention,), "v1", patient="GH/1", sent=time)
    patient = InMemoryPatient(*build_hourly(**TAMPONADE), note, *build_hourly(240, mean_bp=[60, 60, 62, 80]))
    last_event = patient.get_events("tamponade")[-1]
    assert (last_event.state, {evidence.kind for evidence in last_event.evidence}) == ("open", {"values", "note"})


def test_chronic_dialysis_also_excludes_the_kidney_risk():
    exclusions = find_exclusions(InMemoryPatient(build_visit(0, ESRD)).get_chart(), 0)
    assert exclusions == {KDIGO: "chronic_dialysis", "kidney_injury": "chronic_dialysis"}


def test_tamponade_resolves_only_on_recovery():
    patient = InMemoryPatient(*build_hourly(**TAMPONADE), *build_hourly(240, mean_bp=[60, 60, 62, 80]))
    assert patient.get_history("tamponade") == [(180, RAISED), (420, CLEARED)]


@pytest.mark.parametrize(
    ("inputs", "is_raised"),
    [
        ([build_visit(0, ESRD)], False),
        ([build_visit(0, "DG1|1|I9|V4511")], False),
        ([build_visit(0, "DG1|1|||ESRD on HD")], False),
        ([build_visit(0, "DG1|1||123^Kidneys^L^Z99.2^^I10")], False),
        ([build_visit(0, "DG1|1||I12.0^Stage 5 chronic kidney disease or end stage renal disease^I10")], True),
        ([build_visit(0, "DG1|1||N18.4^^I10")], True),
        ([build_visit(0, ESRD, "DG1|2||Z94.0^^I10")], True),
        ([build_visit(0, ESRD), build_visit(5, trigger="A08")], False),
        ([build_visit(0, ESRD), build_visit(5, "DG1|1", trigger="A08")], False),
        ([build_visit(5, "DG1|1||J18.9", trigger="A08"), build_visit(0, ESRD)], True),
        ([build_visit(0, ESRD), build_visit(5, hl7.build_segment("DG1", f3="J18.9", f21="A"), trigger="A08")], False),
        ([build_visit(0, ESRD), build_visit(5, hl7.build_segment("DG1", f3="N18.6", f21="D"), trigger="A08")], True),
        ([build_problem(-9000), build_visit(0)], False),
        ([build_problem(0), build_problem(5, "DE", "PC3")], True),
        ([build_problem(5, "UP", "PC2", f14="^Resolved"), build_problem(0)], True),
        ([hl7.build_oru("OBX||ST|99708-0^^LN||CVVHDF||||||F")], False),
        ([hl7.build_oru("OBX||ST|99708-0^^LN||CVVHDF||||||F", minutes=-5000)], True),
    ],
)
def test_dialysis_suppresses_kdigo(inputs, is_raised):
    assert bool(InMemoryPatient(*inputs, *build_creatinine_rise()).get_events(KDIGO)) is is_raised


def test_a_late_diagnosis_resolves_the_alert_and_its_removal_raises_it_again():
    patient = InMemoryPatient(build_visit(0), *build_creatinine_rise(), build_visit(620, ESRD, trigger="A08"))
    patient.apply_inputs(build_visit(630, "DG1|1||J18.9", trigger="A08"))
    assert patient.get_history(KDIGO) == [(610, RAISED), (620, "chronic_dialysis"), (630, RAISED)]


def test_an_exclusion_covers_one_condition_until_it_expires_or_the_encounter_ends():
    patient = InMemoryPatient(
        build_visit(0),
        build_results(1, potassium=7),
        build_exclusion(2, "critical_potassium", until=100),
        build_results(50, potassium=8, sodium=110),
        build_results(101, heart_rate=80),
        build_exclusion(110, "critical_potassium", until=5000),
        build_visit(120, trigger="A03"),
        build_visit(300, visit="V2"),
        build_results(310, potassium=7),
    )
    excluded = "excluded_by_clinician"
    assert patient.get_history("critical_potassium") == [
        (1, RAISED),
        (2, excluded),
        (101, RAISED),
        (110, excluded),
        (310, RAISED),
    ]
    assert patient.get_history("critical_sodium") == [(50, RAISED), (120, "discharged")]


def test_a_revocation_is_audited_and_raises_only_its_own_condition_again(harness):
    harness.send_inputs(build_visit(0), build_results(1, potassium=7, sodium=110)).submit_action(
        "resolve", 2, "critical_sodium"
    )
    for exclusion in (build_exclusion(3, "critical_potassium", until=600), build_exclusion(4, "critical_potassium")):
        submit_exclusion(harness.context, exclusion)
        harness.advance_to(4)
    assert harness.get_alert_transitions("critical_potassium") == ["raised", "resolved", "raised"]
    assert harness.get_alert_transitions("critical_sodium") == ["raised", "resolved"]
    texts = [line["text"] for line in get_audit_view(harness.context, "GH/1", "critical_potassium")["lines"]]
    assert {"nurse: excluded until 2026-05-04T18:00:00+00:00: haemolysed samples", "nurse: exclusion revoked"} <= set(
        texts
    )


@pytest.mark.parametrize(("name", "expected"), [("tamponade", {"tamponade"}), ("dialysis", set())])
def test_shared_cases(harness, shared_data, name, expected):
    harness.send_inputs((shared_data / "cases" / "alerts" / f"{name}.hl7").read_bytes())
    assert {condition for *_, condition in harness.get_alert_history()} & {
        "tamponade",
        KDIGO,
        "kidney_injury",
        BLEEDING,
    } == expected
