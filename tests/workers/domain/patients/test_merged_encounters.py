"""The primary encounter after a merge, and the state that a readmission retains."""

import pytest

from tests.support import hl7
from tests.support.hl7 import build_adt, build_results

BED = "ICU^4^B"


def merge_with_visit(retired, survivor, minutes, location="", visit=""):
    return (
        hl7.build_merge(retired, survivor, minutes)
        + b"\r"
        + hl7.build_segment("PV1", f2="I", f3=location, f19=visit).encode()
    )


def get_stay(harness):
    (view,) = harness.patients.values()
    encounter = view["encounter"]
    return (
        encounter["status"],
        encounter["number"],
        encounter["location"],
        [alert["condition"] for alert in view["alerts"]],
    )


def build_duplicate(patient, admitted, ending):
    messages = [build_adt("A01", admitted, patient, "ED^1", "DUP")]
    return messages + ([build_adt(ending, 2100, patient, "ED^1", "DUP")] if ending else [])


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize("ending", [None, "A11", "A03"])
@pytest.mark.parametrize("admitted", [-60, 2000])
@pytest.mark.parametrize(("primary", "duplicate", "pv1"), [("s", "r", ()), ("r", "s", (BED, "V1"))])
def test_the_primary_encounter_survives_a_merge_and_ends_with_its_discharge(
    harness, primary, duplicate, pv1, admitted, ending, batch_size
):
    harness.send_inputs(
        build_adt("A01", 0, primary),
        build_results(30, primary, potassium=7),
        *build_duplicate(duplicate, admitted, ending),
        batch_size=batch_size,
    )
    harness.send_inputs(merge_with_visit("r", "s", 2200, *pv1), batch_size=batch_size)
    assert get_stay(harness) == ("active", "V1", BED, ["critical_potassium"])
    assert harness.get_latest_values("GH/s") == {"potassium": 7}
    harness.send_inputs(build_adt("A03", 2300, "s"))
    assert get_stay(harness) == ("discharged", "V1", BED, [])
    assert [event["cause"] for event in harness.get_events("alert") if not event["story"]] == ["discharged"]


@pytest.mark.parametrize("ending", ["A11", "A03"])
def test_an_open_visit_takes_precedence_over_an_ended_one_regardless_of_pv1(harness, ending):
    harness.send_inputs(
        build_adt("A01", 0, "s"), *build_duplicate("r", 2000, ending), merge_with_visit("r", "s", 2200, "ED^1", "DUP")
    )
    assert get_stay(harness) == ("active", "V1", BED, [])


@pytest.mark.parametrize("ending", ["A11", "A03"])
@pytest.mark.parametrize(("patient", "visit"), [("s", "DUP"), ("r", "DUP"), ("r", "")])
def test_closing_the_duplicate_visit_after_the_merge_does_not_end_the_stay(harness, ending, patient, visit):
    harness.send_inputs(build_adt("A01", 0, "s"), *build_duplicate("r", 60, None), hl7.build_merge("r", "s", 70))
    assert get_stay(harness.send_inputs(build_adt(ending, 80, patient, "ED^1", visit))) == ("active", "V1", BED, [])


@pytest.mark.parametrize("correction", [build_adt("A11", 80, "s", "ED^1", "DUP"), build_adt("A02", 80, "s", BED, "V1")])
def test_a_later_message_selects_the_primary_of_two_open_visits(harness, correction):
    harness.send_inputs(
        build_adt("A01", 0, "r"), *build_duplicate("s", 60, None), hl7.build_merge("r", "s", 70), correction
    )
    assert get_stay(harness) == ("active", "V1", BED, [])


def test_a_discharged_stay_is_not_reopened_by_a_duplicate_that_was_left_open(harness):
    harness.send_inputs(build_adt("A01", 0, "s"), *build_duplicate("r", 60, None), build_adt("A03", 90, "s"))
    assert get_stay(harness.send_inputs(merge_with_visit("r", "s", 99, BED, "V1"))) == ("discharged", "V1", BED, [])


def test_the_encounter_is_independent_of_the_order_of_arrival(create_harness):
    messages = [
        build_adt("A01", 0, "s"),
        *build_duplicate("r", 2000, "A11"),
        hl7.build_merge("r", "s", 2200),
        build_adt("A02", 2300, "s", "ICU^9"),
    ]
    for order in (messages, messages[::-1], messages[2:] + messages[:2]):
        assert get_stay(create_harness().send_inputs(*order, batch_size=1)) == ("active", "V1", "ICU^9", [])


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize(("days", "expected"), [(3, ["raised"]), (8, [])])
def test_kdigo_keeps_its_baseline_across_a_readmission(harness, batch_size, days, expected):
    readmission = [build_adt("A01", days * 1440 - 30, visit="V2"), build_results(days * 1440, creatinine=4.5)]
    harness.send_inputs(
        build_adt("A01", -60),
        build_results(0, creatinine=0.9),
        build_adt("A03", 60),
        *readmission,
        batch_size=batch_size,
    )
    assert harness.get_alert_transitions("kdigo_kidney_injury") == expected


def test_a_readmission_does_not_raise_the_last_stays_kidney_injury_again(harness):
    harness.send_inputs(
        build_adt("A01", -60), build_results(0, creatinine=0.9), build_results(600, creatinine=3), build_adt("A03", 700)
    )
    harness.send_inputs(build_adt("A01", 3000, visit="V2"), build_results(3010, weight=80))
    assert harness.get_alert_transitions("kdigo_kidney_injury") == ["raised", "resolved"]


def test_a_withdrawn_result_of_the_previous_stay_is_excluded_from_the_baseline(harness):
    harness.send_inputs(
        build_adt("A01", -60),
        build_results(0, creatinine=0.9),
        build_adt("A03", 60),
        build_adt("A01", 4000, visit="V2"),
    )
    harness.send_inputs(build_results(0, sent=4001, status="W", creatinine=0.9)).send_inputs(
        build_results(4010, creatinine=4.5)
    )
    assert harness.get_alert_transitions("kdigo_kidney_injury") == []
