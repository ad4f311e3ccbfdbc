"""Training of each outcome's gradient-boosted trees: row sampling and sample weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import lightgbm
import numpy as np
from numpy.typing import NDArray

from tocsin_models.risk.cohort import Cohort, Head, Ints
from tocsin_models.risk.evaluation.alert_simulation import WINDOW_HOURS
from tocsin_models.risk.features import Floats
from tocsin_models.risk.labels import OUTCOME_RULES
from tocsin_models.risk.tree_inputs import TreeInputs
from tocsin_models.risk.trees import MAX_LEAVES, TreeEnsemble

# Rows are subsampled to about these counts, because consecutive hours are highly correlated.
_NEGATIVE_ROWS = 150_000
_POSITIVE_ROWS = 70_000
_ROWS_PER_STAY = 6
_PEAK_SOFTMAX_SCALE = 2
_CASE_WEIGHT = 8
_FEW_CASES = 1000
# Kidney injury is a rise over the lowest creatinine so far, so a low or falling value can make it more likely.
_FREE_SIGNALS = {"kidney_injury": ("creatinine", "urea_nitrogen")}
_LIGHTGBM_PARAMETERS = {
    "objective": "cross_entropy",
    "learning_rate": 0.06,
    "num_leaves": MAX_LEAVES,
    "feature_fraction": 0.15,
    "bagging_fraction": 0.7,
    "bagging_freq": 1,
    "max_bin": 31,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_TREE_COUNT = 360

Sample = tuple[Floats, NDArray[Any], NDArray[Any]]
"""Features, labels and weights."""


def train_booster(
    sample: Sample, seed: int, constraints: Sequence[int] = (), *, has_few_cases: bool = False
) -> TreeEnsemble:
    """Train one LightGBM booster. `has_few_cases` selects smaller trees with random splits, which overfit less."""
    features, labels, weights = sample
    # Rows of one stay are correlated, so a leaf needs enough rows to span several patients.
    min_leaf_rows = min(300, max(5, len(labels) // 120))
    parameters = _LIGHTGBM_PARAMETERS | {"min_data_in_leaf": min_leaf_rows, "lambda_l2": min_leaf_rows, "seed": seed}
    if any(constraints):
        parameters |= {"monotone_constraints": list(constraints)}
    if has_few_cases:
        parameters |= {"num_leaves": MAX_LEAVES // 2, "extra_trees": True, "learning_rate": 0.08}
    return TreeEnsemble(
        [lightgbm.train(parameters, lightgbm.Dataset(features, labels, weight=weights), _TREE_COUNT).model_to_string()]
    )


class FeatureTable(NamedTuple):
    cohort: Cohort
    features: Floats


def _get_stay_sampling_probabilities(cohort: Cohort) -> NDArray[Any]:
    """Later hours are sampled more often, because their features cover more data."""
    stay_lengths = np.diff(cohort.starts)[cohort.row_stays]
    return np.asarray(3 * _ROWS_PER_STAY * (((cohort.row_hours + 1) / stay_lengths) ** 2 + 0.03) / stay_lengths)


def _get_hourly_sampling_probabilities(targets: Floats, is_near_onset: NDArray[np.bool_]) -> NDArray[Any]:
    importance = np.where(is_near_onset, 1, np.nan_to_num(targets))
    negative_probability = _NEGATIVE_ROWS / max(1, int((targets == 0).sum()))
    return np.maximum(_POSITIVE_ROWS * importance / importance.sum(), negative_probability).clip(max=1)


def _compute_peak_weights(logits: NDArray[Any], stays: Ints, is_in_window: NDArray[np.bool_]) -> NDArray[Any]:
    """Give each positive stay the same total weight, concentrated by softmax on its highest-scoring hours."""
    peak_weights = np.where(is_in_window, np.exp(_PEAK_SOFTMAX_SCALE * logits), 0)
    return np.asarray(_CASE_WEIGHT * peak_weights / np.bincount(stays, peak_weights)[stays].clip(1e-30))


def train_trees(tables: Sequence[FeatureTable], heads: Sequence[Head], inputs: TreeInputs, seed: int) -> TreeEnsemble:
    """Train the trees that `heads`, the horizons of one outcome, share. The target is the mean of their labels.

    If an outcome occurs once and has a horizon up to `WINDOW_HOURS`, a second booster is weighted to detect each
    patient once, which reduces false alerts.
    """
    cohorts, outcome, is_per_stay = [table.cohort for table in tables], heads[0].outcome, heads[0].horizon == "stay"
    targets = np.concatenate([np.mean([cohort.labels[head] for head in heads], 0) for cohort in cohorts])
    if is_per_stay:
        probabilities = np.concatenate([_get_stay_sampling_probabilities(cohort) for cohort in cohorts])
    else:
        hours_to_onset = np.concatenate([cohort.hours_to_onset[outcome] for cohort in cohorts])
        is_near_onset = np.isfinite(targets) & (hours_to_onset <= heads[0].hours)
        probabilities = _get_hourly_sampling_probabilities(targets, is_near_onset)
    is_sampled = np.isfinite(targets) & (np.random.default_rng(seed).random(len(targets)) < probabilities)
    masks = np.split(is_sampled, np.cumsum([len(table.features) for table in tables])[:-1])
    features = np.concatenate(
        [inputs.transform(table.features[mask]) for table, mask in zip(tables, masks, strict=True)]
    )
    weights = np.ones(len(features)) if is_per_stay else 1 / probabilities[is_sampled]
    constraints = inputs.get_monotone_constraints(_FREE_SIGNALS.get(outcome, ()))
    stays = np.cumsum(np.concatenate([cohort.row_hours == 0 for cohort in cohorts]))
    has_few_cases = is_per_stay or len(np.unique(stays[targets > 0])) < _FEW_CASES
    trees = train_booster((features, targets[is_sampled], weights), seed, constraints, has_few_cases=has_few_cases)
    if heads[0].hours > WINDOW_HOURS or outcome in OUTCOME_RULES:
        return trees
    hours_to_onset = hours_to_onset[is_sampled]
    is_in_window = (hours_to_onset >= 0) & (hours_to_onset <= WINDOW_HOURS)
    peak_weights = _compute_peak_weights(trees.compute_logits(features), stays[is_sampled], is_in_window)
    weights = np.where(is_in_window, peak_weights, weights * (hours_to_onset >= 0))
    return trees + train_booster((features, is_in_window, weights), seed, constraints)
