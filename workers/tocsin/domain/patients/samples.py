"""Downsampled sliding windows of the measurements that treatment rules follow over time.

A pump or a ventilator may report every second, so only the last value of each interval is kept.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from tocsin.common.clock import HOUR_S, MAX_TIMESTAMP
from tocsin.domain.patients.facts import Observation
from tocsin_schemas.vocabulary import INFUSIONS

SAMPLE_INTERVAL_S = 900
SAMPLE_LOOKBACK_S = {
    **dict.fromkeys((*INFUSIONS, "gcs", "rass", "fio2", "peep", "ventilation", "pao2"), 36 * HOUR_S),
    **dict.fromkeys(("bilirubin", "dialysis"), 72 * HOUR_S),
    **dict.fromkeys(("cvp", "mean_bp"), 7 * HOUR_S),
}
ON_DEMAND_MEASUREMENT = "mean_bp"
"""Every monitor sends it, so it is sampled only once a chest tube has been charted."""

_get_time = itemgetter(0)


class Sample(NamedTuple):
    time: float
    value: float
    rank: int = 0
    unit: str = ""
    channel: str = ""
    """With `unit`, set only for an infusion: its order or its pump."""
    end_time: float = MAX_TIMESTAMP


Samples = dict[str, list[Sample]]
"""By measurement, oldest first."""


def build_sample(value: Observation) -> Sample:
    sample = Sample(value.time, value.value or 0.0, value.rank)
    if value.name in INFUSIONS:
        return sample._replace(unit=value.unit, channel=value.sub_id, end_time=value.end_time or MAX_TIMESTAMP)
    return sample


def insert_sample(samples_by_name: Samples, value: Observation) -> None:
    """The result does not depend on the order of insertion. A zero is kept beside the last other value."""
    if value.name == ON_DEMAND_MEASUREMENT and value.name not in samples_by_name:
        return
    sample = build_sample(value)
    samples = samples_by_name.setdefault(value.name, [])
    start_time = value.time // SAMPLE_INTERVAL_S * SAMPLE_INTERVAL_S
    for index in range(bisect_left(samples, start_time, key=_get_time), len(samples)):
        other = samples[index]
        if other.time >= start_time + SAMPLE_INTERVAL_S:
            break
        if other.channel == sample.channel and bool(other.value) == bool(sample.value):
            sample = max(sample, samples.pop(index), key=lambda item: (item.time, item.rank, item))
            break
    insort(samples, sample)
    del samples[: bisect_left(samples, samples[-1].time - SAMPLE_LOOKBACK_S[value.name], key=_get_time)]


def get_window[Entry: (Sample, tuple[float, float])](entries: Sequence[Entry], start: float, end: float) -> list[Entry]:
    """The entries from the time `start` to the time `end`, inclusive."""
    return list(entries[bisect_left(entries, start, key=_get_time) : bisect_right(entries, end, key=_get_time)])


def find_latest[Entry: (Sample, tuple[float, float])](
    entries: Sequence[Entry], time: float, max_age_s: float
) -> Entry | None:
    """The last entry at or before `time`, unless it is older than `max_age_s`."""
    index = bisect_right(entries, time, key=_get_time) - 1
    return entries[index] if index >= 0 and time - entries[index][0] <= max_age_s else None
