"""Checks that each route has a destination."""

from collections.abc import Iterator

from tocsin.config.routes import list_unaccepted_routes
from tocsin.config.settings import Settings
from tocsin.domain.policy.routing import Routing
from tocsin.tools.doctor.result import CheckResult


def check_routes(settings: Settings) -> Iterator[CheckResult]:
    policy, table = settings.policy, settings.route_table
    if routes := list_unaccepted_routes(policy, table):
        detail = (
            f"no destination accepts {', '.join(routes)}: as an escalation it pages the previous route again, "
            "and as a first route it prevents live mode"
        )
        yield CheckResult("routes", "warning", detail, "add it to a destination's routes, or to topics.paged_routes")
    if not policy.routing.images and table.is_omitted(default_route := Routing().images):
        detail = f"X-ray alerts page {policy.lifecycle.route}; no destination lists {default_route}"
        yield CheckResult("image route", "ok", detail)
