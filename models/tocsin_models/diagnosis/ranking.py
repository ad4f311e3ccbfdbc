"""Ranking features for every disease, their weighted sum, and score fusion across episodes.

For prose, a disease's score is its prior plus one term for each word and finding. No term depends on the rest of the
query, so adding a finding cannot dilute the others or change their weights.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from tocsin_models.common.sparse import (
    Floats,
    Matrix,
    build_matrix,
    keep_top_k,
    map_values,
    normalize_rows,
    scale_columns,
)
from tocsin_models.diagnosis.mining import BUCKET_COUNT, apply_sublinear_tf, compute_buckets
from tocsin_models.diagnosis.phenotypes import Phenotypes
from tocsin_models.diagnosis.query import Episode, merge_episodes
from tocsin_models.diagnosis.search_data import SearchData

# Fitted by `tocsin calibrate diagnosis`. For prose: (weight with no case reports, weight with many).
PROSE_WEIGHTS: dict[str, tuple[float, float]] = {
    "profile": (0.67, 0.82),
    "word_likelihood": (0.28, 0.15),
    "unmatched_words": (0.31, 0.35),
    "likelihood": (0.22, 0.28),
    "cases": (0, 0.88),
    "mentions": (0.34, 0),
    "has_presentation": (1.26, 0.58),
    "too_old": (0.6, 0.43),
    "cohort_prior": (0.2, 0.2),
    "denied": (0.5, 0.5),
    "omim_only": (1, 1),
}
CODED_WEIGHTS = {
    "likelihood": 1.95,
    "closeness": 10.16,
    "size": 3.07,
    "cohort": 0.49,
    "exclusions": 0.61,
    "omim_only": 0.5,
}
TIMELINE_WEIGHT = 0.25
# Bounds the penalty from one episode, which may have an unrelated cause.
_PROBABILITY_FLOOR = 1e-5
_EPISODE_BATCH_SIZE = 64
_MAX_QUERY_WORDS = 300
# The word count of a typical case on which the weights were fitted. Scores of longer queries are scaled down.
_TYPICAL_WORD_COUNT = 100
_FEW_CASES, _MANY_CASES = 200, 10_000

Features = dict[str, Floats]


class Queries(NamedTuple):
    observed: Matrix
    excluded: Matrix
    words: Matrix
    """TF-IDF weights of the words that some disease has."""

    @classmethod
    def from_episodes(cls, episodes: Sequence[Episode], search_data: SearchData) -> "Queries":
        def build_count_matrix(columns_by_row: Sequence[Collection[Any]], width: int) -> Matrix:
            row_indices = np.repeat(np.arange(len(columns_by_row)), list(map(len, columns_by_row)))
            return build_matrix(
                row_indices,
                np.concatenate([np.fromiter(columns, np.int64) for columns in columns_by_row]),
                1,
                (len(columns_by_row), width),
            )

        term_count, literature = len(search_data.names.terms), search_data.literature
        offsets = literature.likelihoods.indptr
        buckets = (compute_buckets(np.array(episode.keys, np.uint64)) for episode in episodes)
        counts = build_count_matrix([row[offsets[row + 1] > offsets[row]] for row in buckets], BUCKET_COUNT)
        words = scale_columns(apply_sublinear_tf(counts), literature.rarity)
        return cls(
            build_count_matrix([episode.observed for episode in episodes], term_count),
            build_count_matrix([episode.excluded - episode.observed for episode in episodes], term_count),
            words * map_values(keep_top_k(normalize_rows(words), _MAX_QUERY_WORDS), np.ones_like),
        )

    @property
    def word_counts(self) -> Floats:
        return np.asarray(np.diff(self.words.indptr)[:, None], np.float32)


def multiply_rows(words: Matrix, word_matrix: Matrix) -> Floats:
    return np.stack(
        [
            words.data[start:end] @ word_matrix[words.indices[start:end]]
            for start, end in zip(words.indptr, words.indptr[1:], strict=False)
        ]
    )


def compute_prose_features(queries: Queries, age_years: float | Floats, search_data: SearchData) -> Features:
    """Return the features by name, each of shape [queries, diseases] or [diseases]. Higher is more probable."""
    literature, phenotypes, priors = search_data.literature, search_data.phenotypes, search_data.priors
    return {
        "profile": multiply_rows(queries.words, literature.profiles),
        "word_likelihood": multiply_rows(map_values(queries.words, np.ones_like), literature.likelihoods),
        "unmatched_words": -queries.word_counts * literature.expected,
        "likelihood": phenotypes.compute_likelihood(queries.observed),
        "cases": np.log1p(priors.cases),
        "mentions": np.log1p(priors.mentions),
        "has_presentation": priors.has_presentation,
        "too_old": -np.log((age_years + 5) / (priors.oldest_years + 5)).clip(0),
        "cohort_prior": np.log1p(priors.cohort),
        "denied": -phenotypes.compute_contradiction(queries.excluded),
        "omim_only": -priors.is_omim_only,
    }


def compute_coded_features(queries: Queries, phenotypes: Phenotypes, cohort_sizes: Floats) -> Features:
    """Return the features of a list of HPO terms that depend on the annotations."""
    # Coded terms are more numerous and more correlated than those found in prose, so their sum is tempered.
    temperatures = np.sqrt(queries.observed.sum(1) + 1)[:, None]
    return {
        "likelihood": phenotypes.compute_likelihood(queries.observed) / temperatures,
        "closeness": phenotypes.compute_similarity(queries.observed),
        "size": np.log1p(phenotypes.sizes),
        "cohort": np.log1p(cohort_sizes),
        "exclusions": (queries.excluded @ phenotypes.exclusions).toarray(),
    }


def compute_features(queries: Queries, age_years: float | Floats, search_data: SearchData, has_prose: bool) -> Features:
    if has_prose:
        return compute_prose_features(queries, age_years, search_data)
    priors = search_data.priors
    return compute_coded_features(queries, search_data.phenotypes, priors.cohort) | {"omim_only": priors.is_omim_only}


def get_weights(search_data: SearchData, has_prose: bool) -> dict[str, float]:
    """For prose, interpolate by the count of indexed case reports."""
    if not has_prose:
        return CODED_WEIGHTS
    fraction = min(1, np.log1p(search_data.priors.cases.sum() / _FEW_CASES) / np.log1p(_MANY_CASES / _FEW_CASES))
    return {name: float(first + fraction * (last - first)) for name, (first, last) in PROSE_WEIGHTS.items()}


def combine_features(features: Features, weights: dict[str, float]) -> Floats:
    return np.asarray(sum(weights[name] * feature for name, feature in features.items()), np.float32)


def _compute_softmax(scores: Floats) -> Floats:
    exponentials = np.exp(scores - scores.max(-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(-1, keepdims=True))


def _score_episodes(episodes: Sequence[Episode], age_years: float | None, search_data: SearchData) -> Iterator[Floats]:
    has_prose = any(episode.has_prose for episode in episodes)
    weights = get_weights(search_data, has_prose)
    for batch in batched(episodes, _EPISODE_BATCH_SIZE):
        queries = Queries.from_episodes(batch, search_data)
        scores = combine_features(compute_features(queries, age_years or 0, search_data, has_prose), weights)
        yield from scores / np.sqrt((queries.word_counts / _TYPICAL_WORD_COUNT).clip(1))


def rank_diseases(episodes: Sequence[Episode], age_years: float | None, search_data: SearchData) -> Floats:
    """Return each disease's probability, fusing the scores of the merged record and each episode with findings."""
    informative_episodes = [episode for episode in episodes if episode.observed] if len(episodes) > 1 else []
    scores = _score_episodes([merge_episodes(episodes), *informative_episodes], age_years, search_data)
    fused_scores = next(scores)
    episode_weights = np.sqrt([len(episode.observed) for episode in informative_episodes])
    for weight, episode_scores in zip(episode_weights / episode_weights.sum(), scores, strict=True):
        log_probabilities = np.log(_compute_softmax(episode_scores) + _PROBABILITY_FLOOR)
        fused_scores = fused_scores + TIMELINE_WEIGHT * weight * log_probabilities
    return _compute_softmax(fused_scores)
