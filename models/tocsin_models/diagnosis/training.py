"""Fits the ranking feature weights, and estimates their performance by cross-validation by paper."""

import random
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax

from tocsin_models.common import bootstrap
from tocsin_models.common.sparse import Floats
from tocsin_models.diagnosis.evaluation.cases import TWO_EPISODES, Case, CaseScorer, compute_ranks
from tocsin_models.diagnosis.ranking import combine_features, get_weights
from tocsin_models.diagnosis.search_data import SearchData

_SHORTLIST_SIZE = 200
_MAX_CASES = 1000
_FOLD_COUNT = 5
# Exponent of the generalized cross-entropy. With plain cross-entropy, mislabelled cases and outliers would dominate.
_LOSS_EXPONENT = 0.3
_WEIGHT_DECAY = 0.002
# Labels from one vocabulary carry no information about diseases outside it. Authors deny the findings of the disease
# that they suspect, so published cases would give a denial no weight. `cohort_prior` serves typed lists of
# phenotypes, which the tables of prose do not have.
_FIXED_WEIGHT_FEATURES = ("omim_only", "denied", "cohort_prior")


class _Shortlists(NamedTuple):
    features: Floats
    """[cases, shortlist, features]"""
    true_indices: NDArray[np.int64]
    papers: NDArray[np.str_]
    tasks: NDArray[np.str_]


def _build_shortlists(scorer: CaseScorer, cases: Sequence[Case], names: Sequence[str]) -> _Shortlists:
    candidates, feature_batches, shortlist_batches = scorer.get_candidate_mask(cases[0]), [], []
    for features in scorer.compute_features(cases):
        scores = combine_features(features, get_weights(scorer.search_data, cases[0].has_prose))
        shortlist = np.argpartition(np.where(candidates, -scores, np.inf), _SHORTLIST_SIZE)[:, :_SHORTLIST_SIZE]
        shortlist_features = np.stack([np.take_along_axis(features[name], shortlist, 1) for name in names], -1)
        feature_batches.append(shortlist_features - shortlist_features.mean(1, keepdims=True))
        shortlist_batches.append(shortlist)
    is_true = np.concatenate(shortlist_batches) == scorer.get_true_indices(cases)[:, None]
    return _Shortlists(
        np.concatenate(feature_batches).astype(np.float32),
        np.where(is_true.any(1), is_true.argmax(1), -1),
        np.array([case.paper for case in cases]),
        np.array([case.task for case in cases]),
    )


def _fit_weights(shortlists: _Shortlists, is_training: NDArray[np.bool_], is_used: NDArray[np.bool_]) -> Floats:
    """No weight is negative, so that no kind of evidence has the opposite of its meaning."""
    is_training = is_training & (shortlists.true_indices >= 0)
    features, true_indices = shortlists.features[is_training], shortlists.true_indices[is_training]
    _, paper_indices, case_counts = np.unique(shortlists.papers[is_training], return_inverse=True, return_counts=True)
    sample_weights = case_counts[paper_indices] ** -0.5
    sample_weights /= sample_weights.sum()
    scale, rows = is_used / (features.std((0, 1)) + 1e-3), np.arange(len(true_indices))

    def compute_loss(weights: Any) -> tuple[float, Any]:
        probabilities = softmax(features @ (weights * scale).astype(np.float32), 1)
        weighted_likelihoods = sample_weights * probabilities[rows, true_indices] ** _LOSS_EXPONENT
        gradient = (
            np.tensordot((weighted_likelihoods[:, None] * probabilities).astype(np.float32), features, 2)
            - weighted_likelihoods @ features[rows, true_indices]
        )
        return (
            _WEIGHT_DECAY * weights @ weights - weighted_likelihoods.sum() / _LOSS_EXPONENT,
            gradient * scale + 2 * _WEIGHT_DECAY * weights,
        )

    result = minimize(compute_loss, np.zeros(len(scale)), jac=True, bounds=[(0, None)] * len(scale), tol=1e-5)
    return np.asarray(result.x * scale, np.float32)


def _cross_validate(shortlists: _Shortlists, is_used: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return each case's reciprocal rank under weights that were fitted without its paper."""
    folds = np.array([zlib.adler32(paper.encode()) % _FOLD_COUNT for paper in shortlists.papers])
    scores = np.zeros(shortlists.features.shape[:2], np.float32)
    for fold in np.unique(folds):
        scores[folds == fold] = shortlists.features[folds == fold] @ _fit_weights(shortlists, folds != fold, is_used)
    return 1 / compute_ranks(scores, shortlists.true_indices)


def _calibrate_tasks(scorer: CaseScorer, tasks: Sequence[Sequence[Case]]) -> Iterator[dict[str, Any]]:
    search_data, has_prose = scorer.search_data, tasks[0][0].has_prose
    names = [name for name in get_weights(search_data, has_prose) if name not in _FIXED_WEIGHT_FEATURES]
    groups = [_build_shortlists(scorer, cases, names) for cases in tasks]
    shortlists = _Shortlists(*map(np.concatenate, zip(*groups, strict=True)))
    labels = {"index": "with case reports" if search_data.priors.cases.any() else "no case reports"}
    all_cases, all_features = np.ones(len(shortlists.papers), bool), np.ones(len(names), bool)
    weights = _fit_weights(shortlists, all_cases, all_features)
    for name, weight in zip(names, weights.tolist(), strict=True):
        ablated_weights = _fit_weights(shortlists, all_cases, np.not_equal(names, name))
        ablated_ranks = compute_ranks(shortlists.features @ ablated_weights, shortlists.true_indices)
        yield labels | {
            "measure": "weights",
            "input": "prose" if has_prose else "coded",
            "evidence": name,
            "weight": round(weight, 2),
            "mrr_without": float((1 / ablated_ranks).mean()),
        }
    fitted = 1 / compute_ranks(shortlists.features @ weights, shortlists.true_indices)
    held_out = _cross_validate(shortlists, all_features)
    for task in np.unique(shortlists.tasks).tolist():
        is_selected = shortlists.tasks == task
        draws = bootstrap.compute_bootstrap_weights(shortlists.papers[is_selected])
        metrics = bootstrap.summarize_metrics(
            mrr_fitted=bootstrap.compute_mean(fitted[is_selected], draws),
            mrr_cross_validated=bootstrap.compute_mean(held_out[is_selected], draws),
        )
        yield labels | {"measure": "cross_validation", "task": task, "cases": int(is_selected.sum())} | metrics


def fit_feature_weights(
    tasks: Mapping[str, Sequence[Case]], search_data_variants: Sequence[SearchData]
) -> Iterator[dict[str, Any]]:
    """Fit the weights for prose on each of `search_data_variants`, and those for coded terms on the first."""
    sampled_tasks = [
        random.Random(0).sample(cases, min(len(cases), _MAX_CASES))
        for task, cases in tasks.items()
        if task != TWO_EPISODES
    ]
    for has_prose, variants in ((True, search_data_variants), (False, search_data_variants[:1])):
        if selected_tasks := [cases for cases in sampled_tasks if cases[0].has_prose == has_prose]:
            for search_data in variants:
                yield from _calibrate_tasks(CaseScorer(search_data), selected_tasks)
