"""The geometry of the report's plots, which the template draws as SVG."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from tocsin.tools.site_report.metrics import Row

WIDTH, HEIGHT = 560, 280
_X_TICK_COUNT = 5
_CHANCE_POINT_COUNT = 20
_MIN_LABEL_DISTANCE = 30


class Point(NamedTuple):
    x: float
    y: float
    interval_ys: tuple[float, float]
    row: Row
    has_label: bool


class Curve(NamedTuple):
    points: list[Point]
    """In order of threshold."""
    x_ticks: list[tuple[float, float]]
    """The position and the rate."""


class ThresholdPlots(NamedTuple):
    outcome: str
    risk: str
    rows: list[Row]
    alerts: Curve
    pages: Curve
    chance_points: list[tuple[float, float]]
    """For `pages`: of pages that are as frequent, at random times."""


def _compute_y(sensitivity: float) -> float:
    return round(HEIGHT * (1 - sensitivity), 1)


def _round_up_step(step: float) -> float:
    magnitude = 10.0 ** math.floor(math.log10(step))
    return next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= step)


def _build_curve(rows: Sequence[Row], rate_key: str, sensitivity_key: str) -> Curve:
    max_rate = max(row[rate_key] for row in rows) or 1
    step = _round_up_step(max_rate / _X_TICK_COUNT)
    tick_count = math.ceil(max_rate / step)
    points: list[Point] = []
    # Where labels would overlap, the current threshold keeps its own.
    for row in sorted(rows, key=lambda row: not row["is_current"]):
        x = round(WIDTH * row[rate_key] / (step * tick_count), 1)
        y, low_y, high_y = (_compute_y(row[sensitivity_key][name]) for name in ("value", "low", "high"))
        distances = (math.dist((x, y), (point.x, point.y)) for point in points if point.has_label)
        points.append(Point(x, y, (low_y, high_y), row, min(distances, default=math.inf) >= _MIN_LABEL_DISTANCE))
    return Curve(
        sorted(points, key=lambda point: point.row["threshold"]),
        [(WIDTH * index / tick_count, step * index) for index in range(tick_count + 1)],
    )


def _build_plots(rows: list[Row], mean_census: float, window_hours: float) -> ThresholdPlots:
    pages = _build_curve(rows, "pages_per_day", "paged")
    max_pages_per_window = pages.x_ticks[-1][1] / mean_census * window_hours / 24
    fractions = (index / _CHANCE_POINT_COUNT for index in range(_CHANCE_POINT_COUNT + 1))
    chance_points = [
        (WIDTH * fraction, _compute_y(1 - math.exp(-fraction * max_pages_per_window))) for fraction in fractions
    ]
    alerts = _build_curve(rows, "alerts_per_day", "sensitivity")
    return ThresholdPlots(rows[0]["outcome"], rows[0]["risk"], rows, alerts, pages, chance_points)


def build_threshold_plots(rows: Sequence[Row], mean_census: float, window_hours: float) -> list[ThresholdPlots]:
    """`rows` are the table `thresholds`. `mean_census` is the mean number of monitored patients."""
    groups = groupby(rows, key=lambda row: (row["outcome"], row["risk"]))
    return [_build_plots(list(group), mean_census, window_hours) for _, group in groups]
