"""The National Early Warning Score 2 (Royal College of Physicians, 2017)."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tocsin.domain.patients.facts import Observation
from tocsin_schemas.vocabulary import GCS_COMPONENTS

# The upper bound of each band, the points of each band, and the number of decimals on the NEWS2 chart.
_BANDS: dict[str, tuple[tuple[float, ...], tuple[int, ...], int]] = {
    "respiratory_rate": ((8, 11, 20, 24), (3, 1, 0, 2, 3), 0),
    "spo2": ((91, 93, 95), (3, 2, 1, 0), 0),
    "systolic_bp": ((90, 100, 110, 219), (3, 2, 1, 0, 3), 0),
    "heart_rate": ((40, 50, 90, 110, 130), (3, 1, 0, 1, 2, 3), 0),
    "temperature": ((35.0, 36.0, 38.0, 39.0), (3, 1, 0, 1, 2), 1),
    "gcs": ((14,), (3, 0), 0),
    "acvpu": ((0,), (0, 3), 0),
    "gcs_eye": ((3,), (3, 0), 0),
    "gcs_verbal": ((4,), (3, 0), 0),
    "gcs_motor": ((5,), (3, 0), 0),
    "supplemental_oxygen": ((0,), (0, 2), 0),
    "fio2": ((21,), (0, 2), 0),
    "oxygen_flow": ((0,), (0, 2), 1),
}
_OXYGEN = ("fio2", "oxygen_flow", "supplemental_oxygen")
_CONSCIOUSNESS = ("gcs", "acvpu", *GCS_COMPONENTS)
_REQUIRED = [name for name in _BANDS if name not in (*_OXYGEN, *_CONSCIOUSNESS)]
MEASUREMENTS = frozenset((*_BANDS, "spo2_scale"))
# Scale 2 applies to a prescribed target of 88 to 92%. A higher saturation scores only on supplemental oxygen.
_SCALE_2_UPPER_BOUNDS = (83, 85, 87, 92, 94, 96)
_SCALE_2_POINTS = {False: (3, 2, 1, 0, 0, 0, 0), True: (3, 2, 1, 0, 1, 2, 3)}

_Item = tuple[Observation, int]
"""A value and its points."""


class Score(Struct, frozen=True, gc=False):
    total: int
    items: list[_Item]
    missing: list[str]
    time: float
    spo2_scale: Literal[1, 2]

    @property
    def measured_names(self) -> set[str]:
        """The measurements that are current, or that a current alternative for the same item supersedes."""
        names = {value.name for value, _ in self.items}
        return names.union(*(group for group in (_OXYGEN, _CONSCIOUSNESS) if not names.isdisjoint(group)))


@lru_cache(4096)
def get_points(name: str, value: float) -> int:
    upper_bounds, band_points, decimals = _BANDS[name]
    return band_points[bisect_left(upper_bounds, round(value + 1e-9, decimals))]


def _pop_items(items: dict[str, _Item], names: tuple[str, ...]) -> list[_Item]:
    return [items.pop(name) for name in names if name in items]


def _select_newest(items: list[_Item]) -> _Item | None:
    return max(items, key=lambda item: (item[0].time, item[1])) if items else None


def _pop_consciousness(items: dict[str, _Item]) -> _Item | None:
    """One reduced GCS component shows altered consciousness. Only all three together exclude it."""
    components = _pop_items(items, GCS_COMPONENTS)
    reduced = [item for item in components if item[1]]
    informative = components if not reduced and len(components) == len(GCS_COMPONENTS) else reduced
    return _select_newest([*_pop_items(items, ("gcs", "acvpu")), *informative])


def compute_news2(
    latest: Mapping[str, Observation], valid_s: float, is_sedated: Callable[[float], bool] | None = None
) -> Score | None:
    """A value more than `valid_s` older than the newest one is missing. `is_sedated` takes the time of a value."""
    values = [latest[name] for name in _BANDS if name in latest]
    if not values:
        return None
    newest_time = max([value.time for value in values])
    current_items = {
        value.name: (value, get_points(value.name, value.value or 0))
        for value in values
        if newest_time - value.time <= valid_s
    }
    missing = [name for name in _REQUIRED if name not in current_items]
    consciousness_item = oxygen_item = None
    if len(current_items) + len(missing) > len(_REQUIRED):
        consciousness_item = _pop_consciousness(current_items)
        oxygen_item = _select_newest(_pop_items(current_items, _OXYGEN))
    if consciousness_item:
        consciousness, points = consciousness_item
        current_items["gcs"] = consciousness, 0 if points and is_sedated and is_sedated(consciousness.time) else points
    else:
        missing.append("gcs")
    is_scale_2 = "spo2_scale" in latest and latest["spo2_scale"].value == 2
    if is_scale_2 and "spo2" in current_items:
        spo2 = current_items["spo2"][0]
        band = bisect_left(_SCALE_2_UPPER_BOUNDS, round((spo2.value or 0) + 1e-9))
        current_items["spo2"] = spo2, _SCALE_2_POINTS[bool(oxygen_item and oxygen_item[1])][band]
    items = [*current_items.values(), *([oxygen_item] if oxygen_item else [])]
    total = sum([score for _, score in items])
    return Score(total, items, missing if oxygen_item else [*missing, "oxygen"], newest_time, 2 if is_scale_2 else 1)


def compute_totals(values: Mapping[str, NDArray[Any]]) -> NDArray[np.float64]:
    """Vectorized totals on scale 1, as a baseline for model evaluation. A NaN item scores 0."""
    scores = (
        np.where(
            np.isnan(series),
            0,
            np.take(_BANDS[name][1], np.searchsorted(_BANDS[name][0], (series + 1e-4).round(_BANDS[name][2]))),
        )
        for name, series in values.items()
    )
    return np.asarray(sum(scores), np.float64)
