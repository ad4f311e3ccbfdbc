import pytest

from tests.support import hl7
from tests.support.hl7 import build_adt, build_merge, build_results


def get_encounter(harness, patient="GH/1"):
    return harness.patients[patient]["encounter"]


def test_movements_and_their_cancellations(harness):
    actual = []
    for minute, (trigger, location) in enumerate(
        [("A01", "W^2"), ("A02", "ICU^1"), ("A12", ""), ("A03", ""), ("A13", ""), ("A11", ""), ("A08", "")]
    ):
        harness.send_inputs(build_adt(trigger, minute, location=location))
        actual.append((get_encounter(harness)["status"], get_encounter(harness)["location"]))
    statuses = ["active"] * 3 + ["discharged", "active", "cancelled", "cancelled"]
    assert actual == list(zip(statuses, ["W^2", "ICU^1", *["W^2"] * 5], strict=True))


def test_movements_apply_in_the_order_they_were_sent(harness):
    harness.send_inputs(build_adt("A02", 20, location="ICU^9"), build_adt("A01", 0), batch_size=1)
    assert get_encounter(harness)["location"] == "ICU^9"


def test_an_empty_field_retains_the_value_and_a_null_clears_it(harness):
    harness.send_inputs(build_adt("A01", 0, f13="555"), build_adt("A08", 1, location="", born="", f13='""'))
    view = harness.patients["GH/1"]
    assert (view["born"], view["phone"], view["encounter"]["location"]) == ("1955-02-03", None, "ICU^4^B")


def test_discharge_closes_alerts_and_later_vital_signs_raise_none(harness):
    harness.send_inputs(
        build_adt("A01", 0), build_results(5, heart_rate=150), build_adt("A03", 10), build_results(12, heart_rate=0)
    )
    assert harness.get_alert_transitions("news2") == ["raised", "resolved"]
    assert harness.get_events("alert.resolved")[0]["cause"] == "discharged"


def test_a_cancelled_discharge_raises_the_conditions_that_are_still_present(harness):
    harness.send_inputs(
        build_adt("A01", 0), build_results(5, heart_rate=150), build_adt("A03", 10), build_adt("A13", 11), batch_size=1
    )
    assert harness.get_alert_transitions("news2") == ["raised", "resolved", "raised"]


def test_a_critical_result_that_arrives_after_discharge_alerts(harness):
    harness.send_inputs(build_adt("A01", 0), build_adt("A03", 60), build_results(30, sent=90, potassium=7))
    assert harness.get_alert_transitions("critical_potassium") == ["raised"]


def test_nothing_alerts_after_a_death(harness):
    harness.send_inputs(
        build_results(5, heart_rate=150),
        build_adt("A08", 10, f30="Y"),
        build_results(12, heart_rate=0, potassium=9),
        build_results(900, heart_rate=0),
    )
    assert [step for step, *_ in harness.get_alert_history()] == ["raised", "resolved"]


def test_the_end_of_another_visit_does_not_end_the_stay(harness):
    harness.send_inputs(
        build_adt("A01", 0),
        build_results(5, heart_rate=150),
        build_adt("A04", 6, visit="V2", location="CLINIC"),
        build_adt("A03", 9, visit="V2"),
    )
    assert (
        get_encounter(harness)["status"],
        get_encounter(harness)["location"],
        harness.get_alert_transitions("news2"),
    ) == ("active", "ICU^4^B", ["raised"])


@pytest.mark.parametrize("has_admission_message", [True, False])
def test_a_readmission_resets_the_state_with_or_without_an_admission_message(harness, has_admission_message):
    harness.send_inputs(build_adt("A01", 0), build_results(5, lactate=9, **hl7.SEPTIC_VITALS), build_adt("A03", 60))
    harness.send_inputs(
        *[build_adt("A01", 600, visit="V2")] * has_admission_message,
        build_results(610, **hl7.NORMAL_VITALS),
        build_results(610, "2", **hl7.NORMAL_VITALS),
    )
    assert harness.get_latest_values() == hl7.NORMAL_VITALS and get_encounter(harness)["status"] == "active"
    assert harness.get_sepsis_risk() == pytest.approx(harness.get_sepsis_risk("GH/2"), abs=1e-5)


def test_a_new_admission_clears_the_previous_risk(harness):
    harness.send_inputs(
        build_adt("A01", 0),
        build_results(5, **hl7.SEPTIC_VITALS),
        build_adt("A03", 60),
        build_adt("A01", 600, visit="V2"),
    )
    assert (harness.get_latest_values(), harness.get_sepsis_risk(), harness.get_events("risk")[-1]["status"]) == (
        {},
        None,
        "too_little_data",
    )


def test_results_from_before_the_admission_belong_to_it(harness):
    harness.send_inputs(build_results(0, potassium=7), build_adt("A01", 180), batch_size=1)
    assert (harness.get_latest_values(), harness.get_alert_transitions("critical_potassium")) == (
        {"potassium": 7},
        ["raised"],
    )


@pytest.mark.parametrize("batch_size", [1, 10])
@pytest.mark.parametrize("trigger", ["A40", "A47", "A34"])
def test_a_merge_moves_values_and_alerts_and_raises_nothing_twice(harness, batch_size, trigger):
    harness.send_inputs(
        build_results(0, "tmp", heart_rate=135),
        build_merge("tmp", "real", 5, trigger),
        build_results(9, "tmp", temperature=37),
        batch_size=batch_size,
    )
    assert list(harness.patients) == ["GH/real"] and harness.get_latest_values("GH/real") == {
        "heart_rate": 135,
        "temperature": 37,
    }
    assert harness.get_alert_history() == [("raised", "GH/tmp", "news2"), ("updated", "GH/real", "news2")]


def test_a_merge_combines_two_open_alerts_of_one_condition(harness):
    harness.send_inputs(
        build_results(0, "a", potassium=7), build_results(1, "b", potassium=7.2), build_merge("a", "b", 5)
    )
    (retained_alert,) = harness.patients["GH/b"]["alerts"]
    assert retained_alert["alert_id"] == harness.get_events("alert.raised")[0]["alert_id"]
    assert [event["cause"] for event in harness.get_events("alert.resolved")] == ["merged"]


def test_chains_self_merges_and_reversals_end_in_one_patient(harness):
    harness.send_inputs(
        build_results(0, "a", heart_rate=70),
        build_merge("a", "a", 1),
        build_merge("b", "c", 3),
        build_merge("a", "b", 2),
        batch_size=1,
    )
    assert {key: view["aliases"] for key, view in harness.patients.items()} == {"GH/c": ["GH/a", "GH/b"]}
    harness.send_inputs(build_merge("c", "a", 4))
    assert list(harness.patients) == ["GH/a"] and harness.get_latest_values("GH/a") == {"heart_rate": 70}


@pytest.mark.parametrize("batch_size", [1, 10])
def test_an_unlink_restores_the_values_and_alerts_of_each_patient(harness, batch_size):
    unlink = hl7.build_message(hl7.build_msh("ADT^A37", 9), hl7.build_pid("b"), hl7.build_pid("a"))
    harness.send_inputs(
        build_results(0, "a", potassium=7),
        build_results(0, "b", heart_rate=70),
        build_merge("a", "b", 5),
        unlink,
        batch_size=batch_size,
    )
    assert (harness.get_latest_values("GH/a"), harness.get_latest_values("GH/b")) == (
        {"potassium": 7},
        {"heart_rate": 70},
    )
    assert [len(view["alerts"]) for view in harness.patients.values()] == [1, 0]
    assert len({event["id"] for event in harness.events}) == len(harness.events)


def test_one_message_may_merge_two_pairs(harness):
    harness.send_inputs(
        hl7.build_message(
            hl7.build_msh("ADT^A40"), hl7.build_pid("b"), "MRG|a^^^GH^MR", hl7.build_pid("y"), "MRG|x^^^GH^MR"
        )
    )
    assert {key: view["aliases"] for key, view in harness.patients.items()} == {"GH/b": ["GH/a"], "GH/y": ["GH/x"]}


def test_an_order_is_changed_and_cancelled_in_place(harness):
    actual = []
    for minute, (control, priority, study_uid) in enumerate([("NW", "R", "1.2"), ("XO", "S", ""), ("CA", "", "")]):
        harness.send_inputs(hl7.build_order(study_uid=study_uid, minutes=minute, control=control, priority=priority))
        (order,) = harness.patients["GH/1"]["orders"]
        actual.append((order["study_uid"], order["priority"], order["cancelled"]))
    assert actual == [("1.2", "routine", False), ("1.2", "stat", False), ("1.2", "stat", True)]
