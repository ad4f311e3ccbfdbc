"""The unit filter and the order of beds."""

from collections import Counter
from collections.abc import Iterable

from tocsin.domain.alerts.alert import Alert
from tocsin.domain.patients.encounter import get_unit
from tocsin.domain.search_terms import split_terms
from tocsin.web.response_models.common import UnitSelection


def is_in_unit(location: str | None, unit: str | None) -> bool:
    """Ignore case, as a unit's settings do. A `unit` of None includes every location."""
    return unit is None or get_unit(location).casefold() == unit.casefold()


def build_unit_selection(
    unit: str | None, locations: Iterable[str | None], open_alerts: Iterable[Alert]
) -> UnitSelection:
    """`locations` and `open_alerts` are those of every unit. The selected unit is listed even if it has neither."""
    unit_names = {name.casefold(): name for name in (unit, *sorted(set(map(get_unit, locations)))) if name}
    patient_units = {alert.patient: get_unit(alert.location) for alert in open_alerts if alert.state == "open"}
    return {
        "unit": unit and unit_names[unit.casefold()],
        "units": sorted(unit_names.values(), key=get_location_sort_key),
        "unacknowledged": Counter(unit_names.get(name.casefold(), name) for name in patient_units.values()),
    }


def get_location_sort_key(location: str | None) -> tuple[bool, list[str]]:
    """Bed 9 comes before bed 10, and no bed comes last."""
    return not location, [term.rjust(20) if term.isdigit() else term for term in split_terms(location or "")]
