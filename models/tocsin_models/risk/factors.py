"""Turns the effects of a model's inputs into the factors that a clinician reads."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tocsin_models.risk.features import FEATURES, MAX_HOURS_SINCE, TIMING_FEATURES, Floats
from tocsin_models.risk.physiology import PHYSIOLOGY, Physiology, Shape
from tocsin_models.risk.spec import RiskModelSpec
from tocsin_schemas.tensors import PERSON_COLUMNS, Factor
from tocsin_schemas.vocabulary import MEASURES

_Mask = NDArray[np.bool_]
# Creatinine can double within its normal range.
_LABS_WITH_REPORTED_COURSE = ("creatinine",)


def _get_harmless_range(physiology: Physiology | None) -> tuple[float, float]:
    """An unknown signal has an empty range, so that its value is always reported."""
    if physiology is None:
        return np.inf, -np.inf
    return (
        -np.inf if physiology.shape in (Shape.RISING, Shape.EXCESS) else physiology.low,
        np.inf if physiology.shape in (Shape.FALLING, Shape.DEFICIT) else physiology.high,
    )


class FactorAttribution:
    """Effects are first summed into slots: each signal's values, then each signal's timing."""

    def __init__(self, spec: RiskModelSpec) -> None:
        columns, signals = spec.columns, spec.rolling_features.signals
        self.factors = [Factor(name, cause) for cause in ("value", "course", "measured") for name in columns]
        self._signals, self._column_count = signals, len(columns)
        self._derived_inputs = np.array(
            [np.isin(columns, spec.rolling_features.get_input_columns(name)) for name in signals[len(columns) :]], bool
        ).reshape(-1, len(columns))
        self._low, self._high = np.array([_get_harmless_range(PHYSIOLOGY.get(name)) for name in columns], np.float32).T
        self._has_range = np.isin(columns, list(PHYSIOLOGY))
        is_lab = np.array([name in MEASURES and MEASURES[name].is_lab for name in columns])
        self._needs_abnormal_history = is_lab & ~np.isin(columns, _LABS_WITH_REPORTED_COURSE)
        self._has_course = ~np.isin(columns, (*PERSON_COLUMNS, "weight", "height"))
        # Vital signs are always measured, so their timing would explain nothing to a clinician.
        self._has_timing = np.array([name in MEASURES and not MEASURES[name].is_monitored for name in columns])

    def build_slot_weights(self, feature_names: Iterable[tuple[str, str]]) -> Floats:
        """Return the [features, slots] matrix that sums the effects of the (signal, feature) pairs into slots."""
        signal_count = len(self._signals)
        slots = [
            self._signals.index(signal) + signal_count * (feature in TIMING_FEATURES)
            for signal, feature in feature_names
        ]
        return np.eye(2 * signal_count, dtype=np.float32)[slots]

    def _is_abnormal(self, values: Floats) -> _Mask:
        return (values < self._low) | (values > self._high)

    def compute_effects(self, slot_effects: Floats, features: Floats) -> Floats:
        """Map [heads, rows, slots] to [heads, rows, factors]. An effect that no factor would state truthfully is 0."""
        column_count, signal_count = self._column_count, len(self._signals)
        statistics = features.reshape(len(features), -1, len(FEATURES))[:, :column_count]
        latest, high, above_min, hours_since = (
            statistics[..., FEATURES.index(name)] for name in ("last", "high", "low", "hours_since")
        )
        is_abnormal, is_known = self._is_abnormal(latest), np.isfinite(latest)
        # A derived signal's effect is divided among those of its inputs that are abnormal.
        derived_effects = slot_effects[..., column_count:signal_count].clip(0) / (
            is_abnormal.astype(np.float32) @ self._derived_inputs.T.astype(np.float32)
        ).clip(1)
        effects = slot_effects[..., :column_count] + derived_effects @ self._derived_inputs * is_abnormal
        is_raising = effects > 0
        is_value = is_known & (~self._has_range | np.where(is_raising, is_abnormal, ~is_abnormal))
        was_abnormal = self._is_abnormal(high) | self._is_abnormal(latest - above_min)
        is_course = is_known & is_raising & ~is_value & self._has_course
        is_course &= was_abnormal | ~self._needs_abnormal_history
        timing_effects = slot_effects[..., signal_count : signal_count + column_count]
        is_measured = self._has_timing & (hours_since < MAX_HOURS_SINCE) & (timing_effects > 0)
        return np.concatenate([effects * is_value, effects * is_course, timing_effects * is_measured], -1)
