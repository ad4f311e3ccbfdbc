"""Acute kidney injury by the KDIGO criteria (2012), from creatinine and from urine output."""

from itertools import groupby, pairwise
from typing import NamedTuple

from tocsin.common.clock import HOUR_S
from tocsin.domain.patients.lookback import LOOKBACK_S, Series

# KDIGO states 0.3 and 4.0 mg/dL as 26.5 and 353.6 umol/L, which convert to slightly less.
_RISE_MG_DL = 0.2997
_RISE_WINDOW_S = 48 * HOUR_S
_FAILURE_MG_DL = 3.9999
_EPSILON = 1e-6
# Stage, duration in hours, and the upper limit of the rate in mL/kg/h. Anuria is a rate below 0.01.
_OLIGURIA_CRITERIA = ((3, 24, 0.3), (3, 12, 0.01), (2, 12, 0.5), (1, 6, 0.5))
_MAX_GAP_S = 6 * HOUR_S
_DEFAULT_WEIGHT_KG = 50


class Staging(NamedTuple):
    name: str
    stage: int
    time: float
    text: str = ""
    times: tuple[float, ...] = ()
    """The times of the values that the stage is based on."""
    is_clear: bool = False


def stage_by_creatinine(series: Series) -> Staging | None:
    """The baseline is the lowest value of the preceding 7 days. None if there is no such value."""
    if not series:
        return None
    time, latest_value = series[-1]
    earlier_samples = [
        (value, sample_time) for sample_time, value in series if time - LOOKBACK_S["creatinine"] <= sample_time < time
    ]
    if not earlier_samples:
        return None
    baseline = min(earlier_samples)
    lowest = min((sample for sample in earlier_samples if time - sample[1] <= _RISE_WINDOW_S), default=None)
    has_risen = lowest is not None and latest_value - lowest[0] + _EPSILON >= _RISE_MG_DL
    stage = sum(latest_value / baseline[0] + _EPSILON >= ratio for ratio in (1.5, 2, 3))
    if not stage and not has_risen:
        return Staging("creatinine", 0, time, is_clear=latest_value - baseline[0] + _EPSILON < _RISE_MG_DL)
    reference_value, sample_time = baseline if stage or lowest is None else lowest
    text = (
        f"creatinine {latest_value:.3g} mg/dL, up from {reference_value:.3g} in {(time - sample_time) / HOUR_S:.0f} h"
    )
    return Staging(
        "creatinine", 3 if latest_value >= _FAILURE_MG_DL else max(stage, 1), time, text, (sample_time, time)
    )


def stage_by_urine(series: Series, weight_kg: float | None) -> Staging | None:
    """Each entry is the volume since the previous one. None unless 6 hours are charted with no gap over 6 hours."""
    entries = [
        (time, sum(value for _, value in samples)) for time, samples in groupby(series, key=lambda entry: entry[0])
    ]
    staging = None
    for stage, hours, min_rate in _OLIGURIA_CRITERIA if entries else ():
        time = entries[-1][0]
        start_index = max(
            (index for index, (sample_time, _) in enumerate(entries) if time - sample_time >= hours * HOUR_S),
            default=None,
        )
        if start_index is None or any(
            next_entry[0] - previous_entry[0] > _MAX_GAP_S
            for previous_entry, next_entry in pairwise(entries[start_index:])
        ):
            continue
        span_hours = (time - entries[start_index][0]) / HOUR_S
        volume = sum(value for _, value in entries[start_index + 1 :])
        rate = volume / span_hours / (weight_kg or _DEFAULT_WEIGHT_KG)
        if rate + _EPSILON < min_rate:
            rate_text = (
                f"{rate:.2f} mL/kg/h"
                if weight_kg
                else f"weight unknown; {rate:.2f} mL/kg/h even at {_DEFAULT_WEIGHT_KG} kg"
            )
            text = f"urine {volume:.0f} mL in {span_hours:.0f} h ({rate_text})"
            return Staging(
                "urine_output", stage, time, text, tuple(sample_time for sample_time, _ in entries[start_index + 1 :])
            )
        staging = Staging("urine_output", 0, time, is_clear=True)
    return staging
