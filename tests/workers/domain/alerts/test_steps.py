"""Each step of the alert engine, called directly. `run_step` also asserts that the step mutates no argument."""

from copy import deepcopy
from dataclasses import replace as replace_fields

import pytest
from msgspec.structs import replace

from tocsin.domain.alerts import steps
from tocsin.domain.alerts.alert import Alert, Evidence, Page
from tocsin.domain.alerts.assessment import Assessment
from tocsin.domain.alerts.engine import AlertEngine
from tocsin.domain.alerts.step_state import StepInput, StepState
from tocsin.domain.alerts.timing import Timing, compute_live_timing, compute_replay_timing
from tocsin.domain.alerts.transitions import Signal, SignalState, Trigger
from tocsin.domain.patients.chart import Chart, PatientAlertState, SupportingMention, SuppressionWindow
from tocsin.domain.patients.encounter import Encounter
from tocsin.domain.patients.facts import Action, Results, StoredFact, Tick
from tocsin.domain.policy.model import Policy
from tocsin_schemas.events import Priority

PATIENT, LOCATION, NOW = "GH/1", "ICU^1", 1_800_000_000.0
POLICY, LIVE_POLICY = Policy(), Policy(mode="live")
RESULTS, TICK = Results((), patient=PATIENT, sent=NOW), Tick(patient=PATIENT, sent=NOW)
ON_TIME, LATE = Timing(NOW), Timing(NOW, is_late=True)


def build_evidence(priority=Priority.CRITICAL, time=NOW, kind="values", source="values"):
    basis = (("heart_rate", time),) if kind == "values" else ()
    return Evidence(source, kind, time, f"{source} at {time}", priority, 0.5, basis=basis)


def build_alert(condition="news2", raised=NOW - 60, priority=Priority.CRITICAL, **overrides):
    page, evidence = Page(raised, 1, 1, 0.5), build_evidence(priority, raised)
    alert = Alert(condition, PATIENT, PATIENT, condition, "shadow", priority, raised, (evidence,))
    return replace(alert, **{"page": page, "location": LOCATION} | overrides)


def build_signal(condition="news2", evidence=None, **fields):
    return Signal(condition, SignalState.PRESENT, "", evidence or build_evidence(), **fields)


def build_state(*alerts, **alert_state):
    return StepState({alert.condition: alert for alert in alerts}, PatientAlertState(**alert_state))


def build_assessment(fact=RESULTS, **overrides):
    stored, trigger = StoredFact(1, 1, "key", NOW, fact), Trigger("key", PATIENT, PATIENT, NOW, frozenset())
    assessment = Assessment(stored, trigger, POLICY, False, Chart(PATIENT), Encounter(), LOCATION, False, False, None)
    return replace_fields(assessment, **overrides)


def run_step(step, state, assessment=None, timing=ON_TIME, **inputs):
    step_input = StepInput(assessment or build_assessment(), timing, **inputs)
    original_state, original_chart = deepcopy(state), deepcopy(step_input.assessment.chart)
    next_state = step(state, step_input)
    assert (state, step_input.assessment.chart) == (original_state, original_chart)
    return next_state


def get_transitions(state):
    return [(event.alert.id, event.transition.event, event.transition.reason) for event in state.pending_events]


@pytest.mark.parametrize(
    ("compute_timing", "fact", "expected_offsets_s"),
    [
        (compute_replay_timing, RESULTS, [-900, -600]),
        (compute_replay_timing, TICK, [-900, -600]),
        (compute_live_timing, RESULTS, []),
        (compute_live_timing, TICK, [0]),
    ],
)
def test_fire_timers_escalates_at_the_times_that_the_timing_gives(compute_timing, fact, expected_offsets_s):
    assessment, state = build_assessment(fact), build_state(build_alert(raised=NOW - 1200, due=NOW - 900))
    state = run_step(steps.fire_timers, state, assessment, compute_timing(assessment.stored, POLICY, NOW))
    assert [message.event.time.timestamp() - NOW for message in state.messages] == expected_offsets_s
    assert state.open_alerts["news2"].escalations == len(expected_offsets_s)
    assert (state.decisions, state.pending_events) == ({}, ())


def test_fire_timers_skips_a_late_fact():
    state = build_state(build_alert(raised=NOW - 300, due=NOW))
    assert run_step(steps.fire_timers, state, timing=replace(LATE, timer_cutoff=NOW)) == state


def test_fire_timers_reopens_the_alert_that_an_expired_alert_covered():
    expired = build_alert("sepsis", NOW - 48 * 3600, Priority.MEDIUM, due=NOW)
    covered = build_alert("pneumonia", priority=Priority.MEDIUM, covered_by="sepsis")
    state = run_step(steps.fire_timers, build_state(expired, covered), timing=Timing(NOW, timer_cutoff=NOW))
    assert [(message.event.cause, message.event.page) for message in state.messages] == [
        ("no_longer_confirmed", False),
        ("story_changed", True),
    ]


@pytest.mark.parametrize(
    ("fact", "received_age_s", "policy", "expected"),
    [
        (RESULTS, 600, POLICY, False),
        (RESULTS, 601, POLICY, True),
        (replace(RESULTS, sent=NOW - 601), 0, POLICY, False),
        (replace(RESULTS, sent=NOW - 601), 0, LIVE_POLICY, True),
        (replace(RESULTS, sent=NOW - 3600, clock_offset_s=-3600), 0, LIVE_POLICY, False),
        (Action("resolve", {}, "nurse", patient=PATIENT, sent=NOW - 601), 601, LIVE_POLICY, False),
        (TICK, 601, LIVE_POLICY, False),
    ],
)
def test_a_fact_is_late_after_catch_up_after_s_and_never_in_a_replay(fact, received_age_s, policy, expected):
    stored = StoredFact(1, 1, "key", NOW - received_age_s, fact)
    assert compute_live_timing(stored, policy, NOW).is_late is expected
    assert not compute_replay_timing(stored, policy, NOW).is_late


def test_publish_risk_update_appends_the_message_if_there_is_one():
    state = replace(build_state(), messages=("timer event",))
    assert run_step(steps.publish_risk_update, state, risk_message="risk").messages == ("timer event", "risk")
    assert run_step(steps.publish_risk_update, state) == state


def test_reassign_merged_alerts_changes_the_patient_and_retains_the_subject():
    merged = build_alert(patient="GH/2", subject="GH/2")
    state = run_step(steps.reassign_merged_alerts, build_state(), merged_alerts=[merged])
    assert (state.open_alerts["news2"].patient, state.open_alerts["news2"].subject) == (PATIENT, "GH/2")
    assert get_transitions(state) == [("news2", "alert.updated", "patient_changed")]


@pytest.mark.parametrize(
    ("overrides", "retained_id", "closed_id"),
    [
        ({"raised": NOW - 90}, "merged", "news2"),
        ({}, "merged", "news2"),
        ({"raised": NOW}, "news2", "merged"),
        ({"raised": NOW, "mode": "live"}, "merged", "news2"),
    ],
)
def test_reassign_merged_alerts_retains_the_live_or_else_the_older_duplicate(overrides, retained_id, closed_id):
    merged = build_alert(id="merged", patient="GH/2", **overrides)
    state = run_step(steps.reassign_merged_alerts, build_state(build_alert()), merged_alerts=[merged])
    assert get_transitions(state) == [
        (closed_id, "alert.resolved", "merged"),
        (retained_id, "alert.updated", "patient_changed"),
    ]
    assert [alert.id for alert in state.open_alerts.values()] == [retained_id]


@pytest.mark.parametrize(
    ("overrides", "reason", "is_open", "needs_page"),
    [
        ({"has_ended": True, "encounter": Encounter(status="discharged", ended=NOW)}, "discharged", False, False),
        ({"has_begun": True, "encounter": Encounter(since=NOW)}, "new_encounter", False, False),
        ({"is_comfort_care": True}, "comfort_care", False, False),
        ({"location": "ICU^2"}, "moved", True, False),
        ({"location": "WARD^1"}, "moved", True, True),
    ],
)
def test_apply_encounter_changes_closes_or_updates_an_alert(overrides, reason, is_open, needs_page):
    state = run_step(steps.apply_encounter_changes, build_state(build_alert()), build_assessment(**overrides))
    ((alert, transition, _),) = state.pending_events
    assert (state.decisions, alert.is_open, transition.needs_page) == ({"news2": reason}, is_open, needs_page)


def test_apply_encounter_changes_resets_the_state_only_for_a_new_encounter():
    state = build_state(debounce={"news2": {Priority.LOW: NOW}}, acuity=1)
    assert run_step(steps.apply_encounter_changes, state) == state
    assert run_step(steps.apply_encounter_changes, state, build_assessment(has_begun=True)) == build_state(acuity=1)


@pytest.mark.parametrize(
    ("verb", "seen_version", "reason", "has_window"),
    [
        ("acknowledge", 1, "acknowledged", False),
        ("snooze", 1, "snoozed", False),
        ("resolve", 1, "resolved_by_clinician", True),
        ("resolve", 0, "changed_since_seen", False),
    ],
)
def test_apply_clinician_action_affects_only_the_listed_alert(verb, seen_version, reason, has_window):
    action = Action(verb, {"news2": seen_version}, "nurse", minutes=5, patient=PATIENT, sent=NOW)
    state = build_state(build_alert(), build_alert("sepsis"))
    state = run_step(steps.apply_clinician_action, state, build_assessment(action))
    assert (state.decisions, "news2" in state.alert_state.suppression_windows) == ({"news2": reason}, has_window)


def test_apply_signals_pages_the_highest_priority_of_a_story_and_covers_the_others():
    signals = [build_signal("sepsis", build_evidence(Priority.HIGH)), build_signal()]
    alerts = run_step(steps.apply_signals, build_state(), signals=signals).open_alerts
    assert (alerts["news2"].covered_by, alerts["sepsis"].covered_by) == (None, alerts["news2"].id)


def test_apply_signals_debounces_unverified_values():
    state, reasons = build_state(), []
    for offset_s in (0, 179, 180):
        state = run_step(steps.apply_signals, state, signals=[build_signal(unverified_at=NOW + offset_s)])
        reasons.append(state.decisions["news2"])
    assert reasons == ["not_yet_persistent", "not_yet_persistent", "threshold_crossed"]


def test_apply_signals_suppresses_during_comfort_care():
    state = run_step(
        steps.apply_signals, build_state(), build_assessment(is_comfort_care=True), signals=[build_signal()]
    )
    assert (state.decisions, state.open_alerts) == ({"news2": "comfort_care"}, {})


def test_apply_signals_suppresses_within_a_window_until_a_critical_condition_is_absent():
    state = build_state(suppression_windows={"news2": SuppressionWindow(NOW + 60, Priority.CRITICAL, 0.5, ())})
    assert run_step(steps.apply_signals, state, signals=[build_signal()]).decisions == {"news2": "quiet_period"}
    state = run_step(steps.apply_signals, state, signals=[Signal("news2", SignalState.ABSENT, "below_threshold")])
    assert run_step(steps.apply_signals, state, signals=[build_signal()]).decisions == {"news2": "threshold_crossed"}


def test_apply_signals_adds_a_supporting_mention_to_its_story():
    signal = build_signal("fever", build_evidence(Priority.LOW, kind="note", source="note 1"))
    state = run_step(steps.apply_signals, build_state(build_alert()), signals=[signal])
    assert state.decisions == {"news2": "story_grew", "fever": "supporting_only"}
    assert (list(state.open_alerts), list(state.alert_state.supporting_mentions)) == (["news2"], ["fever"])


def test_apply_signals_defers_the_page_of_a_late_fact_and_never_publishes_it_if_it_clears():
    state = run_step(steps.apply_signals, build_state(), timing=LATE, signals=[build_signal()])
    assert (state.decisions, state.open_alerts["news2"].due) == ({"news2": "catching_up"}, NOW + 10)
    absent = Signal("news2", SignalState.ABSENT, "below_threshold", time=NOW + 1, measured_names={"heart_rate"})
    state = run_step(steps.apply_signals, state, timing=LATE, signals=[absent])
    assert (state.decisions, state.open_alerts, state.pending_events) == (
        {"news2": "cleared_while_catching_up"},
        {},
        (),
    )


@pytest.mark.parametrize(
    ("sources", "expected_events", "expected_mentions"),
    [
        (None, [], ["fever"]),
        ({"tamponade": {"note 1", "note 2"}, "fever": {"note 1"}}, [], ["fever"]),
        ({"tamponade": {"note 2"}}, ["alert.updated"], []),
        ({}, ["alert.retracted"], []),
    ],
)
def test_retract_withdrawn_evidence_retains_only_effective_sources(sources, expected_events, expected_mentions):
    evidence = tuple(build_evidence(kind="note", source=source) for source in ("note 1", "note 2"))
    mentions = {"fever": SupportingMention(NOW, "note 1", "Febrile.")}
    state = build_state(build_alert("tamponade", evidence=evidence), build_alert(), supporting_mentions=mentions)
    state = run_step(steps.retract_withdrawn_evidence, state, build_assessment(effective_sources=sources))
    assert [event for _, event, _ in get_transitions(state)] == expected_events
    assert list(state.alert_state.supporting_mentions) == expected_mentions


def test_reopen_uncovered_alerts_pages_once_after_the_covering_alert_closes():
    covered_alerts = [
        build_alert("pneumonia", priority=Priority.MEDIUM, covered_by="news2"),
        build_alert("sepsis", priority=Priority.HIGH, covered_by="news2"),
    ]
    assert run_step(steps.reopen_uncovered_alerts, build_state(build_alert(), *covered_alerts)).decisions == {}
    state = run_step(steps.reopen_uncovered_alerts, build_state(*covered_alerts))
    assert [(alert.id, alert.covered_by) for alert in state.changed_alerts] == [
        ("sepsis", None),
        ("pneumonia", "sepsis"),
    ]


@pytest.mark.parametrize(
    ("timing", "deferred_for_s", "expected_offset_s"), [(ON_TIME, 20, 1), (LATE, 20, 10), (LATE, 295, 5)]
)
def test_extend_deferred_pages_adds_settle_s_up_to_longest_hold_s(timing, deferred_for_s, expected_offset_s):
    state = build_state(build_alert(page_deferral=(NOW - deferred_for_s, NOW + 1)))
    state = run_step(steps.extend_deferred_pages, state, timing=timing)
    assert state.open_alerts["news2"].page_deferral == (NOW - deferred_for_s, NOW + expected_offset_s)


def test_build_events_lists_later_alerts_of_the_same_fact_in_a_page():
    state = run_step(steps.apply_signals, build_state(), signals=[build_signal(), build_signal("critical_spo2")])
    state = run_step(steps.build_events, state)
    events = [message.event for message in state.messages]
    assert [event.page for event in events] == [True, False] and state.pending_events == ()
    assert events[0].story.conditions == ["news2", "critical_spo2"]
    assert [entry.detail["event"] for entry in state.audit_entries] == [event.id for event in events]


def test_the_engine_audits_each_decision_before_its_events_and_carries_state_to_the_next_fact():
    engine, assessment = AlertEngine([], None), build_assessment(signals=[build_signal()])
    for _ in range(2):
        engine.apply_assessment(assessment, ON_TIME)
    assert [(entry.kind, entry.detail.get("decisions")) for entry in engine.audit_entries] == [
        ("decision", {"news2": "threshold_crossed"}),
        ("alert", None),
        ("decision", {"news2": "already_open"}),
    ]
    assert [engine.update_acuity(assessment.chart) for _ in range(2)] == [True, False]
    assert assessment.chart.alert_state.acuity == 1
