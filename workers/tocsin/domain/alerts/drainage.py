"""Chest tube output: the recent rate, and the total since the end of surgery."""

from itertools import groupby
from typing import NamedTuple

from tocsin.common.clock import HOUR_S
from tocsin.domain.patients.lookback import LOOKBACK_S, Series
from tocsin.domain.policy.rules import BleedingRule


class Drainage(NamedTuple):
    time: float
    violations: list[str]
    times: tuple[float, ...]
    """The times of the entries that `violations` are based on."""
    last_hour_ml: float


class _Entry(NamedTuple):
    start: float
    end: float
    volume_ml: float


def _build_entries(series: Series, surgery_end_time: float | None) -> list[_Entry]:
    """Each entry is the volume since the previous one. Volumes with the same time are summed."""
    entries: list[_Entry] = []
    for time, samples in groupby(series, key=lambda entry: entry[0]):
        if surgery_end_time is None or time >= surgery_end_time:
            is_first_after_surgery = surgery_end_time is not None and time - surgery_end_time <= 4 * HOUR_S
            start = (
                entries[-1].end
                if entries
                else surgery_end_time
                if surgery_end_time and is_first_after_surgery
                else time - HOUR_S
            )
            entries.append(_Entry(min(start, time - 1), time, sum(value for _, value in samples)))
    return entries


def _compute_volume_ml(entries: list[_Entry], since: float, until: float) -> float:
    return sum(volume * max(0, min(end, until) - max(start, since)) / (end - start) for start, end, volume in entries)


def compute_drainage(series: Series, surgery_end_time: float | None, rule: BleedingRule) -> Drainage | None:
    """If `surgery_end_time` is None, totals start one hour before the first entry."""
    entries = _build_entries(series, surgery_end_time)
    if not entries:
        return None
    end_time = entries[-1].end
    start_time = entries[0].start if surgery_end_time is None else min(surgery_end_time, entries[0].start)
    violations, since = [], end_time
    for hours, limit in rule.rates_ml_per_hour.items():
        if (volume := _compute_volume_ml(entries, end_time - hours * HOUR_S, end_time)) >= limit * hours - 1e-6:
            violations.append(f"{volume:.0f} mL in the last {hours:g} h (limit {limit:g} mL/h)")
            since = min(since, end_time - hours * HOUR_S)
    for hours, limit in rule.totals_ml.items():
        # A total applies until an entry lies entirely after its window.
        is_current = (
            entries[-1].start < start_time + hours * HOUR_S and end_time - start_time <= LOOKBACK_S["chest_tube_output"]
        )
        if (
            is_current
            and (volume := _compute_volume_ml(entries, start_time, start_time + hours * HOUR_S)) >= limit - 1e-6
        ):
            reference_event = "charting began" if surgery_end_time is None else "surgery"
            violations.append(f"{volume:.0f} mL within {hours:g} h of {reference_event} (limit {limit:g} mL)")
            since = start_time
    times = tuple(entry.end for entry in entries if entry.end > since)
    return Drainage(end_time, violations, times, _compute_volume_ml(entries, end_time - HOUR_S, end_time))


def compute_hourly_volumes(series: Series, start_time: float) -> list[tuple[float, float]]:
    """Return the time of each entry from `start_time` on, and the volume of the hour before it."""
    entries = _build_entries(series, None)
    recent_entries = [entry for entry in entries if entry.end >= start_time - HOUR_S]
    return [
        (entry.end, _compute_volume_ml(recent_entries, entry.end - HOUR_S, entry.end))
        for entry in recent_entries
        if entry.end >= start_time
    ]
