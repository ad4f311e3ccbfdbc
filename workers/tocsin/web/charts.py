"""The geometry of the board's SVG charts."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from tocsin.common.clock import HOUR_S

_CHART_WIDTH, _CHART_HEIGHT, _CHART_PADDING = 1000, 60, 4
_MIN_LOG_RISK, _MAX_LOG_RISK = math.log(0.003), math.log(0.5)
_MAX_CONNECTED_GAP_S = 6 * HOUR_S
_MAX_MARKED_POINTS = 120
_MAX_TICKS = 6
_TICK_INTERVALS_HOURS = (1, 2, 3, 4, 6, 12, 24, 48)
_MIN_TICK_MARGIN_PERCENT = 3


class _ValueAxis(NamedTuple):
    """It spans at least `low` to `high`, so that noise looks small, and is extended in multiples of `step`."""

    low: float
    high: float
    step: float


_VALUE_AXES = {
    "heart_rate": _ValueAxis(50, 110, 10),
    "respiratory_rate": _ValueAxis(10, 25, 5),
    "spo2": _ValueAxis(90, 100, 5),
    "systolic_bp": _ValueAxis(90, 140, 10),
    "mean_bp": _ValueAxis(60, 100, 10),
    "temperature": _ValueAxis(36, 38, 1),
    "risk": _ValueAxis(0, 0.1, 0.05),
}

_Point = tuple[float, float]


class LineChart(NamedTuple):
    path: str
    marker_path: str
    """A dot at each value. Empty if they are too dense to tell apart."""
    axis_min: float
    axis_max: float
    threshold_y: float | None


class Tick(NamedTuple):
    percent: float
    label: str


class TimeAxis:
    def __init__(self, start: datetime, end: datetime, timezone: ZoneInfo) -> None:
        self._start, self._duration_s = start.timestamp(), (end - start).total_seconds()
        self.ticks = list(self._iterate_ticks(start.astimezone(timezone)))

    def compute_percent(self, time: datetime) -> float:
        """A time outside the axis is at its nearest end."""
        return round(100 * min(1, max(0, (time.timestamp() - self._start) / self._duration_s)), 2)

    def _iterate_ticks(self, local_start: datetime) -> Iterator[Tick]:
        hours = next(hours for hours in _TICK_INTERVALS_HOURS if self._duration_s <= _MAX_TICKS * hours * HOUR_S)
        # Addition is in wall-clock time, so ticks stay on round hours through a change to or from summer time.
        time = local_start.replace(hour=0, minute=0, second=0, microsecond=0)
        while (percent := self.compute_percent(time)) <= 100 - _MIN_TICK_MARGIN_PERCENT:
            if percent >= _MIN_TICK_MARGIN_PERCENT:
                yield Tick(percent, f"{time:%H:%M}" if time.hour else f"{time:%d %b}")
            time += timedelta(hours=hours)


def _format_path(subpaths: Iterable[Iterable[_Point]]) -> str:
    """Each subpath starts with a segment of zero length, which draws a lone point as a dot."""
    return "".join(
        f"L{x:.0f} {y:.0f}" if index else f"M{x:.0f} {y:.0f}h0"
        for points in subpaths
        for index, (x, y) in enumerate(points)
    )


def build_sparkline(risks: Sequence[float | None]) -> str:
    """Return a path in a 66 by 20 box, with the last risk at the right. All beds share one logarithmic scale."""
    subpaths: list[list[_Point]] = [[]]
    for index, risk in enumerate(risks, 1 - len(risks)):
        if risk:
            height = min(1, max(0, (math.log(risk) - _MIN_LOG_RISK) / (_MAX_LOG_RISK - _MIN_LOG_RISK)))
            subpaths[-1].append((66 + 6 * index, 19 - 18 * height))
        else:
            subpaths.append([])
    return _format_path(subpaths)


def split_series(rows: Iterable[Mapping[str, Any]], key: str) -> dict[str, list[tuple[datetime, float]]]:
    """Each row has a `time`, and values by name under `key`. Return the times and values of each name."""
    series = defaultdict(list)
    for row in rows:
        for name, value in row[key].items():
            series[name].append((row["time"], value))
    return series


def _downsample(points: Iterable[_Point]) -> Iterator[_Point]:
    """Keep the lowest, the highest and the last point at each x, so that no peak is lost."""
    for x, group in groupby(points, itemgetter(0)):
        heights = [y for _, y in group]
        retained_heights = heights if len(heights) <= 3 else (min(heights), max(heights), heights[-1])
        yield from ((x, y) for y in retained_heights)


def build_line_chart(
    time_axis: TimeAxis, name: str, points: Sequence[tuple[datetime, float]], threshold: float | None = None
) -> LineChart:
    """`name` is a key of `_VALUE_AXES`. `points` are times and values, oldest first."""
    low, high, step = _VALUE_AXES[name]
    values = [value for _, value in points]
    axis_min = math.floor(round(min([low, *values]) / step, 6)) * step
    axis_max = math.ceil(round(max([high, threshold or high, *values]) / step, 6)) * step

    def compute_y(value: float) -> float:
        return _CHART_PADDING + (_CHART_HEIGHT - 2 * _CHART_PADDING) * (axis_max - value) / (axis_max - axis_min)

    subpaths: list[list[_Point]] = []
    previous_time = -math.inf
    for time, value in points:
        if time.timestamp() - previous_time > _MAX_CONNECTED_GAP_S:
            subpaths.append([])
        subpaths[-1].append((round(time_axis.compute_percent(time) * _CHART_WIDTH / 100), compute_y(value)))
        previous_time = time.timestamp()
    markers = [[point] for subpath in subpaths for point in subpath] if len(points) <= _MAX_MARKED_POINTS else []
    threshold_y = None if threshold is None else round(compute_y(threshold), 1)
    return LineChart(_format_path(map(_downsample, subpaths)), _format_path(markers), axis_min, axis_max, threshold_y)
