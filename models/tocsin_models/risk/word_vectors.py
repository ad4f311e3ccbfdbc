"""Unsupervised pretraining on a site's notes: term weights, and word vectors from two co-occurrence matrices."""

from collections.abc import Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional

from tocsin_models.risk.note_tokens import TERM_BUCKET_COUNT, WORD_BUCKET_COUNT, NoteBatch, Tokens

WORD_VECTOR_SIZE = 256
MIN_PATIENT_COUNT = 5
"""A bucket that occurs in the notes of fewer patients, such as a surname's, gets no weight and no vector."""
_MAX_SAMPLE_WORD_COUNT = 10_000_000
_CONTEXT_WORD_COUNT = 5000
# Subsampling of frequent words and smoothing of the context distribution, as in Levy, Goldberg and Dagan 2015.
_SUBSAMPLING_FREQUENCY = 3e-4
_CONTEXT_SMOOTHING_EXPONENT = 0.75
_VECTOR_STD = 0.5
_PATIENT_BATCH_SIZE = 256


class PretrainedTerms(NamedTuple):
    term_weights: torch.Tensor
    """[TERM_BUCKET_COUNT] inverse document frequencies."""
    word_vectors: torch.Tensor
    """[WORD_BUCKET_COUNT, WORD_VECTOR_SIZE]"""


def _compute_term_weights(notes_by_patient: Sequence[Sequence[Tokens]]) -> torch.Tensor:
    """Return the inverse document frequencies, with all the notes of a patient as one document."""
    patient_counts = np.zeros(TERM_BUCKET_COUNT)
    for documents in batched(map(np.concatenate, notes_by_patient), _PATIENT_BATCH_SIZE):
        patient_counts += np.bincount(NoteBatch.from_notes(documents).count_terms().indices, None, TERM_BUCKET_COUNT)
    weights = 1 + np.log((1 + len(notes_by_patient)) / (1 + patient_counts))
    return torch.from_numpy(weights * (patient_counts >= MIN_PATIENT_COUNT)).float()


def _compute_row_vectors(matrix: Any, singular_value_exponent: float) -> torch.Tensor:
    """Return a unit vector of half the word vector size for each row, by truncated SVD. An empty row gets zeros."""
    # Serving imports this module without scikit-learn, which only training needs.
    from sklearn.utils.extmath import randomized_svd

    vectors = torch.zeros(matrix.shape[0], WORD_VECTOR_SIZE // 2)
    if len(rows := np.flatnonzero(matrix.sum(1))):
        left, singular_values, _ = randomized_svd(matrix.tocsr()[rows], vectors.shape[1], n_iter=2, random_state=0)
        # Templated notes give a matrix of low rank, whose remaining components are rounding errors.
        scales = singular_values**singular_value_exponent * (singular_values > 1e-4 * singular_values[0])
        vectors[torch.from_numpy(rows), : len(scales)] = torch.from_numpy(left * scales).float()
    return functional.normalize(vectors)


def _build_word_note_matrix(batch: NoteBatch, word_weights: torch.Tensor) -> Any:
    """Return [words, notes] TF-IDF values. Words with similar rows share a topic."""
    matrix = batch.count_terms()[:, :WORD_BUCKET_COUNT]
    matrix.data = np.log1p(matrix.data) * word_weights.numpy()[matrix.indices]
    return matrix.T.multiply(1 / np.sqrt(matrix.power(2).sum(1)).clip(1e-6))


def _build_word_context_matrix(batch: NoteBatch, word_weights: torch.Tensor, generator: np.random.Generator) -> Any:
    """Return the [words, context words] positive pointwise mutual information of occurring in one sentence."""
    words = batch.words.numpy()
    frequencies = np.bincount(words, minlength=WORD_BUCKET_COUNT) / len(words)
    is_known = word_weights.numpy() > 0
    is_sampled = is_known[words] & (generator.random(len(words)) ** 2 * frequencies[words] < _SUBSAMPLING_FREQUENCY)
    counts = sparse.csr_array(
        (np.ones(is_sampled.sum(), np.float32), (batch.sentence_indices.numpy()[is_sampled], words[is_sampled])),
        (len(batch.note_indices), WORD_BUCKET_COUNT),
    )
    context_words = np.argsort(-frequencies * is_known, kind="stable")[:_CONTEXT_WORD_COUNT]
    matrix = (counts.T @ counts[:, context_words]).tocoo()
    context_counts = matrix.sum(0) ** _CONTEXT_SMOOTHING_EXPONENT
    expected_counts = matrix.sum(1)[matrix.row] * context_counts[matrix.col] / context_counts.sum()
    matrix.data = np.log(matrix.data / expected_counts).clip(0)
    matrix.eliminate_zeros()
    return matrix


def pretrain_terms(notes_by_patient: Sequence[Sequence[Tokens]]) -> PretrainedTerms:
    """The result is deterministic. The vectors are fitted on a sample of the notes, which bounds the memory."""
    term_weights, generator = _compute_term_weights(notes_by_patient), np.random.default_rng(0)
    word_weights = term_weights[:WORD_BUCKET_COUNT]
    notes = [note for patient_notes in notes_by_patient for note in patient_notes]
    sample_size = max(1, len(notes) * _MAX_SAMPLE_WORD_COUNT // sum(map(len, notes)))
    batch = NoteBatch.from_notes([notes[index] for index in generator.permutation(len(notes))[:sample_size]])
    vectors = torch.hstack(
        [
            _compute_row_vectors(_build_word_context_matrix(batch, word_weights, generator), 0.5),
            _compute_row_vectors(_build_word_note_matrix(batch, word_weights), 0),
        ]
    )
    if (has_vector := vectors.any(1)).any():
        centred = vectors[has_vector] - vectors[has_vector].mean(0)
        vectors[has_vector] = _VECTOR_STD * centred / centred.std().clamp_min(1e-3)
    return PretrainedTerms(term_weights, vectors)
