"""An open, acknowledged, snoozed or resolved alert never suppresses a worse state."""

from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import hl7
from tests.support.hl7 import NORMAL_VITALS, build_results
from tests.support.views import get_alerts_view
from tocsin.config.settings import Settings
from tocsin.domain.alerts.severity import extend_baseline, get_levels, is_worse, relax_baseline
from tocsin.domain.patients.facts import Action
from tocsin.pipeline.risk.commands import set_directive, submit_action

NO_MODELS = {"risks": {name: {"enabled": False} for name in Settings().policy.risks}}
NEWS2_7 = NORMAL_VITALS | {"heart_rate": 135, "respiratory_rate": 22, "spo2": 93}
NEWS2_13 = NEWS2_7 | {"respiratory_rate": 28, "spo2": 89, "systolic_bp": 85, "temperature": 38.5}


@pytest.fixture
def harness(create_harness):
    return create_harness(**NO_MODELS)


def get_pages(harness, condition=None):
    """The minute and cause of each page, without escalations."""
    return [
        ((datetime.fromisoformat(event["time"]) - hl7.START).total_seconds() / 60, event["cause"])
        for event in harness.get_events("alert")
        if event["page"] and event["type"] != "alert.escalated" and condition in (None, event["condition"])
    ]


@pytest.mark.parametrize("verb", ["acknowledge", "snooze", "resolve", None])
@pytest.mark.parametrize(
    ("condition", "first", "worse"),
    [
        ("news2", NEWS2_7, NEWS2_13),
        ("news2", NEWS2_7, NORMAL_VITALS | {"heart_rate": 120, "respiratory_rate": 22, "systolic_bp": 85}),
        ("critical_potassium", {"potassium": 6.5}, {"potassium": 7.0}),
        ("critical_potassium", {"potassium": 6.5}, {"potassium": 2.4}),
        ("critical_glucose", {"glucose": 520}, {"glucose": 22}),
        ("critical_heart_rate", {"heart_rate": 165}, {"heart_rate": 0}),
        ("critical_mean_bp", {"mean_bp": 54}, {"mean_bp": 40}),
    ],
)
def test_worsening_pages_as_unacknowledged_and_escalates_again(harness, verb, condition, first, worse):
    harness.send_inputs(build_results(0, **first))
    if verb:
        harness.submit_action(verb, 1, condition, minutes=30)
    harness.send_inputs(build_results(12, **worse)).advance_to(18)
    page, escalation = [event for event in harness.get_events("alert") if event["condition"] == condition][-2:]
    assert (page["page"], page["state"], page["route"], page["time"][11:16]) == (True, "open", "bedside", "08:12")
    assert (escalation["type"], escalation["route"]) == ("alert.escalated", "charge_nurse")


@pytest.mark.parametrize(
    "later_values", [[{"potassium": 6.7}, {"potassium": 6.9}, {"potassium": 6.5}], [NEWS2_7 | {"temperature": 38.5}]]
)
def test_a_change_of_less_than_a_step_does_not_page(harness, later_values):
    harness.send_inputs(build_results(0, potassium=6.5, **NEWS2_7)).submit_action("acknowledge", 1)
    harness.send_inputs(*(build_results(10 + index, **measurements) for index, measurements in enumerate(later_values)))
    assert [minute for minute, _ in get_pages(harness)] == [0, 0]


def test_a_slow_rise_and_a_rebound_page(harness):
    series = [6.5, 6.8, 7.1, 7.4, 6.6, 7.2]
    harness.send_inputs(*(build_results(60 * hour, potassium=value) for hour, value in enumerate(series)))
    assert get_pages(harness) == [(0, "threshold_crossed"), (120, "worsened"), (300, "worsened")]


def test_a_fluctuating_score_pages_once_and_a_relapse_hours_later_pages_again(harness):
    series = {0: NEWS2_13, 5: NEWS2_7, 10: NEWS2_13, 15: NEWS2_7, 300: NEWS2_7, 310: NEWS2_13}
    harness.send_inputs(*(build_results(minute, **measurements) for minute, measurements in series.items()))
    assert get_pages(harness) == [(0, "threshold_crossed"), (310, "worsened")]


def test_a_higher_kdigo_stage_and_faster_bleeding_page(harness):
    harness.send_inputs(
        *(build_results(600 * index, creatinine=value) for index, value in enumerate([1, 2.1, 2.2, 3.2]))
    )
    harness.send_inputs(
        hl7.build_adt("A08", 1900) + b"\rPR1|1||CABG",
        *(build_results(2000 + 60 * hour, chest_tube_output=ml) for hour, ml in enumerate([450, 500, 900])),
    )
    assert get_pages(harness, "kdigo_kidney_injury") == [(600, "threshold_crossed"), (1800, "worsened")]
    assert get_pages(harness, "postoperative_bleeding") == [(2000, "threshold_crossed"), (2120, "worsened")]


def test_a_resolved_crisis_that_returns_after_a_recovery_pages(harness):
    harness.send_inputs(build_results(0, **NEWS2_7)).submit_action("resolve", 1).send_inputs(
        build_results(2, **NEWS2_7)
    )
    harness.send_inputs(build_results(5, **NORMAL_VITALS), build_results(10, **NEWS2_7))
    assert [minute for minute, _ in get_pages(harness)] == [0, 10]


@pytest.mark.parametrize(("survivor", "retired"), ["ab", "ba"])
@pytest.mark.parametrize("is_worse_first", [False, True])
def test_an_unacknowledged_value_merged_into_an_acknowledged_alert_pages(harness, survivor, retired, is_worse_first):
    harness.send_inputs(build_results(1, "a", potassium=6.5)).submit_action("acknowledge", 2)
    harness.send_inputs(
        build_results(0 if is_worse_first else 3, "b", sent=3, potassium=8.4), hl7.build_merge(retired, survivor, 4)
    )
    (alert,) = harness.patients[f"GH/{survivor}"]["alerts"]
    assert alert["state"] == "open" and get_pages(harness)[2:] == [(4, "patient_changed")]
    assert "8.4" in harness.get_events("alert")[-1]["reasons"][0]


def test_a_critical_value_is_not_covered_by_an_earlier_page_of_its_story(harness):
    harness.send_inputs(build_results(0, **NEWS2_7)).submit_action("acknowledge", 1).send_inputs(
        build_results(5, lactate=5), build_results(6, lactate=9)
    )
    assert get_pages(harness, "critical_lactate") == [(5, "threshold_crossed"), (6, "worsened")]


def test_simultaneous_critical_values_give_one_page_that_lists_them_all(harness):
    harness.send_inputs(build_results(0, **NORMAL_VITALS | {"systolic_bp": 55, "mean_bp": 38, "spo2": 80}))
    (page,) = (event for event in harness.get_events("alert") if event["page"])
    assert {"critical_mean_bp", "critical_systolic_bp", "critical_spo2", "news2"} == set(page["story"]["conditions"])


def test_an_arrest_during_shock_pages_with_the_heart_rate_as_its_reason(harness):
    harness.send_inputs(build_results(0, mean_bp=38, spo2=80), build_results(2, heart_rate=0, mean_bp=18, spo2=50))
    assert get_pages(harness)[1:] == get_pages(harness, "critical_heart_rate") == [(2, "threshold_crossed")]


def test_acknowledged_by_is_the_clinician_of_the_current_acknowledgement(harness):
    def submit_action_as(name, verb, minute):
        event = harness.advance_to(minute).get_events("alert")[-1]
        sent = hl7.get_time(minute).timestamp()
        submit_action(
            harness.context,
            Action(verb, {event["alert_id"]: event["version"]}, name, minutes=9, patient="GH/1", sent=sent),
        )
        return get_acknowledger(minute)

    def get_acknowledger(minute):
        (story,) = get_alerts_view(harness.advance_to(minute).context, None)["stories"]
        return story["story"]["alerts"][0]["acknowledged_by"]

    harness.send_inputs(build_results(0, potassium=6.5))
    assert [submit_action_as("first", "snooze", 1), submit_action_as("second", "acknowledge", 2)] == [None, "second"]
    harness.send_inputs(build_results(3, potassium=8))
    assert [get_acknowledger(3), submit_action_as("third", "acknowledge", 4)] == [None, "third"]


def test_the_baseline_follows_an_improvement_only_after_the_retention_time():
    baseline = extend_baseline({}, {"total": 4, "spo2": 0}, time=0)
    assert not is_worse({"total": 4.9}, get_levels(baseline)) and is_worse({"heart_rate": 0}, get_levels(baseline))
    assert relax_baseline(baseline, {"total": 2}, time=59, retention_s=60) == baseline
    assert relax_baseline(baseline, {"total": 2}, time=60, retention_s=60) == {"total": (2, 60)}


# For each measurement: a normal value, then crisis values.
LEVELS = {
    "heart_rate": [80, 0, 30, 170, 210],
    "mean_bp": [80, 52, 30],
    "spo2": [97, 83, 60],
    "potassium": [4, 6.6, 8.4, 2.1],
    "glucose": [100, 22, 520],
}
PATIENTS = st.sampled_from("ab")
VALUES = st.sampled_from([(name, value) for name, levels in LEVELS.items() for value in (levels[0], *levels)])
STEPS = st.one_of(
    *[st.tuples(st.just("value"), PATIENTS, VALUES)] * 4,
    st.tuples(st.just("action"), PATIENTS, st.sampled_from(["acknowledge", "snooze", "resolve"])),
    st.tuples(st.just("action"), PATIENTS, st.just("acknowledge")),
    st.tuples(st.just("admin"), PATIENTS, st.sampled_from(["merge"] * 4 + ["death", "discharge", "comfort_care"])),
)


@settings(max_examples=20)
@given(st.lists(st.tuples(st.sampled_from([1, 3, 20]), STEPS), min_size=8, max_size=16))
def test_the_first_crisis_value_of_an_episode_pages(create_harness, steps):
    """An episode starts when a value passes a limit that the patient's previous value had not passed."""
    harness, minute = create_harness(**NO_MODELS), 0
    survivors, exempt, directions = {"a": "a", "b": "b"}, set(), {"a": {}, "b": {}}
    for gap_minutes, (kind, identifier, argument) in steps:
        minute += gap_minutes
        patient, event_count = survivors[identifier], len(harness.advance_to(minute).events)
        if kind == "value":
            name, value = argument
            direction = (value > LEVELS[name][0]) - (value < LEVELS[name][0])
            is_new_episode = direction != 0 and directions[patient].get(name, (0, 0))[1] != direction
            directions[patient][name] = minute, direction
            events = harness.send_inputs(build_results(minute, identifier, **{name: value})).events[event_count:]
            if is_new_episode and patient not in exempt:
                pages = [event for event in events if event.get("page") and event["priority"] == "critical"]
                assert any(f"critical_{name}" in page["story"]["conditions"] for page in pages)
        elif kind == "action":
            latest = {event["alert_id"]: event for event in harness.get_events("alert")}.values()
            displayed_versions = {
                event["alert_id"]: event["version"] for event in latest if event["patient"] == f"GH/{patient}"
            }
            sent = hl7.get_time(minute).timestamp()
            submit_action(
                harness.context,
                Action(argument, displayed_versions, "nurse", minutes=30, patient=f"GH/{patient}", sent=sent),
            )
        elif argument == "merge":
            if (other := survivors["b" if patient == "a" else "a"]) != patient:
                harness.send_inputs(hl7.build_merge(other, patient, minute))
                survivors = dict.fromkeys("ab", patient)
                exempt |= {patient} if other in exempt else set()
                entries = sorted([*directions["a"].items(), *directions["b"].items()], key=lambda entry: entry[1])
                directions[patient] = dict(entries)
        elif argument == "comfort_care":
            exempt.add(patient)
            set_directive(harness.context, f"GH/{patient}", "comfort_care", 1, "doctor")
        else:
            exempt.add(patient)
            harness.send_inputs(hl7.build_adt("A03", minute, patient, f30="Y" if argument == "death" else ""))
