"""A replayed stay: its crises, and the pages and open alerts that the pipeline gave it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from tocsin.common.clock import HOUR_S
from tocsin_schemas.events import AlertEvent, Priority

_MAX_CRISIS_GAP_HOURS = 6
_SUSTAINED_LOW_LIMITS = {"mean_bp": 55, "spo2": 85}
_HEART_RATE_RANGE = (35, 160)
CRISIS_MEASUREMENTS = (*_SUSTAINED_LOW_LIMITS, "heart_rate")


class Crisis(NamedTuple):
    measurement: str
    time: float
    """The end of the hour in which the definition is first met."""
    first_value_time: float
    """The end of the first hour past the limit, which for a sustained crisis is an hour before `time`."""


class Page(NamedTuple):
    time: float
    condition: str
    priority: Priority
    cause: str


class AlertInterval(NamedTuple):
    """A period in which an alert was open at one priority."""

    start: float
    end: float
    condition: str
    priority: Priority


class ReplayedStay(NamedTuple):
    patient: str
    start: float
    end: float
    crises: list[Crisis]
    pages: list[Page]
    """Without escalations, which only repeat a page."""
    intervals: list[AlertInterval]


def _find_crisis_in_hour(hour: int, rows: Mapping[int, Mapping[str, float]]) -> Crisis | None:
    row, previous_row, time = rows[hour], rows.get(hour - 1, {}), hour * HOUR_S
    for name, limit in _SUSTAINED_LOW_LIMITS.items():
        if max(row.get(name, limit), previous_row.get(name, limit)) < limit:
            return Crisis(name, time, time - HOUR_S)
    low, high = _HEART_RATE_RANGE
    return None if low <= row.get("heart_rate", low) <= high else Crisis("heart_rate", time, time)


def find_crises(rows: Mapping[int, Mapping[str, float]]) -> Iterator[Crisis]:
    """`rows` has the mean values by hour index. A crisis hour within 6 hours of an earlier one continues its crisis."""
    previous_hour = None
    for hour in sorted(rows):
        if crisis := _find_crisis_in_hour(hour, rows):
            if previous_hour is None or hour - previous_hour > _MAX_CRISIS_GAP_HOURS:
                yield crisis
            previous_hour = hour


def list_pages(events: Iterable[AlertEvent]) -> list[Page]:
    return [
        Page(event.time.timestamp(), event.condition, event.priority, event.cause)
        for event in events
        if event.page and event.type != "alert.escalated"
    ]


def list_alert_intervals(events: Iterable[AlertEvent], end_time: float) -> list[AlertInterval]:
    """`events` are in order of time. An alert that is still open ends at `end_time`."""
    intervals, open_intervals = [], dict[str, AlertInterval]()
    for event in events:
        time, current = min(event.time.timestamp(), end_time), open_intervals.get(event.alert_id)
        is_open = event.state in ("open", "acknowledged", "snoozed")
        if current and not (is_open and current.priority is event.priority):
            intervals.append(open_intervals.pop(event.alert_id)._replace(end=time))
        if is_open:
            open_intervals.setdefault(event.alert_id, AlertInterval(time, end_time, event.condition, event.priority))
    return [*intervals, *open_intervals.values()]
