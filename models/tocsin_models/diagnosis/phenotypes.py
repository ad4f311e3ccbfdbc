"""Scores diseases against a set of phenotypes, using the ontology and term co-occurrence."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tocsin_models.common.sparse import Floats, Matrix, build_matrix, map_values, normalize_rows, scale_columns

_DIMENSIONS = 128
_ANCESTOR_MATCH_WEIGHT = 0.4
# Smoothing prior. For a disease with few annotations, a missing term is penalized less and a match weighs more.
_PRIOR_ANNOTATION_COUNT = 10
_LIKELIHOOD_SCALE = 20
MIN_USUAL_FREQUENCY = 0.6


def _propagate_to_ancestors(frequencies: Matrix, ancestors: Matrix) -> Matrix:
    """Propagate `frequencies` to ancestor terms, combining the descendants by noisy-OR."""
    return map_values(
        map_values(frequencies, lambda values: np.log1p(-0.95 * values.clip(max=1))) @ ancestors,
        lambda values: -np.expm1(values),
    )


def _normalize_vectors(vectors: Floats) -> Floats:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9), np.float32)


def _apply_information_content(propagated: Matrix, background: Floats) -> Matrix:
    return normalize_rows(scale_columns(map_values(propagated, np.sqrt), -np.log(background)))


class Phenotypes(NamedTuple):
    ancestors: Matrix
    background: Floats
    """Each term's frequency over all diseases."""
    axes: Floats
    """[terms, dimensions] basis of a latent space in which co-occurring terms are close."""
    frequencies: Matrix
    """[terms, diseases]"""
    sizes: Floats
    vectors: Floats
    exclusions: Matrix
    """[terms, diseases] evidence from a term's absence: negative if the disease usually has it."""

    @classmethod
    def fit(cls, frequencies: Matrix, exclusions: Matrix, ancestors: Matrix) -> "Phenotypes":
        """Fit the model to `frequencies` and `exclusions`, which are [diseases, terms] matrices."""
        from scipy.linalg import qr

        propagated = _propagate_to_ancestors(frequencies, ancestors)
        background = ((propagated.sum(0) + 1) / (propagated.shape[0] + 2)).astype(np.float32)
        weighted = _apply_information_content(propagated, background)
        # Subspace iteration. Only the span of the leading singular vectors is needed.
        axes = np.random.default_rng(0).standard_normal((weighted.shape[1], _DIMENSIONS), np.float32)
        for _ in range(3):
            axes = qr(weighted.T @ (weighted @ axes), mode="economic")[0]
        unfitted = cls(ancestors, background, np.ascontiguousarray(axes), None, background, background, None)
        return unfitted.replace_diseases(frequencies, exclusions)

    def replace_diseases(self, frequencies: Matrix, exclusions: Matrix) -> "Phenotypes":
        propagated = _propagate_to_ancestors(frequencies, self.ancestors)
        vectors = _normalize_vectors(_apply_information_content(propagated, self.background) @ self.axes)
        return self._replace(
            frequencies=propagated.T.tocsr(), sizes=frequencies.sum(1), vectors=vectors, exclusions=exclusions.T.tocsr()
        )

    def compute_lifts(self, terms: NDArray[Any]) -> Matrix:
        """Return [terms, all terms] weights that convert a disease's ancestor frequencies to each term's lift."""
        exact_matches = build_matrix(
            range(len(terms)), terms, 1 - _ANCESTOR_MATCH_WEIGHT, (len(terms), len(self.background))
        )
        return scale_columns(exact_matches + _ANCESTOR_MATCH_WEIGHT * self.ancestors[terms], 1 / self.background)

    def compute_likelihood(self, observed: Matrix) -> Floats:
        """Return [queries, diseases] sums of the log likelihood ratios of the `observed` terms."""
        terms = np.unique(observed.indices)
        smoothed_sizes = (self.sizes + _PRIOR_ANNOTATION_COUNT).astype(np.float32)
        ratios = (self.compute_lifts(terms) @ self.frequencies).toarray()
        ratios *= _LIKELIHOOD_SCALE / smoothed_sizes
        ratios += np.sqrt(_PRIOR_ANNOTATION_COUNT / smoothed_sizes)
        # An annotated term never counts against its disease, however rare it is there.
        annotated = self.frequencies[terms].nonzero()
        ratios[annotated] = ratios[annotated].clip(1)
        return np.asarray(observed[:, terms] @ np.log(ratios, out=ratios))

    def compute_contradiction(self, excluded: Matrix) -> Floats:
        """Return [queries, diseases] sums of the frequencies of the `excluded` terms that a disease usually has."""
        terms = np.unique(excluded.indices)
        usual_frequencies = map_values(self.frequencies[terms], lambda values: values * (values >= MIN_USUAL_FREQUENCY))
        return np.asarray((excluded[:, terms] @ usual_frequencies).toarray())

    def compute_similarity(self, observed: Matrix) -> Floats:
        term_presence = map_values(observed @ self.ancestors, np.ones_like)
        return np.asarray(
            _normalize_vectors(_apply_information_content(term_presence, self.background) @ self.axes) @ self.vectors.T
        )
