"""Checks the policy's routes against the destinations, so that every page has a recipient."""

from collections.abc import Collection, Mapping

from tocsin.config.connections import AnyDestination
from tocsin.domain.alerts.routing import Routes, list_route_sequences
from tocsin.domain.policy.model import Policy


class RouteTable:
    def __init__(self, destinations: Mapping[str, AnyDestination], topic_routes: Collection[str]) -> None:
        """`topic_routes` are those that a consumer of the alerts topic pages."""
        self._filters = [item.routes for item in destinations.values() if not item.events.isdisjoint(("page", "alert"))]
        self._listed_routes = set(topic_routes).union(*self._filters)

    def is_accepted(self, route: str) -> bool:
        """Without a destination for alerts, the alerts topic is taken to serve every route."""
        return route in self._listed_routes or not (self._filters and all(self._filters))

    def is_omitted(self, route: str) -> bool:
        """Whether the site lists its routes, and not this one. A destination without a list may be only a record."""
        return bool(self._listed_routes) and route not in self._listed_routes

    def select_recipient_route(self, route: str, notified_routes: Collection[str]) -> str | None:
        """Return `route` if it is accepted, else the latest accepted one of `notified_routes`, else None."""
        return next(filter(self.is_accepted, reversed([*notified_routes, route])), None)


def _list_site_route_sequences(policy: Policy) -> list[Routes]:
    return [routes for variant in (policy, *policy.unit_policies.values()) for routes in list_route_sequences(variant)]


def list_unaccepted_routes(policy: Policy, table: RouteTable) -> list[str]:
    all_routes = {route for routes in _list_site_route_sequences(policy) for route in routes}
    return sorted(route for route in all_routes if not table.is_accepted(route))


def _validate_conditions(policy: Policy) -> None:
    variants = (policy, *policy.unit_policies.values())
    if names := {name for variant in variants for rule in variant.routing.rules for name in rule.conditions}:
        # Imported here, because it loads every alert rule.
        from tocsin.domain.alerts.conditions import list_conditions

        if unknown_names := sorted(names - list_conditions(policy)):
            raise ValueError(f"routing.rules: {', '.join(unknown_names)}: unknown condition")


def resolve_routing(policy: Policy, table: RouteTable) -> Policy:
    """Return `policy`, without the default image route if the site omits it.

    Raises ValueError if a rule names an unknown condition, or if in live mode a first page would have no recipient.
    """
    _validate_conditions(policy)
    if "images" not in policy.routing.model_fields_set and table.is_omitted(policy.routing.images):
        # `model_copy` would also copy the cached unit policies and version.
        values = {name: getattr(policy, name) for name in Policy.model_fields}
        values["routing"] = policy.routing.model_copy(update={"images": ""})
        policy = Policy.model_construct(**values)
    first_routes = {routes[0] for routes in _list_site_route_sequences(policy)}
    if policy.mode == "live" and (routes := sorted(route for route in first_routes if not table.is_accepted(route))):
        raise ValueError(
            f"no destination accepts the pages of the route {', '.join(routes)}; add it to a destination's routes, "
            "or to topics.paged_routes if a consumer of the alerts topic pages it"
        )
    return policy
