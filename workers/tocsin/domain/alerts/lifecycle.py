"""Pure transitions for clinician actions and timers, and the suppression window after an alert closes."""

from msgspec.structs import replace

from tocsin.common.clock import HOUR_S
from tocsin.domain.alerts.alert import (
    Alert,
    AlertTransition,
    Evidence,
    close_alert,
    raise_or_reopen_alert,
    reopen_alert,
    update_alert,
)
from tocsin.domain.alerts.routing import get_paged_routes
from tocsin.domain.alerts.severity import get_levels, is_worse
from tocsin.domain.patients.chart import SuppressionWindow
from tocsin.domain.patients.facts import Action
from tocsin.domain.policy.rules import Lifecycle
from tocsin_schemas.events import Priority

WORSENING_STRENGTH_RATIO = 2
"""An image or note whose evidence is this many times as strong as at the last page is a worsening."""
_SUPPRESSING_REASONS = ("resolved_by_clinician", "no_longer_confirmed")


def has_changed_since(alert: Alert, seen_version: int) -> bool:
    """Whether the alert has needed a page, or gained evidence that would need one, since `seen_version`."""
    if alert.page_deferral:
        return seen_version < alert.version
    return alert.page is not None and seen_version < alert.page.min_seen_version


def apply_action(alert: Alert, action: Action, rules: Lifecycle) -> AlertTransition:
    """Refuses an action on a version older than the last page, and a resolve while a critical value is pending."""
    would_discard_pending = action.verb == "resolve" and alert.pending is not None
    if would_discard_pending or has_changed_since(alert, action.alerts[alert.id]):
        return AlertTransition("changed_since_seen")
    responded_alert = replace(
        alert, first_response=alert.first_response_time or action.sent, covered_by=None, snoozed_until=None
    )
    if action.verb == "resolve":
        return close_alert(responded_alert, "alert.resolved", "resolved_by_clinician")
    if action.verb == "snooze":
        max_minutes = (
            rules.longest_critical_snooze_minutes
            if alert.priority is Priority.CRITICAL
            else rules.longest_snooze_minutes
        )
        until = action.sent + min(action.minutes, max_minutes) * 60
        return update_alert(replace(responded_alert, state="snoozed", snoozed_until=until), "snoozed", "alert.snoozed")
    if alert.state == "acknowledged":
        return AlertTransition("already_acknowledged")
    return update_alert(
        replace(responded_alert, state="acknowledged", acknowledged=(action.sent, action.by)),
        "acknowledged",
        "alert.acknowledged",
    )


def _get_escalation_time(alert: Alert, rules: Lifecycle) -> float | None:
    minutes = rules.escalate_after_minutes.get(alert.priority)
    if not (minutes and alert.page and alert.state == "open" and alert.covered_by is None):
        return None
    return alert.page.time + minutes * 60 if alert.escalations + 1 < len(get_paged_routes(alert, rules)) else None


def _get_expiry_time(alert: Alert, rules: Lifecycle) -> float | None:
    is_unacknowledged_critical = alert.priority is Priority.CRITICAL and alert.state != "acknowledged"
    return (
        None if is_unacknowledged_critical else max(alert.confirmed, alert.raised) + rules.expire_after_hours * HOUR_S
    )


def compute_due_time(alert: Alert, rules: Lifecycle) -> float | None:
    if not alert.is_open:
        return None
    if alert.page_deferral:
        return alert.page_deferral[1]
    if alert.pending and alert.is_unconfirmed:
        return alert.pending[0]
    times = (
        alert.pending[0] if alert.pending else None,
        alert.snoozed_until,
        _get_escalation_time(alert, rules),
        _get_expiry_time(alert, rules),
    )
    return min([time for time in times if time is not None], default=None)


def apply_timer(alert: Alert, time: float, rules: Lifecycle) -> AlertTransition:
    if alert.page_deferral:
        released = replace(alert, page_deferral=None, is_published=True)
        if alert.is_published:
            return update_alert(released, "still_true_after_catching_up")._replace(needs_page=True)
        return AlertTransition(
            "still_true_after_catching_up", replace(released, version=1), "alert.raised", needs_page=True
        )
    if alert.pending and alert.pending[0] <= time:
        return raise_or_reopen_alert(alert, alert.pending[1], time)
    if (expiry := _get_expiry_time(alert, rules)) is not None and expiry <= time:
        return close_alert(alert, "alert.expired", "no_longer_confirmed")
    if alert.snoozed_until is not None and alert.snoozed_until <= time:
        return reopen_alert(alert, "snooze_ended")
    if (escalation := _get_escalation_time(alert, rules)) is not None and escalation <= time:
        escalated = replace(alert, escalations=alert.escalations + 1)
        return update_alert(escalated, "not_acknowledged", "alert.escalated")._replace(needs_page=True)
    return AlertTransition("not_due", alert)


def create_suppression_window(
    alert: Alert, cause: str, time: float, sent: float, rules: Lifecycle
) -> SuppressionWindow | None:
    """None for a critical value, and for a critical alert that cleared by itself: their recurrence must page."""
    has_cleared = cause == "back_in_range" and alert.priority is not Priority.CRITICAL
    if (
        not alert.is_published
        or alert.condition.startswith("critical_")
        or not (has_cleared or cause in _SUPPRESSING_REASONS)
    ):
        return None
    is_model = any(evidence.kind == "model" for evidence in alert.evidence)
    hours = 0 if cause == "no_longer_confirmed" else rules.model_quiet_hours if is_model else rules.quiet_hours
    documents = tuple(evidence.source for evidence in alert.evidence if evidence.kind in ("film", "note"))
    duration_s, severity = hours * HOUR_S, get_levels(alert.baseline)
    priority = max((evidence.priority for evidence in alert.evidence), key=lambda priority: priority.level)
    return SuppressionWindow(time + duration_s, priority, alert.strength, documents, sent + duration_s, severity)


def is_suppressed(window: SuppressionWindow, evidence: Evidence, time: float, sent: float) -> bool:
    """Image and note evidence is suppressed indefinitely if `window` lists its source, and otherwise never."""
    if evidence.kind in ("film", "note"):
        return evidence.source in window.documents
    is_covered = evidence.priority.level <= window.priority.level and not is_worse(evidence.severity, window.severity)
    return time < window.until and sent < window.sent_until and is_covered
