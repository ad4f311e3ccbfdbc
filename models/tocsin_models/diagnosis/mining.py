"""Extracts the subject diseases, word counts and phenotypes from a batch of publications."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tocsin_models.common.sparse import Matrix, build_matrix, map_values, scale_rows
from tocsin_models.diagnosis.catalogue import Catalogue
from tocsin_models.diagnosis.ontology import read_ontology
from tocsin_models.notes.tokenizer import BOUNDARY_KEY, Keys, PhraseMatcher, TokenBatch, is_unambiguous_phrase

BUCKET_COUNT = 2**19
_HEADLINE_WEIGHT = 3
_OPENING_TOKEN_COUNT = 300
# Discounts a single mention in the text, which is usually a differential or past illness, not the diagnosis.
_MENTION_SMOOTHING = 2
# HPO synonyms that usually have a different meaning in clinical notes.
_AMBIGUOUS_SYNONYMS = {"sorting", "collecting", "tearing", "mouthing"}


class Publication(NamedTuple):
    id: str
    headline: str = ""
    """Title, keywords or summary. A disease mentioned here is probably the publication's subject."""
    text: str = ""
    """If `text` and `headline` are both empty, the entry deletes the indexed publication with the same id."""
    about: Sequence[str] = ()
    """Ids or names of the subject disease, if the source provides them."""
    is_description: bool = False
    """True for a general description of a disease, False for a case report."""


class MinedFeatures(NamedTuple):
    """Features of the publications that are about a disease in the catalogue."""

    rows: NDArray[Any]
    diseases: Matrix
    words: Matrix
    opening_words: Matrix
    """Word counts of the start of the text, where a case report has the presentation."""
    terms: Matrix


class MinedSegment(NamedTuple):
    mined: MinedFeatures
    is_case: NDArray[np.bool_]
    is_description: NDArray[np.bool_]
    """`is_case` and `is_description` are both False for a superseded publication."""
    ids: NDArray[Any]
    titles: NDArray[Any]


def sum_by_disease(
    segments: Sequence[MinedSegment],
    mask_name: str,
    get_matrix: Callable[[MinedFeatures], Matrix],
    shape: tuple[int, int],
) -> Matrix:
    """Sum `get_matrix` per disease, over the publications that the segment's `mask_name` field selects."""
    total = build_matrix([], [], 0, shape)
    for segment in segments:
        if (rows := np.flatnonzero(getattr(segment, mask_name))).size:
            total = total + segment.mined.diseases[rows].T.tocsr() @ get_matrix(segment.mined)[rows]
    return total


@cache
def build_phenotype_matcher() -> PhraseMatcher:
    term_labels = read_ontology().labels
    phrases = [(names[0], term_index) for term_index, names in enumerate(term_labels)]
    phrases += [
        (name, term_index)
        for term_index, names in enumerate(term_labels)
        for name in names[1:]
        if name.lower() not in _AMBIGUOUS_SYNONYMS
    ]
    return PhraseMatcher.from_phrases(
        [(name, term_index) for name, term_index in phrases if is_unambiguous_phrase(name)]
    )


def compute_buckets(keys: Keys) -> NDArray[np.int64]:
    return keys.view(np.int64) & (BUCKET_COUNT - 1)


def count_words(words: TokenBatch, text_count: int) -> Matrix:
    is_word = words.keys != BOUNDARY_KEY
    return build_matrix(
        words.text_indices[is_word], compute_buckets(words.keys[is_word]), 1, (text_count, BUCKET_COUNT)
    )


def count_mentions(matcher: PhraseMatcher, words: TokenBatch, shape: tuple[int, int]) -> Matrix:
    matches = matcher.find_matches(words.keys)
    return build_matrix(words.text_indices[matches.first_indices], matches.values, 1, shape)


def find_phenotype_terms(words: TokenBatch, text_count: int) -> Matrix:
    return map_values(
        count_mentions(build_phenotype_matcher(), words, (text_count, len(read_ontology().ids))), np.ones_like
    )


def apply_sublinear_tf(counts: Matrix) -> Matrix:
    return map_values(counts, lambda values: 1 + np.log(values))


def mine_publications(publications: Sequence[Publication], catalogue: Catalogue) -> MinedFeatures:
    shape = text_count, _ = len(publications), len(catalogue.diseases)
    headlines = TokenBatch.from_texts(publication.headline for publication in publications)
    texts = TokenBatch.from_texts(publication.text for publication in publications)
    headline_mentions, text_mentions = (
        apply_sublinear_tf(count_mentions(catalogue.mention_matcher, words, shape)) for words in (headlines, texts)
    )
    mention_scores = map_values(_HEADLINE_WEIGHT * headline_mentions + text_mentions, np.square)
    is_labelled = np.array([bool(publication.about) or publication.is_description for publication in publications])
    labelled_diseases = {
        row: disease_index
        for row in np.flatnonzero(is_labelled).tolist()
        if (disease_index := catalogue.find_disease(publications[row].about)) is not None
    }
    diseases = scale_rows(mention_scores, ~is_labelled / (mention_scores.sum(1) + _MENTION_SMOOTHING)) + build_matrix(
        [*labelled_diseases], [*labelled_diseases.values()], 1, shape
    )
    rows = np.flatnonzero(diseases.sum(1))
    headlines, texts = headlines.select_texts(rows), texts.select_texts(rows)
    words = count_words(headlines, text_count) + count_words(texts, text_count)
    is_opening = texts.token_indices < _OPENING_TOKEN_COUNT
    opening_words = count_words(TokenBatch._make(column[is_opening] for column in texts), text_count)
    terms = find_phenotype_terms(texts, text_count)
    return MinedFeatures(rows, diseases[rows], words[rows], opening_words[rows], terms[rows])
