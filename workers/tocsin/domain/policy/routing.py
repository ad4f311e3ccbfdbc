"""The settings that select an alert's routes."""

from typing import Annotated, Literal

from pydantic import AfterValidator, StringConstraints

from tocsin.common.config_model import ConfigModel
from tocsin_schemas.events import Priority

RouteName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=64)]
UnitName = Annotated[str, AfterValidator(lambda name: name.strip().casefold())]


class RoutingRule(ConfigModel, frozen=True):
    """It matches an alert that meets all of its criteria. An empty list matches any value."""

    conditions: tuple[str, ...] = ()
    min_priority: Priority = Priority.LOW
    units: tuple[UnitName, ...] = ()
    evidence: tuple[Literal["values", "model", "film", "note"], ...] = ()
    """All of the alert's evidence must be of these kinds."""
    route: RouteName
    escalate_to: tuple[RouteName, ...] | None = None
    """If None, `lifecycle.route` and then `lifecycle.escalate_to`, or those after `route` if it is one of them."""


class Routing(ConfigModel, frozen=True):
    rules: tuple[RoutingRule, ...] = ()
    """The first match applies."""
    images: Annotated[str, StringConstraints(strip_whitespace=True, max_length=64)] = "radiology"
    """The route of an alert that matches no rule and has only images as evidence. Empty means `lifecycle.route`."""


NO_ROUTING = Routing(images="")
"""Every alert takes `lifecycle.route`, as under a policy that was stored without `routing`."""
