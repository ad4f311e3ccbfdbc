"""Frequent short terms of real reports, as weak labels. Most whole statements occur in only one report."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from tocsin_models.imaging.language.reports import extract_body, extract_statements
from tocsin_models.imaging.language.vocabulary import (
    MIN_REPORT_COUNT,
    describes_normality,
    extract_concepts,
    names_finding,
    split_words,
)
from tocsin_models.notes.assertion import AFFIRMED

_MAX_TERM_WORDS = 2
_MAX_TERM_COUNT = 192
_MAX_NORMAL_FRACTION = 0.5
_STOP_WORDS = ENGLISH_STOP_WORDS.union(
    ("xxxx", "th", "t"),  # Open-i's de-identification mark, and the remainders of "5th" and "T12".
    ("stable", "unchanged", "prior", "previous", "interval", "comparison", "compared", "similar", "remains"),
    ("view", "frontal", "pa", "ap", "exam", "examination", "study", "obtained", "consists", "limited"),
    ("recommend", "recommended", "followup", "evaluation", "helpful", "clinical", "ct", "scan", "age"),
    ("appears", "appearing", "represent", "representing", "suggest", "possibly", "demonstrate", "reveal"),
)
"""Words about other images, the technique, recommendations and certainty. None is visible in the image."""


def _list_affirmed_phrases(sentences: Iterable[str]) -> list[str]:
    statements = (statement for sentence in sentences for statement in extract_statements(sentence))
    return [phrase for phrase, assertion in statements if assertion in AFFIRMED and not describes_normality(phrase)]


@lru_cache(100_000)
def _list_abnormal_phrases(report: str) -> list[str]:
    return _list_affirmed_phrases(extract_body(report))


def _list_ngrams(phrase: str) -> list[str]:
    words = split_words(phrase)
    lengths = range(1, _MAX_TERM_WORDS + 1)
    return [" ".join(words[start : start + length]) for length in lengths for start in range(len(words) - length + 1)]


def match_terms(reports: Sequence[str], terms: Sequence[str]) -> NDArray[np.bool_]:
    """Return [reports, terms]: whether one statement of the report affirms every word of the term, in any order."""
    statements_by_concept: dict[str, set[tuple[int, str]]] = defaultdict(set)
    for index, report in enumerate(reports):
        for phrase in _list_abnormal_phrases(report):
            for concept in extract_concepts(phrase):
                statements_by_concept[concept].add((index, phrase))
    is_affirmed = np.zeros((len(reports), len(terms)), bool)
    for column, term in enumerate(terms):
        if concepts := extract_concepts(term):
            statements = set.intersection(*(statements_by_concept[concept] for concept in concepts))
            is_affirmed[[index for index, _ in statements], column] = True
    return is_affirmed


def _list_terms(phrases: Iterable[str]) -> dict[frozenset[str], str]:
    """Return the n-grams that name a finding, by their concepts."""
    terms = {}
    for ngram in sorted({ngram for phrase in phrases for ngram in _list_ngrams(phrase)}):
        concepts, words = extract_concepts(ngram), ngram.split()
        if len(concepts) == len(words) and names_finding(concepts) and _STOP_WORDS.isdisjoint((*words, *concepts)):
            terms[concepts] = ngram
    return terms


def select_terms(reports: Sequence[str]) -> list[str]:
    """Return the most frequent terms that name a finding, each in its most common wording."""
    wording_counts: dict[frozenset[str], Counter[str]] = defaultdict(Counter)
    normal_counts = Counter[frozenset[str]]()
    for report in reports:
        for concepts, wording in _list_terms(_list_abnormal_phrases(report)).items():
            wording_counts[concepts][wording] += 1
        normal_sentences = filter(describes_normality, extract_body(report))
        normal_counts.update(_list_terms(_list_affirmed_phrases(normal_sentences)).keys())
    # "Heart size and mediastinal contours are normal" affirms "heart size", which is not a finding.
    report_counts = Counter(
        {
            concepts: counts.total()
            for concepts, counts in wording_counts.items()
            if counts.total() >= MIN_REPORT_COUNT and normal_counts[concepts] < counts.total() * _MAX_NORMAL_FRACTION
        }
    )
    return [wording_counts[concepts].most_common(1)[0][0] for concepts, _ in report_counts.most_common(_MAX_TERM_COUNT)]
