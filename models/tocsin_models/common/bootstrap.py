"""Metrics with 95% confidence intervals, from a bootstrap over patients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

_RESAMPLE_COUNT = 1000
Floats = NDArray[np.float64]


def compute_bootstrap_weights(patients: Sequence[Any] | NDArray[Any], resample_count: int = _RESAMPLE_COUNT) -> Floats:
    """Return [1 + resample_count, rows] counts of how often each row is drawn. Row 0 is the original sample."""
    _, patient_indices = np.unique(np.asarray(patients), return_inverse=True)
    patient_count = int(patient_indices.max()) + 1
    draws = np.random.default_rng(0).multinomial(
        patient_count, np.full(patient_count, 1 / patient_count), resample_count
    )
    return np.vstack([np.ones(patient_count), draws])[:, patient_indices]


def divide_or_nan(numerator: Floats, denominator: Floats) -> Floats:
    return np.asarray(
        np.divide(numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator > 0)
    )


def compute_auroc(
    labels: NDArray[np.bool_], scores: NDArray[Any], weights: Floats, weight_columns: NDArray[Any] | None = None
) -> Floats:
    """Return one AUROC per row of `weights`. A tied pair of scores counts as 0.5.

    `weight_columns` gives each score's column of `weights`, if scores share columns.
    """
    # Only the position among the positive scores matters: each is a bin, and so is each gap between them.
    positive_scores = np.unique(scores[labels])
    bins = np.searchsorted(positive_scores, scores, "left") + np.searchsorted(positive_scores, scores, "right")
    columns = np.arange(len(scores)) if weight_columns is None else weight_columns
    shape = weights.shape[1], 2 * len(positive_scores) + 1
    positives, negatives = (
        weights @ csr_array((np.ones(class_mask.sum()), (columns[class_mask], bins[class_mask])), shape)
        for class_mask in (labels, ~labels)
    )
    return divide_or_nan(
        (positives * (negatives.cumsum(1) - negatives / 2)).sum(1), positives.sum(1) * negatives.sum(1)
    )


def compute_mean(values: NDArray[Any], weights: Floats) -> Floats:
    return divide_or_nan(weights @ values, weights.sum(1))


def compute_classification_metrics(
    labels: NDArray[np.bool_], predictions: NDArray[np.bool_], weights: Floats
) -> dict[str, Floats]:
    true_positives, false_positives, false_negatives, true_negatives = (
        weights @ cell_mask
        for cell_mask in (labels & predictions, ~labels & predictions, labels & ~predictions, ~labels & ~predictions)
    )
    marginal_product = (
        (true_positives + false_positives)
        * (true_positives + false_negatives)
        * (true_negatives + false_positives)
        * (true_negatives + false_negatives)
    )
    return {
        "sensitivity": divide_or_nan(true_positives, true_positives + false_negatives),
        "specificity": divide_or_nan(true_negatives, true_negatives + false_positives),
        "f1": divide_or_nan(2 * true_positives, 2 * true_positives + false_positives + false_negatives),
        "mcc": np.nan_to_num(
            divide_or_nan(
                true_positives * true_negatives - false_positives * false_negatives, np.sqrt(marginal_product)
            )
        ),
    }


def summarize_metrics(**metrics: Floats) -> dict[str, Any]:
    """Return each metric's point estimate under `NAME`, and its confidence interval under `NAME_interval`."""
    row: dict[str, Any] = {}
    for name, values in metrics.items():
        if np.isfinite(values[0]):
            row[name] = round(float(values[0]), 4)
            row[f"{name}_interval"] = np.nanquantile(values, [0.025, 0.975]).round(4).tolist()
    return row
