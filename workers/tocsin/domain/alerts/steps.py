"""The steps that decide one fact. Each is a pure function from a `StepState` and a `StepInput` to the next state."""

from collections.abc import Mapping

from msgspec.structs import replace

from tocsin.domain.alerts import icu_paging, lifecycle, transitions
from tocsin.domain.alerts.alert import Alert, AlertTransition, close_alert, reopen_alert, update_alert
from tocsin.domain.alerts.assessment import Assessment
from tocsin.domain.alerts.debounce import debounce_signal, get_debounced_conditions
from tocsin.domain.alerts.events import build_alert_event
from tocsin.domain.alerts.grouping import is_still_covered
from tocsin.domain.alerts.merging import reassign_alert
from tocsin.domain.alerts.step_state import StepInput, StepState, apply_transition, omit_keys, record_decision
from tocsin.domain.alerts.transitions import NOT_YET_PERSISTENT, Signal, SignalState
from tocsin.domain.patients.chart import PatientAlertState, SupportingMention
from tocsin.domain.patients.encounter import get_unit
from tocsin.domain.patients.facts import Action
from tocsin_schemas.events import Priority


def fire_timers(state: StepState, inputs: StepInput) -> StepState:
    """Fire the timers due by `timing.timer_cutoff`, earliest first, and build the events of each fire time."""
    timing, rules = inputs.timing, inputs.assessment.policy.lifecycle
    while not timing.is_late and (timer := _find_next_timer(state.open_alerts, timing.timer_cutoff)):
        due_time, alert = timer
        fire_time = max(due_time, timing.min_fire_time)
        if state.pending_events and state.pending_events[-1].time != fire_time:
            state = build_events(state, inputs)
        state = apply_transition(
            state, inputs, lifecycle.apply_timer(alert, fire_time, rules), fire_time, is_timer=True
        )
        for uncovered_alert in _find_uncovered_alerts(state.open_alerts):
            state = apply_transition(
                state, inputs, reopen_alert(uncovered_alert, "story_changed"), fire_time, is_timer=True
            )
    return build_events(state, inputs)


def publish_risk_update(state: StepState, inputs: StepInput) -> StepState:
    """Queue the risk update after the events of earlier timers, and before the alerts that it causes."""
    return replace(state, messages=(*state.messages, inputs.risk_message)) if inputs.risk_message else state


def reassign_merged_alerts(state: StepState, inputs: StepInput) -> StepState:
    """Assign `inputs.merged_alerts` to this patient, leaving one open alert for each condition."""
    for alert in sorted(inputs.merged_alerts, key=lambda alert: (alert.raised, alert.id)):
        for transition in reassign_alert(
            alert, inputs.assessment.trigger.patient, state.open_alerts.get(alert.condition)
        ):
            state = record_decision(state, inputs, alert.condition, transition)
    return state


def apply_encounter_changes(state: StepState, inputs: StepInput) -> StepState:
    """Close alerts on a discharge, a new encounter or comfort care, and update them on a transfer."""
    if inputs.assessment.has_begun:
        state = replace(state, alert_state=PatientAlertState(acuity=state.alert_state.acuity))
    elif inputs.assessment.has_changed_unit:
        # The staff of the new unit have received none of the earlier pages.
        windows = state.alert_state.suppression_windows
        windows = omit_keys(windows, *icu_paging.list_page_keys(windows))
        state = replace(state, alert_state=replace(state.alert_state, suppression_windows=windows))
    for alert in state.open_alerts.values():
        if transition := _get_encounter_transition(alert, inputs.assessment):
            state = record_decision(state, inputs, alert.condition, transition)
    return state


def apply_clinician_action(state: StepState, inputs: StepInput) -> StepState:
    """Acknowledge, snooze or resolve the open alerts that an `Action` fact lists."""
    if isinstance(action := inputs.assessment.stored.fact, Action):
        for alert in state.open_alerts.values():
            if alert.id in action.alerts:
                transition = lifecycle.apply_action(alert, action, inputs.assessment.policy.lifecycle)
                state = record_decision(state, inputs, alert.condition, transition)
    return state


def apply_signals(state: StepState, inputs: StepInput) -> StepState:
    """Debounce and suppress each signal, then raise, update or close its alert."""
    initial_alerts, alert_state = state.open_alerts, state.alert_state
    stateful_conditions = {
        *initial_alerts,
        *state.decisions,
        *alert_state.suppression_windows,
        *get_debounced_conditions(alert_state.debounce),
    }
    # Most signals have no evidence and no state to clear, so they need only their reason code.
    decisions, active_signals = dict(state.decisions), []
    for signal in inputs.signals:
        if signal.evidence or signal.condition in stateful_conditions:
            active_signals.append(signal)
        else:
            decisions.setdefault(signal.condition, signal.reason)
    state = replace(state, decisions=decisions)
    for signal in sorted(active_signals, key=lambda signal: _get_page_order(signal, initial_alerts)):
        state, signal = _debounce_signal(state, inputs, signal)
        state, signal = _suppress_signal(state, inputs, signal)
        for adapted_signal in _adapt_to_profile(state, inputs, signal):
            alert = state.open_alerts.get(signal.condition)
            for transition in transitions.apply_signal(alert, adapted_signal, inputs.assessment.trigger):
                state = record_decision(state, inputs, signal.condition, transition)
    return state


def retract_withdrawn_evidence(state: StepState, inputs: StepInput) -> StepState:
    """Remove the image and note evidence that is no longer effective, and close an alert that has none left."""
    if (sources := inputs.assessment.effective_sources) is None:
        return state
    denied_sources = inputs.assessment.denied_sources or {}
    mentions = {
        condition: mention
        for condition, mention in state.alert_state.supporting_mentions.items()
        if mention.source in sources.get(condition, ())
    }
    state = replace(state, alert_state=replace(state.alert_state, supporting_mentions=mentions))
    for alert in state.open_alerts.values():
        effective, denied = sources.get(alert.condition, set()), denied_sources.get(alert.condition, set())
        for transition in transitions.drop_withdrawn_evidence(alert, effective, denied):
            state = record_decision(state, inputs, alert.condition, transition)
    return state


def reopen_uncovered_alerts(state: StepState, inputs: StepInput) -> StepState:
    """Reopen each alert whose `covered_by` alert no longer covers it, so that it pages on its own."""
    for alert in _find_uncovered_alerts(state.open_alerts):
        state = record_decision(state, inputs, alert.condition, reopen_alert(alert, "story_changed"))
    return state


def extend_deferred_pages(state: StepState, inputs: StepInput) -> StepState:
    """After a late fact, restart the `settle_s` delay of each deferred page: more of the backlog may follow."""
    if inputs.timing.is_late:
        for alert in state.open_alerts.values():
            if alert.page_deferral:
                transition = AlertTransition("catching_up", alert)
                state = apply_transition(state, inputs, transition, inputs.assessment.trigger.time)
    return state


def build_events(state: StepState, inputs: StepInput) -> StepState:
    """Build the pending events. It runs last, so that a page's story lists every alert that the page covers."""
    if not state.pending_events:
        return state
    messages, audit_entries = list(state.messages), list(state.audit_entries)
    for alert, transition, time in state.pending_events:
        open_alerts = {**state.open_alerts, alert.condition: alert} if alert.is_open else state.open_alerts
        message, audit_entry = build_alert_event(
            alert, transition, open_alerts.values(), state.alert_state.supporting_mentions, inputs.assessment, time
        )
        messages.append(message)
        audit_entries.append(audit_entry)
    return replace(state, pending_events=(), messages=tuple(messages), audit_entries=tuple(audit_entries))


def _find_next_timer(open_alerts: Mapping[str, Alert], cutoff: float) -> tuple[float, Alert] | None:
    timers = [(alert.due, alert) for alert in open_alerts.values() if alert.due is not None and alert.due <= cutoff]
    return min(timers, key=lambda timer: (timer[0], -timer[1].rank)) if timers else None


def _find_uncovered_alerts(open_alerts: Mapping[str, Alert]) -> list[Alert]:
    """Highest rank first, so that the first one to page can cover the others."""
    if not open_alerts or not (covered_alerts := [alert for alert in open_alerts.values() if alert.covered_by]):
        return []
    alerts_by_id = {alert.id: alert for alert in open_alerts.values()}
    return sorted(
        (alert for alert in covered_alerts if not is_still_covered(alert, alerts_by_id.get(alert.covered_by or ""))),
        key=lambda alert: -alert.rank,
    )


def _get_encounter_transition(alert: Alert, assessment: Assessment) -> AlertTransition | None:
    encounter = assessment.encounter
    if assessment.has_ended:
        return close_alert(alert, "alert.resolved", encounter.status)
    if assessment.has_begun and all(evidence.time < encounter.since for evidence in alert.evidence):
        return close_alert(alert, "alert.resolved", "new_encounter")
    if assessment.is_comfort_care:
        return close_alert(alert, "alert.resolved", "comfort_care")
    if reason := assessment.exclusions.get(alert.condition):
        return close_alert(alert, "alert.resolved", reason)
    if alert.condition == "news2" and assessment.profile == "icu" and alert.priority is not Priority.LOW:
        # A priority never falls, so a low alert replaces this one.
        return close_alert(alert, "alert.resolved", "intensive_care")
    if alert.location == assessment.location:
        return None
    # The staff of the new unit have not received the page.
    has_changed_unit = alert.location and get_unit(alert.location) != get_unit(assessment.location)
    needs_page = has_changed_unit and alert.state == "open" and not alert.is_unconfirmed
    return (reopen_alert if needs_page else update_alert)(alert, "moved")


def _get_page_order(signal: Signal, open_alerts: Mapping[str, Alert]) -> tuple[int, bool, bool, bool]:
    """A story's first page covers the others, so an arrest must come before the pressure and SpO2 that it causes.

    Order: signals without evidence, higher priority, a low heart rate, open alerts, NEWS2.
    """
    is_open, evidence = signal.condition in open_alerts, signal.evidence
    level = evidence.priority.level if evidence else Priority.CRITICAL.level + 1
    is_low_heart_rate = (
        signal.condition == "critical_heart_rate" and evidence is not None and "low" in evidence.severity
    )
    return -level, not is_low_heart_rate, not is_open, is_open and signal.condition != "news2"


def _debounce_signal(state: StepState, inputs: StepInput, signal: Signal) -> tuple[StepState, Signal]:
    alert, persist_s = state.open_alerts.get(signal.condition), inputs.assessment.policy.unverified_persist_s
    signal, debounce = debounce_signal(signal, alert, state.alert_state.debounce, persist_s)
    if debounce is not state.alert_state.debounce:
        state = replace(state, alert_state=replace(state.alert_state, debounce=debounce))
    return state, signal


def _suppress_signal(state: StepState, inputs: StepInput, signal: Signal) -> tuple[StepState, Signal]:
    assessment, condition, evidence = inputs.assessment, signal.condition, signal.evidence
    window = state.alert_state.suppression_windows.get(condition)
    if window and signal.state is SignalState.ABSENT and window.priority is Priority.CRITICAL:
        # A critical condition that recurs after a recovery is a new episode, and must page.
        windows = omit_keys(state.alert_state.suppression_windows, condition)
        return replace(state, alert_state=replace(state.alert_state, suppression_windows=windows)), signal
    if evidence is None or signal.reason not in ("", NOT_YET_PERSISTENT):
        return state, signal
    if assessment.is_comfort_care:
        return state, replace(signal, reason="comfort_care")
    if reason := assessment.exclusions.get(condition):
        return state, replace(signal, reason=reason)
    if (
        window
        and condition not in state.open_alerts
        and lifecycle.is_suppressed(window, evidence, assessment.trigger.time, assessment.stored.fact.sent)
    ):
        return state, replace(signal, reason="quiet_period")
    if evidence.kind == "note" and (rule := assessment.policy.complications.get(condition)) and rule.supporting:
        mention = SupportingMention(evidence.time, evidence.source, evidence.text)
        return _add_supporting_mention(state, inputs, condition, mention), replace(signal, reason="supporting_only")
    return state, signal


def _adapt_to_profile(state: StepState, inputs: StepInput, signal: Signal) -> list[Signal]:
    if inputs.assessment.profile != "icu":
        return [signal]
    alert, windows = state.open_alerts.get(signal.condition), state.alert_state.suppression_windows
    return icu_paging.adapt_signal(signal, alert, windows, inputs.assessment)


def _add_supporting_mention(
    state: StepState, inputs: StepInput, condition: str, mention: SupportingMention
) -> StepState:
    """Also updates the story's highest-ranked alert, so that an event publishes the mention."""
    get_story_name = inputs.assessment.policy.get_story_name
    mentions = state.alert_state.supporting_mentions | {condition: mention}
    state = replace(state, alert_state=replace(state.alert_state, supporting_mentions=mentions))
    story_alerts = (
        alert for alert in state.open_alerts.values() if get_story_name(alert.condition) == get_story_name(condition)
    )
    if top_alert := max(story_alerts, key=lambda alert: alert.rank, default=None):
        return record_decision(state, inputs, top_alert.condition, update_alert(top_alert, "story_grew"))
    return state
