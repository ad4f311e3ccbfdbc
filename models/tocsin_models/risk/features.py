"""Rolling statistics of each input signal, and the features computed from them.

Constant inputs give constant features, so no feature leaks the length of stay. All arithmetic is element-wise float32,
so a patient's features are bit-identical in any batch, which the tree splits require.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tocsin_schemas.vocabulary import MEASURES

Floats = NDArray[np.float32]
_ValueLookup = Callable[[str], Floats]

# In order: latest value, change from the previous value, fast mean, deviation from the slow mean, slow mean, decaying
# maximum, distance above the decaying minimum, and mean absolute hourly change.
VALUE_FEATURES = ("last", "step", "recent", "drift", "usual", "high", "low", "unrest")
TIMING_FEATURES = ("hours_since", "frequency")
FEATURES = (*VALUE_FEATURES, *TIMING_FEATURES)
MAX_HOURS_SINCE = 24
EXPIRY_HOURS = 96
_STATIC_SIGNALS = ("age_years", "is_male", "weight", "height")
_STATE_SIZE_PER_SIGNAL = 11
_FAST_EMA_RATE, _SLOW_EMA_DECAY, _EXTREMUM_DECAY_RATE, _FREQUENCY_DECAY = (
    np.float32(rate) for rate in (0.25, 0.97, 0.02, 0.9)
)
_DEFAULT_WEIGHT_KG = 80


def _count_true(*conditions: NDArray[np.bool_]) -> Floats:
    return np.asarray(np.sum(conditions, axis=0, dtype=np.float32))


def _count_thresholds_reached(values: Floats, *thresholds: float) -> Floats:
    return _count_true(*(values >= threshold for threshold in thresholds))


def _compute_partial_sofa(get_value: _ValueLookup) -> Floats:
    """Return the sum of the SOFA components that need no medication data."""
    return (
        _count_thresholds_reached(get_value("creatinine"), 1.2, 2, 3.5, 5)
        + _count_thresholds_reached(get_value("bilirubin"), 1.2, 2, 6, 12)
        + _count_thresholds_reached(-get_value("platelets"), -149, -99, -49, -19)
        + (get_value("mean_bp") < 70)
    )


def _compute_sirs(get_value: _ValueLookup) -> Floats:
    """Return the number of SIRS criteria that are met."""
    return _count_true(
        (get_value("temperature") > 38) | (get_value("temperature") < 36),
        get_value("heart_rate") > 90,
        (get_value("respiratory_rate") > 20) | (get_value("paco2") < 32),
        (get_value("wbc") > 12) | (get_value("wbc") < 4),
    )


# Signal name -> (input columns that its effect is attributed to, formula over the latest values).
_DERIVED_SIGNALS: dict[str, tuple[tuple[str, ...], Callable[[_ValueLookup], NDArray[Any]]]] = {
    "shock_index": (
        ("heart_rate", "systolic_bp"),
        lambda get_value: get_value("heart_rate") / get_value("systolic_bp"),
    ),
    "pulse_pressure": (
        ("systolic_bp", "diastolic_bp"),
        lambda get_value: get_value("systolic_bp") - get_value("diastolic_bp"),
    ),
    "urea_to_creatinine": (
        ("urea_nitrogen", "creatinine"),
        lambda get_value: get_value("urea_nitrogen") / get_value("creatinine"),
    ),
    "spo2_to_fio2": (("spo2", "fio2"), lambda get_value: get_value("spo2") / get_value("fio2")),
    "pao2_to_fio2": (("pao2", "fio2"), lambda get_value: get_value("pao2") / get_value("fio2")),
    "urine_per_kg": (
        ("urine_output",),
        lambda get_value: get_value("urine_output") / np.nan_to_num(get_value("weight"), nan=_DEFAULT_WEIGHT_KG),
    ),
    "organ_failure": (("creatinine", "bilirubin", "platelets", "mean_bp"), _compute_partial_sofa),
    "inflammation": (("temperature", "heart_rate", "respiratory_rate", "wbc"), _compute_sirs),
}


class RollingFeatures:
    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = list(columns)
        self._derived_signals = {
            name: definition for name, definition in _DERIVED_SIGNALS.items() if set(definition[0]) <= set(columns)
        }
        self.signals = [*columns, *self._derived_signals]
        self.state_size = _STATE_SIZE_PER_SIGNAL * len(self.signals)
        self._is_static = np.isin(self.signals, _STATIC_SIGNALS)
        self._is_additive = np.array([name in MEASURES and MEASURES[name].is_additive for name in self.signals])
        self._signal_indices = {name: index for index, name in enumerate(self.signals)}

    def get_input_columns(self, signal: str) -> tuple[str, ...]:
        return self._derived_signals[signal][0] if signal in self._derived_signals else (signal,)

    def _append_derived_signals(self, row: Floats, last: Floats, is_valid: NDArray[np.bool_]) -> Floats:
        column_count = len(self.columns)
        # Treat a missing additive value (urine output) as 0. If the volume is in the next entry, the mean is still
        # correct.
        is_implicit_zero = self._is_additive[:column_count] & is_valid[:, :column_count] & np.isnan(row)
        row = np.where(is_implicit_zero, np.float32(0), row)
        latest = np.where(np.isnan(row) & is_valid[:, :column_count], last[:, :column_count], row)
        missing_column = np.full(len(row), np.nan, np.float32)

        def get_value(name: str) -> Floats:
            return latest[:, self._signal_indices[name]] if name in self._signal_indices else missing_column

        derived = [
            np.where(
                np.isnan(row[:, [self._signal_indices[name] for name in inputs]]).all(1),
                missing_column,
                formula(get_value),
            )
            for inputs, formula in self._derived_signals.values()
        ]
        return np.column_stack([row, *derived]).astype(np.float32)

    def advance_hour(self, row: Floats, state: Floats) -> tuple[Floats, Floats]:
        """Return (features, next state) for `row`, one hour of [patients, columns] values.

        The initial `state` is all zeros. Features of a signal with no valid value are NaN.
        """
        (
            valid_flag,
            last,
            delta,
            hours_since,
            fast_mean,
            slow_mean,
            effective_hours,
            high,
            low,
            volatility,
            frequency,
        ) = state.reshape(len(row), _STATE_SIZE_PER_SIGNAL, -1).swapaxes(0, 1)
        was_valid = (valid_flag > 0) & ((hours_since < EXPIRY_HOURS) | self._is_static)
        value = self._append_derived_signals(
            row, last, was_valid & ((hours_since < MAX_HOURS_SINCE) | ~self._is_additive)
        )
        has_value = ~np.isnan(value)
        is_measured = has_value.copy()
        is_measured[:, : row.shape[1]] = ~np.isnan(row)
        is_valid, zero = was_valid | has_value, np.float32(0)
        current = np.where(has_value, value, last)

        def update_or_initialize(updated: Floats, initial: Any) -> Floats:
            return np.where(was_valid, updated, initial)

        delta = update_or_initialize(np.where(has_value, current - last, delta), zero)
        hours_since = np.where(is_measured, zero, hours_since + 1)
        fast_mean = update_or_initialize(fast_mean + _FAST_EMA_RATE * (current - fast_mean), current)
        effective_hours = update_or_initialize(effective_hours * _SLOW_EMA_DECAY + 1, np.float32(1))
        slow_mean = update_or_initialize(slow_mean + (current - slow_mean) / effective_hours, current)
        high = update_or_initialize(np.maximum(current, high + _EXTREMUM_DECAY_RATE * (current - high)), current)
        low = update_or_initialize(np.minimum(current, low + _EXTREMUM_DECAY_RATE * (current - low)), current)
        volatility = update_or_initialize(volatility + (np.abs(current - last) - volatility) / effective_hours, zero)
        frequency = update_or_initialize(
            frequency + (is_measured - frequency) * np.maximum(1 - _FREQUENCY_DECAY, 1 / effective_hours), np.float32(1)
        )
        timing = (
            np.where(self._is_static, zero, feature)
            for feature in (np.minimum(hours_since, MAX_HOURS_SINCE), frequency)
        )
        features = np.stack(
            [current, delta, fast_mean, current - slow_mean, slow_mean, high, current - low, volatility, *timing],
            axis=2,
        )
        features[~is_valid] = np.nan
        state = np.stack(
            [
                is_valid,
                current,
                delta,
                hours_since,
                fast_mean,
                slow_mean,
                effective_hours,
                high,
                low,
                volatility,
                frequency,
            ],
            axis=1,
        )
        return features.reshape(len(row), -1), state.reshape(len(row), -1).astype(np.float32, copy=False)

    def iter_stay_features(self, values: Floats, starts: NDArray[Any]) -> Iterator[tuple[NDArray[Any], Floats]]:
        """Yield (row indices, features) hour by hour, for batches of stays. `starts` ends with `len(values)`."""
        for batch_start in range(0, len(starts) - 1, 1000):
            rows = starts[:-1][batch_start : batch_start + 1000]
            ends = starts[1:][batch_start : batch_start + 1000]
            state = np.zeros((len(rows), self.state_size), np.float32)
            while len(rows):
                features, state = self.advance_hour(values[rows], state)
                yield rows, features
                has_next_hour = rows + 1 < ends
                rows, ends, state = rows[has_next_hour] + 1, ends[has_next_hour], state[has_next_hour]
