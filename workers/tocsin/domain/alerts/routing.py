"""Selects an alert's routes: the one that is paged first, then one for each escalation."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from tocsin.domain.alerts.alert import Alert, AlertTransition, Evidence, reopen_alert
from tocsin.domain.patients.encounter import get_unit
from tocsin.domain.policy.model import Policy
from tocsin.domain.policy.routing import RoutingRule
from tocsin.domain.policy.rules import Lifecycle
from tocsin_schemas.events import Priority

Routes = tuple[str, ...]


def _build_routes(route: str, escalate_to: Routes | None, lifecycle: Lifecycle) -> Routes:
    if escalate_to is not None:
        return route, *escalate_to
    default_routes = lifecycle.default_routes
    if route not in default_routes:
        return route, *default_routes
    # The last route has no successor, so its page would otherwise never escalate.
    return route, *(default_routes[default_routes.index(route) + 1 :] or default_routes[:-1])


def list_route_sequences(policy: Policy) -> Iterator[Routes]:
    """Yield every result that `select_routes` can have under `policy`, without its units' overrides."""
    yield policy.lifecycle.default_routes
    yield from (_build_routes(rule.route, rule.escalate_to, policy.lifecycle) for rule in policy.routing.rules)
    if policy.routing.images:
        yield _build_routes(policy.routing.images, None, policy.lifecycle)


def _is_match(rule: RoutingRule, condition: str, priority: Priority, kinds: set[str], location: str | None) -> bool:
    return (
        (not rule.conditions or condition in rule.conditions)
        and priority.level >= rule.min_priority.level
        and (not rule.units or get_unit(location).casefold() in rule.units)
        and (not rule.evidence or kinds.issubset(rule.evidence))
    )


def select_routes(
    condition: str, priority: Priority, evidence: Collection[Evidence], location: str | None, policy: Policy
) -> Routes:
    kinds: set[str] = {item.kind for item in evidence}
    for rule in policy.routing.rules:
        if _is_match(rule, condition, priority, kinds, location):
            return _build_routes(rule.route, rule.escalate_to, policy.lifecycle)
    if policy.routing.images and kinds == {"film"}:
        return _build_routes(policy.routing.images, None, policy.lifecycle)
    return policy.lifecycle.default_routes


def select_alert_routes(alert: Alert, policy: Policy) -> Routes:
    return select_routes(alert.condition, alert.priority, alert.evidence, alert.location, policy)


def get_paged_routes(alert: Alert, lifecycle: Lifecycle) -> Routes:
    """The routes of a paged alert. One that was stored without them was paged on the default routes."""
    return alert.routes or lifecycle.default_routes


def get_current_route(alert: Alert, policy: Policy) -> str:
    routes = get_paged_routes(alert, policy.lifecycle) if alert.page else select_alert_routes(alert, policy)
    return routes[min(alert.escalations, len(routes) - 1)]


def reroute_update(transition: AlertTransition, policy: Policy) -> AlertTransition:
    """Make an update that changes the alert's route page the new one, even if the previous route acknowledged it."""
    alert = transition.alert
    assert alert
    if not alert.routes or (routes := select_alert_routes(alert, policy)) == alert.routes:
        return transition
    if routes[0] == alert.routes[0]:
        return transition._replace(alert=replace(alert, routes=routes))
    if routes[0] == get_current_route(alert, policy):
        # The latest escalation has already paged the new route.
        return transition._replace(alert=replace(alert, routes=routes, escalations=0))
    return reopen_alert(replace(alert, version=alert.version - 1), "route_changed")
