"""Reads an Encounter's locations as `unit^room^bed`, the form of PV1-3."""

from typing import NamedTuple

from tocsin.adapters.fhir.datatypes import MAX_VALUE_LENGTH, Concept, find_identifier
from tocsin.adapters.fhir.entries import Entry, parse_resource_url
from tocsin.adapters.fhir.references import Resolver, read_identifier
from tocsin.adapters.fhir.resources import Encounter, EncounterLocation, Location
from tocsin.adapters.fhir.times import TimeReader
from tocsin.common.errors import InvalidInputError

_MAX_LOCATIONS = 500
_MAX_HIERARCHY_DEPTH = 10
_SITE, _UNIT, _ROOM, _BED = range(4)
# By code of location-physical-type. A location without a type is a unit.
_LEVELS = {"bd": _BED, "ro": _ROOM, "wa": _UNIT, **dict.fromkeys(("si", "bu", "wi", "lvl", "jdn", "area"), _SITE)}


class _Assignment(NamedTuple):
    start: float | None
    end: float | None
    is_completed: bool
    names: dict[int, str]
    """By level."""


class LocationHistory(NamedTuple):
    changes: list[tuple[float, str]]
    """Each dated location, in order of time."""
    undated: str | None
    """The current location, if the entries that state it have no start time."""


def _read_level(physical_type: Concept) -> int | None:
    return next((_LEVELS[code] for code in physical_type.codes if code in _LEVELS), None)


def _read_names(resolver: Resolver, entry: Entry, item: EncounterLocation) -> dict[int, str]:
    """Follow Location.partOf upwards. A target that has not arrived is named by its reference."""
    names: dict[int, str] = {}
    referrer, reference, level = entry, item.location, _read_level(item.physical_type)
    for _ in range(_MAX_HIERARCHY_DEPTH):
        target = resolver.find(referrer, reference, "Location")
        if target is None or not isinstance(location := target.resource, Location):
            identifier, url = read_identifier(reference), parse_resource_url(reference.reference)
            name = reference.display or (identifier.value if identifier else url.id if url and not names else "")
            names.setdefault(_UNIT if level is None else level, name)
            break
        entry.targets |= referrer.targets if referrer is not entry else {}
        level = _read_level(location.physical_type) if level is None else level
        name = location.name or reference.display or find_identifier(location.identifier) or location.id
        names.setdefault(_UNIT if level is None else level, name)
        if location.part_of is None:
            break
        referrer, reference, level = target, location.part_of, None
    return {level: name for level, name in names.items() if name}


def _format_location(assignments: list[_Assignment]) -> str | None:
    """A later assignment replaces an earlier one at its own level and below, unless the two began together."""
    names: dict[int, tuple[float | None, str]] = {}
    for assignment in assignments:
        for level, name in sorted(assignment.names.items()):
            if level in names and names[level][1] != name:
                names = {key: item for key, item in names.items() if key < level or item[0] == assignment.start}
            names[level] = assignment.start, name
    components = [names[level][1] if level in names else "" for level in (_UNIT, _ROOM, _BED)]
    text = "^".join(components).rstrip("^") or (names[_SITE][1] if _SITE in names else "")
    return text[:MAX_VALUE_LENGTH] or None


def read_locations(resolver: Resolver, times: TimeReader, entry: Entry, encounter: Encounter) -> LocationHistory:
    if len(encounter.location) > _MAX_LOCATIONS:
        raise InvalidInputError(f"the Encounter has more than {_MAX_LOCATIONS} locations")
    assignments = []
    for item in encounter.location:
        start, end = times.read_past_time(entry, item.period.start), times.read_time(entry, item.period.end)
        is_planned = start is None and times.read_time(entry, item.period.start) is not None
        if item.status not in ("planned", "reserved") and not is_planned:
            is_completed = item.status == "completed" or end is not None
            assignments.append(_Assignment(start, end, is_completed, _read_names(resolver, entry, item)))
    undated = [item for item in assignments if item.start is None]
    current = [item for item in undated if not item.is_completed]
    dated = sorted((item for item in assignments if item.start is not None), key=lambda item: item.start or 0)
    changes: list[tuple[float, str]] = []
    for time in sorted({item.start for item in dated if item.start is not None}):
        active = [
            item
            for item in dated
            if item.start == time or ((item.start or 0) < time and (item.end is None or item.end > time))
        ]
        location = _format_location(current + active)
        if location and (not changes or changes[-1][1] != location):
            changes.append((time, location))
    if not dated:
        return LocationHistory([], _format_location(current or undated))
    is_current_undated = all(item.is_completed for item in dated) and encounter.status != "finished"
    return LocationHistory(changes, _format_location(current) if is_current_undated else None)
