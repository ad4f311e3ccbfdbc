"""Builds the word statistics of each disease, from its descriptions and its case reports."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tocsin_models.common.sparse import (
    Floats,
    Matrix,
    build_matrix,
    keep_top_k,
    map_values,
    normalize_rows,
    scale_columns,
    scale_rows,
)
from tocsin_models.diagnosis.bundle import read_word_counts
from tocsin_models.diagnosis.mining import (
    BUCKET_COUNT,
    MinedFeatures,
    MinedSegment,
    apply_sublinear_tf,
    count_words,
    sum_by_disease,
)
from tocsin_models.diagnosis.search_data import Literature
from tocsin_models.notes.tokenizer import TokenBatch

_MAX_INDEXED_WORDS = 100
# The weight of one description in the document frequencies, relative to one case report.
_DESCRIPTION_WEIGHT = 0.05
_PRIOR_CASE_COUNT = 3


class DescriptionWords(NamedTuple):
    """[diseases, words] matrices."""

    counts: Matrix
    """Weighted counts in the name, definition, annotations and indexed descriptions."""
    findings: Matrix
    exposures: Matrix
    """`findings` and `exposures` are the counts in the bundled presentations."""


def _binarize(counts: Matrix) -> Matrix:
    return map_values(counts, np.ones_like)


def _estimate_word_probabilities(segments: Sequence[MinedSegment], description_counts: Matrix) -> Floats:
    """Return the fraction of case reports that have each word. The bundled counts are the prior."""
    word_counts = read_word_counts()
    buckets = count_words(TokenBatch.from_texts(word_counts.counts), len(word_counts.counts))
    bundled_frequencies = (np.array(list(word_counts.counts.values())) @ buckets).clip(max=word_counts.report_count)
    document_frequencies = sum(
        (segment.is_case @ _binarize(segment.mined.words) for segment in segments),
        bundled_frequencies + _DESCRIPTION_WEIGHT * _binarize(description_counts).sum(0),
    )
    document_count = sum(
        (int(segment.is_case.sum()) for segment in segments),
        word_counts.report_count + _DESCRIPTION_WEIGHT * description_counts.shape[0],
    )
    return np.asarray((document_frequencies + 0.3) / (document_count + 1), np.float32)


def _compute_word_presence(mined: MinedFeatures) -> Matrix:
    """A word after the opening, which may be about treatment or outcome, has half the weight."""
    return 0.5 * (_binarize(mined.words) + _binarize(mined.opening_words))


def build_literature(
    segments: Sequence[MinedSegment], descriptions: DescriptionWords, case_counts: Floats
) -> Literature:
    shape = descriptions.counts.shape
    word_probabilities = _estimate_word_probabilities(segments, descriptions.counts)
    idf = -np.log(word_probabilities)

    def compute_tfidf(counts: Matrix) -> Matrix:
        return normalize_rows(scale_columns(apply_sublinear_tf(counts), idf))

    log_counts = map_values(descriptions.counts, np.log1p) + 1.5 * _binarize(
        descriptions.findings + descriptions.exposures
    )
    profiles = 2 * normalize_rows(scale_columns(log_counts, idf)) + sum_by_disease(
        segments, "is_case", lambda mined: compute_tfidf(mined.words), shape
    )
    probabilities = (
        map_values(descriptions.counts, lambda counts: 0.4 * counts / (1 + counts))
        .maximum(0.5 * _binarize(descriptions.findings))
        .maximum(0.3 * _binarize(descriptions.exposures))
        .maximum(
            scale_rows(
                sum_by_disease(segments, "is_case", _compute_word_presence, shape),
                1 / (case_counts + _PRIOR_CASE_COUNT),
            )
        )
    )
    likelihoods = map_values(scale_columns(probabilities, 0.5 / (word_probabilities + 1e-3)), np.log1p)
    active_rows = [(segment, np.flatnonzero(segment.is_case | segment.is_description)) for segment in segments]
    postings = [
        keep_top_k(compute_tfidf(segment.mined.words[rows]), _MAX_INDEXED_WORDS) for segment, rows in active_rows
    ]
    subjects = [segment.mined.diseases[rows] for segment, rows in active_rows]
    return Literature(
        idf,
        normalize_rows(profiles).T.tocsr(),
        likelihoods.T.tocsr(),
        (likelihoods @ word_probabilities / word_probabilities.sum()).astype(np.float32),
        sparse.vstack([build_matrix([], [], 0, (0, BUCKET_COUNT)), *postings]).T.tocsr(),
        sparse.vstack([build_matrix([], [], 0, (0, shape[0])), *subjects]).T.tocsr(),
        np.concatenate([np.empty(0, "S1"), *(segment.ids[rows] for segment, rows in active_rows)]),
        np.concatenate([np.empty(0, "S1"), *(segment.titles[rows] for segment, rows in active_rows)]),
    )
