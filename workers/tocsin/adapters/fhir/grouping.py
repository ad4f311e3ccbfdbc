"""Sorts parts by time, and groups those that HL7 v2 would have sent as one message."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from tocsin.adapters.fhir.envelope import Header, encode_envelope
from tocsin.adapters.fhir.parts import Part, compute_digest
from tocsin.common.clock import MAX_TIMESTAMP, MIN_TIMESTAMP

# A server stores the values of one set of vital signs one after another.
_MAX_SENDING_SPREAD_S = 60
_MAX_GROUP_BYTES = 2**19
_READ_OUTCOMES = ("used", "duplicate")


@dataclass(slots=True)
class _Group:
    start_time: float
    time: float
    parts: list[Part] = field(default_factory=list)
    size: int = 0
    orders: set[str] = field(default_factory=set)


def _build_group_key(part: Part) -> Hashable:
    entry, container = part.entry, part.entry.container
    common_key = part.outcome, part.reason, container.source, container.sender, entry.is_test
    if part.outcome == "ignored" and container.parent:
        return common_key, container
    if entry.resource_type == "Observation" and part.outcome in _READ_OUTCOMES:
        return common_key, part.context.patient, container if container.message else part.observed
    return None


def _drop_repeated_context(parts: Sequence[Part]) -> list[Part]:
    """Each message Bundle repeats its Patient and Encounter, as each HL7 v2 message does its PID and PV1."""

    def is_repeated(part: Part) -> bool:
        is_context = part.entry.resource_type in ("Patient", "Encounter", "Location", "Specimen")
        return is_context and part.outcome == "duplicate" and part.entry.container.parent is not None

    # One part remains of a Bundle that has nothing new, so that it has an outcome.
    last_parts = {part.entry.container: part for part in sorted(parts, key=is_repeated, reverse=True)}
    return [part for part in parts if not is_repeated(part) or last_parts[part.entry.container] is part]


def group_parts(parts: Sequence[Part]) -> list[list[Part]]:
    timed_parts, latest_time = [], MIN_TIMESTAMP
    for part in _drop_repeated_context(parts):
        time = latest_time if part.time is None else part.time
        latest_time = max(latest_time, time) if time < MAX_TIMESTAMP else latest_time
        timed_parts.append((time, part))
    groups: list[_Group] = []
    open_groups: dict[Hashable, _Group] = {}
    for time, part in sorted(timed_parts, key=lambda item: (item[0], item[1].phase)):
        key, order = _build_group_key(part), part.context.order
        group = open_groups.get(key) if key else None
        is_later_version = group is not None and part.has_earlier_version and order in group.orders
        if (
            group is None
            or is_later_version
            or group.size + len(part.entry.raw) > _MAX_GROUP_BYTES
            or (time - group.start_time > _MAX_SENDING_SPREAD_S and part.outcome != "ignored")
        ):
            group = open_groups[key] = _Group(time, time)
            groups.append(group)
        group.parts.append(part)
        group.orders.add(order)
        group.time, group.size = time, group.size + len(part.entry.raw)
    return [group.parts for group in sorted(groups, key=lambda group: (group.time, group.parts[0].phase))]


def join_records(records: Sequence[tuple[list[list[Part]], float]]) -> None:
    """Move each lone new Observation to the record that began its set, so that no rule sees half of a set.

    `records` are the groups and the time of each bus record. Their lists are changed in place.
    """
    open_groups: dict[Hashable, _Group] = {}
    for groups, bus_time in records:
        if len(groups) != 1 or len(groups[0]) != 1:
            continue
        (part,) = groups[0]
        if part.entry.resource_type != "Observation" or part.has_earlier_version or part.outcome not in _READ_OUTCOMES:
            continue
        key, time = _build_group_key(part), part.context.sent or bus_time
        group = open_groups.get(key)
        if group and abs(time - group.start_time) <= _MAX_SENDING_SPREAD_S and group.size < _MAX_GROUP_BYTES:
            group.parts += groups.pop()
            group.size += len(part.entry.raw)
        else:
            open_groups[key] = _Group(time, time, groups[0], len(part.entry.raw))


def build_envelope(parts: Sequence[Part]) -> bytes:
    """Return the payload of a group that is used or ignored."""
    first = parts[0]
    bodies = [part.entry.raw if part.event_index is None else b"" for part in parts]
    for part, body in zip(parts, bodies, strict=True):
        part.context.size = len(body)
    header = Header(
        first.entry.container.source,
        first.entry.container.sender,
        compute_digest(sorted(part.digest for part in parts)),
        first.reason,
        first.entry.is_test,
        [] if first.reason else [part.context for part in parts],
    )
    return encode_envelope(header, bodies)
