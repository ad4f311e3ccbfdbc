"""Alerts from a laboratory's flags, from coded answers, and from simultaneous values in separate messages."""

from tests.support import hl7


def build_result(minutes, name, value, patient="1", status="F", **fields):
    obx = hl7.build_obx(name, value, status, **fields)
    return hl7.build_oru(obx, minutes=minutes, patient=patient)


def get_raised_reasons(harness):
    return {event["patient"]: event["reasons"][0] for event in harness.get_events("alert.raised")}


def test_critical_and_out_of_range_flags_alert_where_they_imply_harm(create_harness):
    cases = [
        ("glucose", "LO", "", "glucose too low to measure"),
        ("glucose", "HI", "", "glucose too high to measure"),
        ("glucose", "", ">", "glucose too high to measure"),
        ("glucose", "400", ">", "glucose >400 mg/dL is beyond the measuring range"),
        ("ph", "<6.0", "", "ph too low to measure"),
        ("potassium", "6.1", "HH", "potassium 6.1 mmol/L is flagged critically high"),
        ("potassium", "see note", "LL^Critical low^HL70078", "potassium critically low"),
        ("calcium", "5.9", "LL", "calcium 5.9 mg/dL is flagged critically low"),
        ("calcium", "14", "AA", "calcium 14 mg/dL is flagged critically high"),
        ("pvco2", "95", "", "pvco2 95 mm[Hg] is at or above 80"),
        ("potassium", "6.1", "H", None),
        ("potassium", "7.5", "HH~?", None),
        ("troponin_i", "<0.01", "<", None),
        ("lactate", "LO", "", None),
        ("pao2", ">700", ">", None),
        ("heart_rate", "95", "HH", None),
        ("magnesium", "0.8", "LL", None),
    ]
    harness = create_harness(critical_values={"magnesium": {"enabled": False}})
    harness.send_inputs(
        *(build_result(0, name, value, index, f8=flags) for index, (name, value, flags, _) in enumerate(cases, 1))
    )
    assert get_raised_reasons(harness) == {f"GH/{index}": case[3] for index, case in enumerate(cases, 1) if case[3]}


def test_flagged_alert_worsens_and_resolves_without_a_limit(harness):
    results = ((0, 6, "LL"), (60, 5.8, "LL"), (120, 4.5, "LL"), (180, 8, "L"))
    for minutes, value, flags in results:
        harness.send_inputs(build_result(minutes, "calcium", value, f8=flags))
    events = [event for event in harness.get_events("alert.") if event["cause"] != "not_acknowledged"]
    assert [event["cause"] for event in events if event["page"]][1:] == ["worsened"]
    assert events[-1]["type"] == "alert.resolved"


def test_news2_scores_answers_and_clears_by_an_alternative_measurement(harness):
    answers = (hl7.build_obx("acvpu", "Voice", f2="ST"), hl7.build_obx("supplemental_oxygen", "Nasal cannula", f2="ST"))
    harness.send_inputs(hl7.build_oru(*answers))
    assert get_raised_reasons(harness) == {"GH/1": "NEWS2 at least 5: acvpu voice (+3), supplemental oxygen yes (+2)"}
    harness.send_inputs(hl7.build_results(60, gcs=15, oxygen_flow=0))
    assert harness.get_alert_transitions("news2") == ["raised", "resolved"]


def test_one_reduced_gcs_component_scores_and_one_normal_component_does_not_clear(harness):
    harness.send_inputs(hl7.build_results(0, gcs_motor=4), hl7.build_results(10, gcs_eye=4))
    assert harness.get_alert_transitions("news2") == ["raised"]
    harness.send_inputs(hl7.build_results(20, gcs_motor=6), hl7.build_results(21, gcs_verbal=5))
    assert harness.get_alert_transitions("news2") == ["raised", "resolved"]


def test_corrected_component_withdraws_the_derived_total(harness):
    harness.send_inputs(hl7.build_results(0, gcs_eye=4, gcs_verbal=5, gcs_motor=1))
    assert harness.get_latest_values()["gcs"] == 10
    harness.send_inputs(hl7.build_results(0, sent=5, status="C", gcs_motor=6))
    assert harness.get_latest_values() == {"gcs_eye": 4, "gcs_verbal": 5, "gcs_motor": 6}
    assert harness.get_alert_transitions("news2") == ["raised", "retracted"]


def test_ecg_outranks_a_simultaneous_pulse_in_a_later_message(harness):
    harness.send_inputs(
        build_result(0, "heart_rate", 80, f3="147842^^MDC"), build_result(0, "heart_rate", 30, f3="149530^^MDC")
    )
    assert (harness.get_latest_values(), harness.get_alert_history()) == ({"heart_rate": 80}, [])
