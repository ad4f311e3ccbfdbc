"""The input and the state of the engine's steps, and the pure functions that apply a transition to that state."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tocsin.domain.alerts import icu_paging, lifecycle
from tocsin.domain.alerts.alert import Alert, AlertTransition
from tocsin.domain.alerts.assessment import Assessment
from tocsin.domain.alerts.paging import apply_page, defer_page
from tocsin.domain.alerts.routing import reroute_update
from tocsin.domain.alerts.timing import Timing
from tocsin.domain.alerts.transitions import Signal
from tocsin.domain.patients.chart import PatientAlertState
from tocsin.domain.records import AuditEntry, OutboxMessage


class StepInput(Struct, frozen=True):
    assessment: Assessment
    timing: Timing
    signals: Sequence[Signal] = ()
    """From the rules, the documents and the risk model."""
    risk_message: OutboxMessage | None = None
    merged_alerts: Sequence[Alert] = ()
    """Open alerts of other patients, whose subject a merge or an unlink has made an identifier of this one."""


class PendingEvent(NamedTuple):
    alert: Alert
    transition: AlertTransition
    time: float


class StepState(Struct, frozen=True):
    """One patient's alerts, and the output so far for one fact. A step returns a new state and mutates nothing."""

    open_alerts: Mapping[str, Alert]
    """By condition."""
    alert_state: PatientAlertState
    changed_alerts: tuple[Alert, ...] = ()
    """Every version produced, in order."""
    decisions: Mapping[str, str] = {}
    """The reason code that is audited for each condition."""
    pending_events: tuple[PendingEvent, ...] = ()
    """Published transitions whose events `build_events` has yet to build."""
    messages: tuple[OutboxMessage, ...] = ()
    audit_entries: tuple[AuditEntry, ...] = ()


def omit_keys[Value](mapping: Mapping[str, Value], *omitted_keys: str) -> dict[str, Value]:
    return {key: value for key, value in mapping.items() if key not in omitted_keys}


def record_decision(state: StepState, inputs: StepInput, condition: str, transition: AlertTransition) -> StepState:
    """Apply `transition` at the time of the fact, and record its reason for the audit trail."""
    reason = state.decisions.get(condition)
    if transition.event or reason in (None, "already_open"):
        reason = transition.reason
    if transition.alert:
        state = apply_transition(state, inputs, transition, inputs.assessment.trigger.time)
        if (alert := state.changed_alerts[-1]).page_deferral and not alert.is_published:
            reason = "catching_up" if alert.is_open else "cleared_while_catching_up"
    return replace(state, decisions={**state.decisions, condition: reason})


def apply_transition(
    state: StepState, inputs: StepInput, transition: AlertTransition, time: float, *, is_timer: bool = False
) -> StepState:
    """Store `transition.alert` with its page, location and next timer, and queue its event if it is published."""
    assessment, rules = inputs.assessment, inputs.assessment.policy.lifecycle
    assert transition.alert
    # A timer fires before the fact is applied, so a transfer in that fact has yet to move the alert.
    if not is_timer and transition.alert.location != assessment.location:
        transition = transition._replace(alert=replace(transition.alert, location=assessment.location))
    if transition.event == "alert.updated" and not transition.needs_page:
        transition = reroute_update(transition, assessment.policy)
    alert = _apply_paging(state, inputs, transition, time)
    ended = None if alert.is_open else (time, transition.reason)
    alert = replace(alert, ended=ended, due=lifecycle.compute_due_time(alert, rules))
    state = replace(state, changed_alerts=(*state.changed_alerts, alert))
    if transition.event and alert.is_published:
        state = _update_page_window(state, inputs, alert, transition, time)
        state = replace(state, pending_events=(*state.pending_events, PendingEvent(alert, transition, time)))
    if alert.is_open:
        return replace(state, open_alerts={**state.open_alerts, alert.condition: alert})
    if (open_alert := state.open_alerts.get(alert.condition)) is None or open_alert.id != alert.id:
        return state  # The duplicate that a merge closes may never have been among this patient's alerts.
    alert_state = state.alert_state
    if window := lifecycle.create_suppression_window(
        alert, transition.reason, time, assessment.stored.fact.sent, rules
    ):
        if previous_window := alert_state.suppression_windows.get(alert.condition):
            window = replace(window, documents=window.documents + previous_window.documents)
        windows = alert_state.suppression_windows | {alert.condition: window}
        alert_state = replace(alert_state, suppression_windows=windows)
    return replace(state, open_alerts=omit_keys(state.open_alerts, alert.condition), alert_state=alert_state)


def _update_page_window(
    state: StepState, inputs: StepInput, alert: Alert, transition: AlertTransition, time: float
) -> StepState:
    """Record a page that an ICU received. A retraction erases it, since what was paged did not happen."""
    windows = state.alert_state.suppression_windows
    is_paged = alert.page is not None and alert.page.version == alert.version and transition.event != "alert.escalated"
    if transition.event == "alert.retracted":
        windows = omit_keys(windows, *icu_paging.list_alert_page_keys(alert, windows))
    elif is_paged and alert.baseline and inputs.assessment.profile == "icu":
        windows = windows | icu_paging.create_page_window(alert, windows, time, inputs.assessment)
    else:
        return state
    return replace(state, alert_state=replace(state.alert_state, suppression_windows=windows))


def _apply_paging(state: StepState, inputs: StepInput, transition: AlertTransition, time: float) -> Alert:
    alert, policy = transition.alert, inputs.assessment.policy
    assert alert
    if not (transition.needs_page or alert.page_deferral):
        return alert
    if inputs.timing.is_late:
        return defer_page(alert, transition, inputs.timing.now, policy.lifecycle)
    if inputs.assessment.profile == "icu" and not alert.page_deferral:
        windows = state.alert_state.suppression_windows
        if unpaged_alert := icu_paging.withhold_page(alert, windows, inputs.assessment):
            return unpaged_alert
    paged_ids = {event.alert.id for event in state.pending_events if event.transition.needs_page}
    return apply_page(alert, transition, state.open_alerts.values(), paged_ids, time, policy)
