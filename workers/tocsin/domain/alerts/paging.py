"""Whether a transition that needs a page sends one, is covered by another alert's page, or is deferred."""

from collections.abc import Collection, Set

from msgspec.structs import replace

from tocsin.domain.alerts.alert import Alert, AlertTransition, Page
from tocsin.domain.alerts.grouping import find_covering_alert
from tocsin.domain.alerts.routing import get_current_route, select_alert_routes
from tocsin.domain.policy.model import Policy
from tocsin.domain.policy.rules import Lifecycle
from tocsin_schemas.events import Priority

_COVERABLE_REASONS = ("threshold_crossed", "worsened", "still_true_after_catching_up", "story_changed")


def defer_page(alert: Alert, transition: AlertTransition, now: float, rules: Lifecycle) -> Alert:
    """Defer the page by `settle_s`, up to `longest_hold_s` in total. A new alert stays unpublished until then."""
    start_time = alert.page_deferral[0] if alert.page_deferral else now
    end_time = min(now + rules.settle_s, start_time + rules.longest_hold_s)
    is_published = alert.is_published and transition.event != "alert.raised"
    return replace(alert, page_deferral=(start_time, end_time), is_published=is_published)


def apply_page(
    alert: Alert,
    transition: AlertTransition,
    open_alerts: Collection[Alert],
    paged_ids: Set[str],
    time: float,
    policy: Policy,
) -> Alert:
    """Set `page`, its routes and `covered_by`. `paged_ids` are the alerts that are paged at the same `time`."""
    if alert.page_deferral or alert.priority is Priority.LOW:
        return alert
    is_escalation = transition.event == "alert.escalated"
    if not is_escalation:
        alert = replace(alert, routes=select_alert_routes(alert, policy))
    if transition.reason == "worsened" or alert.condition.startswith("critical_"):
        # An earlier page never covers a worsening or a critical value.
        open_alerts = [candidate for candidate in open_alerts if candidate.id in paged_ids]
    is_coverable = transition.reason in _COVERABLE_REASONS
    covering_alert = find_covering_alert(alert, open_alerts, time, policy) if is_coverable else None
    # An escalation has no new evidence, so an acknowledgement of the previous version stays valid.
    min_seen_version = alert.page.min_seen_version if alert.page and is_escalation else alert.version
    page = Page(time, alert.version, min_seen_version, alert.strength)
    alert = replace(alert, covered_by=covering_alert and covering_alert.id, page=page)
    if covering_alert:
        return alert
    route = get_current_route(alert, policy)
    return replace(alert, notified_routes=(*(name for name in alert.notified_routes if name != route), route))
