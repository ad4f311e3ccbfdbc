"""The trees' inputs: rolling features as deviations from normal, so that a monotone constraint can apply to each.

A missing value counts as normal, so only the timing features can tell that a signal was measured.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tocsin_models.risk.features import MAX_HOURS_SINCE, TIMING_FEATURES, Floats
from tocsin_models.risk.physiology import Physiology, Shape
from tocsin_schemas.tensors import PERSON_COLUMNS

NEVER_MEASURED = {"hours_since": 1.5 * MAX_HOURS_SINCE, "frequency": 0.0}
"""The timing features of a signal that has no valid value."""
_ZERO = ""
_MIN, _MAX = ("last", "low"), ("high", _ZERO)


class TreeInput(NamedTuple):
    """The input is `max(sign * (first - second - offset), floor)`, or `default` if that is NaN."""

    signal: str
    first: str
    second: str = _ZERO
    sign: int = 1
    offset: float = 0
    floor: float = -np.inf
    is_monotone: bool = False
    default: float = 0
    """The input of a normal patient, which factors are relative to. NaN if there is none."""


def _list_side_inputs(signal: str, physiology: Physiology, sign: int) -> Iterator[TreeInput]:
    """Yield inputs that grow as `signal` moves in the direction of `sign`."""
    is_unbounded = physiology.shape in (Shape.RISING, Shape.FALLING)
    limit = physiology.high if sign > 0 else physiology.low
    offset, floor = ((physiology.low + physiology.high) / 2, -np.inf) if is_unbounded else (limit, 0)
    worst, best = (_MAX, _MIN) if sign > 0 else (_MIN, _MAX)
    levels, changes = [("last", _ZERO), ("usual", _ZERO), worst], [("drift", _ZERO)]
    if physiology.is_detailed:
        levels += [("recent", _ZERO), best]
        changes += [("step", _ZERO), ("low", _ZERO), ("last", "high")]
    for features in levels:
        yield TreeInput(signal, *features, sign, offset, floor, is_monotone=True)
    is_two_sided = physiology.shape is Shape.BOTH
    for features in changes:
        yield TreeInput(signal, *features, sign, 0, 0 if is_two_sided else -np.inf, is_monotone=True)


def _list_value_inputs(signal: str, physiology: Physiology | None) -> Iterator[TreeInput]:
    if physiology is None or physiology.shape is Shape.FREE:
        normal = (physiology.low + min(physiology.high, 2 * abs(physiology.low))) / 2 if physiology else np.nan
        yield from (TreeInput(signal, feature, default=normal) for feature in ("last", "usual", "high"))
        yield TreeInput(signal, "drift")
    else:
        if physiology.shape not in (Shape.FALLING, Shape.DEFICIT):
            yield from _list_side_inputs(signal, physiology, 1)
        if physiology.shape not in (Shape.RISING, Shape.EXCESS):
            yield from _list_side_inputs(signal, physiology, -1)
    if physiology and physiology.is_detailed:
        yield TreeInput(signal, "unrest")


class TreeInputs:
    def __init__(
        self, feature_names: Sequence[tuple[str, str]], mask: Sequence[bool], physiology: Mapping[str, Physiology]
    ) -> None:
        """Uses the features that `mask` selects. If `physiology` is empty, they are the inputs, unchanged."""
        indices = {name: index for index, name in enumerate(feature_names) if mask[index]}
        self.inputs = [TreeInput(*name, default=np.nan) for name in indices]
        if physiology:
            signals = dict.fromkeys(signal for signal, _ in indices)
            self.inputs = [
                tree_input
                for signal in signals
                for tree_input in (
                    *_list_value_inputs(signal, physiology.get(signal)),
                    *(TreeInput(signal, feature, default=NEVER_MEASURED[feature]) for feature in TIMING_FEATURES),
                )
                if (signal, tree_input.first) in indices and not (signal in PERSON_COLUMNS and tree_input.second)
            ]
        self._first = np.array([indices[item.signal, item.first] for item in self.inputs])
        self._differences = np.flatnonzero([item.second != _ZERO for item in self.inputs])
        self._second = np.array([indices[item.signal, item.second] for item in self.inputs if item.second], np.int64)
        self._signs, self._offsets, self._floors, self.defaults = np.array(
            [(item.sign, item.offset, item.floor, item.default) for item in self.inputs], np.float32
        ).T

    def get_monotone_constraints(self, free_signals: Collection[str]) -> list[int]:
        return [int(item.is_monotone and item.signal not in free_signals) for item in self.inputs]

    def transform(self, features: Floats) -> Floats:
        """Map [rows, features] to [rows, inputs], element-wise, so that the result is the same in any batch."""
        inputs = features.take(self._first, 1)
        inputs[:, self._differences] -= features.take(self._second, 1)
        inputs -= self._offsets
        inputs *= self._signs
        np.maximum(inputs, self._floors, out=inputs)
        return np.where(np.isnan(inputs), self.defaults, inputs)
