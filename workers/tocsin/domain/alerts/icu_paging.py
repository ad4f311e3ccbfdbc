"""What an ICU shows without a page: mild conditions, and repeats of what its staff were paged for.

Each condition's last page to each route is kept as a `SuppressionWindow`, beside the quiet periods.
"""

import math
from collections.abc import Mapping

from msgspec.structs import replace

from tocsin.common.clock import HOUR_S
from tocsin.domain.alerts.alert import Alert, Evidence
from tocsin.domain.alerts.assessment import Assessment
from tocsin.domain.alerts.critical_values import MARGINAL_STEPS
from tocsin.domain.alerts.routing import select_alert_routes, select_routes
from tocsin.domain.alerts.severity import Severity, get_levels, is_worse
from tocsin.domain.alerts.transitions import NOT_YET_PERSISTENT, Signal
from tocsin.domain.alerts.value_signals import compute_risk_severity
from tocsin.domain.patients.chart import SuppressionWindow
from tocsin_schemas.events import Mode, Priority

Windows = Mapping[str, SuppressionWindow]
_KEY_SUFFIX = ":paged"
# Longer than the interval of hourly charting, so that the next reading arrives first if there is one.
_CONFIRMATION_TIMEOUT_S = 75 * 60
_PRESSURE_CONDITIONS = ("critical_mean_bp", "critical_systolic_bp")


def _get_page_key(condition: str, mode: Mode, route: str) -> str:
    return f"{condition}:{mode}:{route}{_KEY_SUFFIX}"


def list_page_keys(windows: Windows) -> list[str]:
    return [key for key in windows if key.endswith(_KEY_SUFFIX)]


def list_alert_page_keys(alert: Alert, windows: Windows) -> list[str]:
    """The keys of the alert's condition, on any route."""
    return [key for key in list_page_keys(windows) if key.startswith(f"{alert.condition}:{alert.mode}:")]


def _find_last_page(key: str, windows: Windows, assessment: Assessment) -> SuppressionWindow | None:
    window = windows.get(key)
    is_current = window and assessment.trigger.time < window.until and assessment.stored.fact.sent < window.sent_until
    return window if is_current else None


def _is_trend(alert: Alert) -> bool:
    """Whether the condition crosses its threshold many times in one episode. Platelets do, with each transfusion."""
    is_critical_value = alert.condition.startswith("critical_") and alert.condition != "critical_platelets"
    return alert.priority is not Priority.CRITICAL and not is_critical_value and bool(alert.evidence[0].severity)


def create_page_window(
    alert: Alert, windows: Windows, time: float, assessment: Assessment
) -> dict[str, SuppressionWindow]:
    """Return the window under its key. A vital sign's window keeps the worst level of a run of pages."""
    page_key = _get_page_key(alert.condition, alert.mode, alert.routes[0])
    duration_s, levels = assessment.policy.icu.repeat_hours * HOUR_S, get_levels(alert.baseline)
    if not _is_trend(alert) and (last_page := _find_last_page(page_key, windows, assessment)):
        levels = {key: max(level, last_page.severity.get(key, level)) for key, level in levels.items()}
    sent_until = assessment.stored.fact.sent + duration_s
    return {page_key: SuppressionWindow(time + duration_s, alert.priority, alert.strength, (), sent_until, levels)}


def _get_unpaged_levels(alert: Alert, windows: Windows, assessment: Assessment) -> Severity | None:
    """The levels that the alert must be a step worse than in order to page. None if it pages at any level."""
    evidence, policy, candidates = alert.evidence[0], assessment.policy, []
    if evidence.kind == "model" and alert.priority is not Priority.CRITICAL and alert.condition in policy.risks:
        odds_level = compute_risk_severity(policy.risks[alert.condition].threshold)["odds"]
        candidates.append({"odds": odds_level + math.log2(policy.icu.page_odds_ratio) - 1})
    page_key = _get_page_key(alert.condition, alert.mode, select_alert_routes(alert, policy)[0])
    last_page = _find_last_page(page_key, windows, assessment)
    # A clinician who has responded to this alert has seen its level, not that of the last page.
    is_repeat = _is_trend(alert) and alert.first_response_time is None
    if last_page and is_repeat and alert.priority.level <= last_page.priority.level:
        candidates.append(last_page.severity)
    return next((levels for levels in candidates if not is_worse(evidence.severity, levels)), None)


def withhold_page(alert: Alert, windows: Windows, assessment: Assessment) -> Alert | None:
    """Return the alert to store without a page, or None if it pages. One that has paged before always does."""
    if alert.page:
        return None
    if alert.priority.level < assessment.policy.icu.min_page_priority.get(alert.condition, Priority.LOW).level:
        return alert
    if (levels := _get_unpaged_levels(alert, windows, assessment)) is None:
        return None
    # The baseline never exceeds `levels`, so that a series of small rises still pages.
    baseline = {key: (min(level, levels.get(key, level)), time) for key, (level, time) in alert.baseline.items()}
    return replace(alert, baseline=baseline)


def _is_marginal_repeat(signal: Signal, evidence: Evidence, windows: Windows, assessment: Assessment) -> bool:
    """Whether a vital sign is close to its limit, or for a pressure close to its paged level, after a recent page."""
    if signal.steps_past_limit is None:
        return False
    route = select_routes(signal.condition, evidence.priority, [evidence], assessment.location, assessment.policy)[0]
    last_page = _find_last_page(_get_page_key(signal.condition, signal.mode, route), windows, assessment)
    if signal.condition not in _PRESSURE_CONDITIONS:
        is_paged = last_page is not None and evidence.severity.keys() <= last_page.severity.keys()
        return is_paged and signal.steps_past_limit < MARGINAL_STEPS
    if "low" not in evidence.severity:
        return False
    if signal.steps_past_limit < MARGINAL_STEPS:
        page_keys = (_get_page_key(name, signal.mode, route) for name in _PRESSURE_CONDITIONS)
        last_pages = (_find_last_page(key, windows, assessment) for key in page_keys)
        return any(page and "low" in page.severity for page in last_pages)
    paged_level = last_page.severity.get("low", -math.inf) if last_page else -math.inf
    return signal.steps_past_limit < 1 and evidence.severity["low"] - paged_level < MARGINAL_STEPS


def adapt_signal(signal: Signal, alert: Alert | None, windows: Windows, assessment: Assessment) -> list[Signal]:
    """Return the signals to apply in place of `signal`. `alert` is the open alert of its condition."""
    if alert and alert.page and _is_trend(alert):
        return [replace(signal, retention_s=max(signal.retention_s, assessment.policy.icu.repeat_hours * HOUR_S))]
    evidence = signal.evidence
    # An unverified value has already had to persist.
    if evidence is None or signal.reason or signal.unverified_at is not None:
        return [signal]
    is_first_reading = alert is None or (alert.priority is Priority.LOW and alert.evidence[0].time == evidence.time)
    is_doubtful = signal.is_isolated or _is_marginal_repeat(signal, evidence, windows, assessment)
    if not (is_first_reading and is_doubtful) or evidence.priority is Priority.LOW:
        return [signal]
    low_evidence = replace(evidence, priority=Priority.LOW, text=f"{evidence.text}; awaiting a second reading")
    return [
        replace(signal, evidence=low_evidence),
        replace(signal, reason=NOT_YET_PERSISTENT, confirm_after_s=_CONFIRMATION_TIMEOUT_S),
    ]
