"""Compares a model's recent inputs, scores and agreement with reports with those of its calibration data."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, NonNegativeInt, model_validator

from tocsin.common.config_model import ConfigModel
from tocsin_models.common.proportions import compute_wilson_interval

MIN_PATIENT_COUNT = 20
_BIN_COUNT = 10
_MIN_STABILITY_INDEX = 0.25
"""The customary limit of a major shift."""
_CHI_SQUARED_LIMIT = 21.7
"""The 99th percentile for 9 degrees of freedom."""
_MIN_BIN_FRACTION = 0.005

DriftKind = Literal["input", "score", "sensitivity", "specificity"]


def _compute_bin_fractions(values: ArrayLike, edges: Sequence[float]) -> NDArray[np.float64]:
    counts = np.bincount(np.searchsorted(edges, np.ravel(values), "right"), minlength=len(edges) + 1)
    return np.asarray(counts / counts.sum())


class Distribution(ConfigModel, frozen=True):
    edges: tuple[float, ...]
    fractions: tuple[float, ...]
    """One more than `edges`."""
    patient_count: int = Field(ge=1)

    @model_validator(mode="after")
    def _validate_lengths(self) -> Self:
        if len(self.fractions) != len(self.edges) + 1:
            raise ValueError("fractions must have one more item than edges")
        return self

    @classmethod
    def from_values(cls, values: NDArray[np.floating], patient_count: int) -> Self:
        """The bins are deciles. An edge lies just below its quantile, so that rounding moves no charted value."""
        quantiles = np.unique(np.quantile(values.astype(float), np.arange(1, _BIN_COUNT) / _BIN_COUNT))
        edges = tuple(dict.fromkeys(float(f"{quantile - 1e-4 * abs(quantile):.6g}") for quantile in quantiles))
        fractions = _compute_bin_fractions(values, edges).round(4)
        return cls(edges=edges, fractions=tuple(fractions.tolist()), patient_count=patient_count)


class Agreement(ConfigModel, frozen=True):
    """Counts of images, by the report's label."""

    positives: NonNegativeInt
    true_positives: NonNegativeInt
    negatives: NonNegativeInt
    true_negatives: NonNegativeInt

    @classmethod
    def from_labels(cls, truth: NDArray[np.bool_], is_positive: NDArray[np.bool_]) -> Self:
        return cls(
            positives=int(truth.sum()),
            true_positives=int((truth & is_positive).sum()),
            negatives=int((~truth).sum()),
            true_negatives=int((~truth & ~is_positive).sum()),
        )


class DriftReference(ConfigModel, frozen=True):
    """What one model version saw and scored in its calibration data."""

    inputs: dict[str, Distribution] = Field(default={})
    scores: dict[str, Distribution] = Field(default={})
    agreement: dict[str, Agreement] = Field(default={})


class DriftResult(NamedTuple):
    model_version: str
    kind: DriftKind
    name: str
    value: float
    """The population stability index, or the change of the sensitivity or specificity."""
    is_drifting: bool


def compare_distribution(reference: Distribution, values: Sequence[float], patient_count: int) -> tuple[float, bool]:
    """Return the population stability index, and whether it is both large and unlikely to be chance.

    One patient's values are correlated, so the sample sizes are the counts of patients.
    """
    expected = np.maximum(reference.fractions, _MIN_BIN_FRACTION)
    observed = np.maximum(_compute_bin_fractions(values, reference.edges), _MIN_BIN_FRACTION)
    index = float(((observed - expected) * np.log(observed / expected)).sum())
    chance_limit = _CHI_SQUARED_LIMIT * (1 / patient_count + 1 / reference.patient_count)
    return round(index, 3), index > max(_MIN_STABILITY_INDEX, chance_limit)


def compare_agreement(reference: Agreement, recent: Agreement) -> list[tuple[DriftKind, float, bool]]:
    """A rate drifts if its 95% interval lies wholly below the reference's."""
    counts: dict[DriftKind, list[tuple[int, int]]] = {
        "sensitivity": [(item.true_positives, item.positives) for item in (reference, recent)],
        "specificity": [(item.true_negatives, item.negatives) for item in (reference, recent)],
    }
    results = []
    for kind, ((reference_hits, reference_count), (hits, count)) in counts.items():
        if reference_count and count:
            reference_rate, rate = reference_hits / reference_count, hits / count
            lower_limit = compute_wilson_interval(reference_rate, reference_count)[0]
            results.append(
                (kind, round(rate - reference_rate, 3), compute_wilson_interval(rate, count)[1] < lower_limit)
            )
    return results
