"""Sliding windows of the measurements whose rules need earlier values."""

from bisect import bisect_left, insort
from collections.abc import Iterable

from tocsin.common.clock import DAY_S, HOUR_S
from tocsin.domain.patients.facts import Observation
from tocsin_schemas.vocabulary import BLOOD_PRODUCTS

Series = list[tuple[float, float]]
"""Times and values, oldest first. The encounter's first entry is never evicted."""

FALL_MEASUREMENTS = ("hemoglobin", "platelets")
LOOKBACK_S = {
    "creatinine": 7 * DAY_S,
    "urine_output": 31 * HOUR_S,
    **dict.fromkeys(("chest_tube_output", "pleural_drain_output", *BLOOD_PRODUCTS), 49 * HOUR_S),
    **dict.fromkeys(FALL_MEASUREMENTS, 2 * DAY_S),
}
PRE_ENCOUNTER_LOOKBACK_S = {"creatinine": LOOKBACK_S["creatinine"]}
"""How long before the encounter a series starts. KDIGO's baseline includes values from earlier encounters."""


def insert_into_series(series_by_name: dict[str, Series], value: Observation) -> None:
    if value.name in LOOKBACK_S:
        series = series_by_name.setdefault(value.name, [])
        insort(series, (value.time, value.value or 0.0))
        del series[1 : bisect_left(series, (series[-1][0] - LOOKBACK_S[value.name], 0.0))]


def build_series(values: Iterable[Observation]) -> dict[str, Series]:
    series_by_name: dict[str, Series] = {}
    for value in sorted((value for value in values if value.name in LOOKBACK_S), key=lambda value: value.time):
        insert_into_series(series_by_name, value)
    return series_by_name
