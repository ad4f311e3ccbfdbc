"""Scores a sentence from its words, word pairs and character n-grams."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import pairwise, repeat
from pathlib import Path
from typing import NamedTuple

import msgspec

WEIGHTS_PATH = Path(__file__).parents[1] / "bundled" / "classifier.json"
CODE_STATUS_LABEL, ROUTINE_LABEL = "code status", "routine"
# The training sentences are short, and a longer one has too many words that they do not cover.
MAX_WORDS = 25
_MIN_WORDS = 3
# Log-odds, chosen on development wordings and real notes.
_MIN_DETECTOR_SCORE, _MIN_LABEL_SCORE = 0.0, -2.0
_NGRAM_LENGTHS = (3, 4, 5)
_MAX_WORD_LENGTH = 30
# Added to the word count, so that one word does not decide a very short sentence.
_LENGTH_PRIOR = 4


class LinearModel(msgspec.Struct):
    weights: dict[str, float]
    intercept: float

    def sum_weights(self, values: Iterable[tuple[str, float]]) -> float:
        return sum(self.weights.get(feature, 0) * value for feature, value in values)


class Weights(msgspec.Struct):
    detector: LinearModel
    """All labels against "routine". It is fast, but also responds to style, as to the word "overnight"."""
    labels: dict[str, LinearModel]
    """Each label against all others, which share that style."""


class Prediction(NamedTuple):
    label: str
    word: str
    """The word that contributes most, whose context shows whether the sentence denies it."""


def _extract_word_features(word: str) -> list[str]:
    padded = f"<{re.sub(r'\d', '0', word[:_MAX_WORD_LENGTH])}>"
    ngrams = (padded[start : start + size] for size in _NGRAM_LENGTHS for start in range(len(padded) - size + 1))
    return [f"={padded}", *ngrams]


def _iterate_word_values(word: str) -> Iterator[tuple[str, float]]:
    """The n-grams of a word have unit length together, so that a long word does not outweigh an abbreviation."""
    whole_word, *ngrams = _extract_word_features(word)
    yield whole_word, 1
    yield from zip(ngrams, repeat(len(ngrams) ** -0.5))


def _join_pairs(words: Sequence[str]) -> Iterator[str]:
    return map(" ".join, pairwise(words))


def _compute_scale(words: Sequence[str]) -> float:
    return 1 / math.sqrt(len(words) + _LENGTH_PRIOR)


def extract_features(words: Sequence[str]) -> dict[str, float]:
    values = dict.fromkeys(_join_pairs(words), 1.0)
    for word in words:
        for feature, value in _iterate_word_values(word):
            values[feature] = values.get(feature, 0) + value
    return {feature: value * _compute_scale(words) for feature, value in values.items()}


class SentenceClassifier:
    def __init__(self, weights: Weights) -> None:
        self._detector, self._label_models = weights.detector, weights.labels
        self._score_word = lru_cache(2**16)(lambda word: self._detector.sum_weights(_iterate_word_values(word)))

    def _compute_detector_score(self, words: Sequence[str]) -> float:
        """Return the detector's log-odds for `extract_features(words)`, from cached word scores."""
        pair_total = sum(map(self._detector.weights.get, set(_join_pairs(words)), repeat(0.0)))
        return (sum(map(self._score_word, words)) + pair_total) * _compute_scale(words) + self._detector.intercept

    def classify_words(self, words: Sequence[str]) -> Prediction | None:
        """Return None for a routine sentence. `words` must be in lower case."""
        if not _MIN_WORDS <= len(words) <= MAX_WORDS or self._compute_detector_score(words) < _MIN_DETECTOR_SCORE:
            return None
        values = extract_features(words).items()
        score, label = max(
            (model.sum_weights(values) + model.intercept, label) for label, model in self._label_models.items()
        )
        if score < _MIN_LABEL_SCORE:
            return None
        model = self._label_models[label]
        return Prediction(label, max(words, key=lambda word: model.sum_weights(_iterate_word_values(word))))


@cache
def load_classifier() -> SentenceClassifier:
    return SentenceClassifier(msgspec.json.decode(WEIGHTS_PATH.read_bytes(), type=Weights))
