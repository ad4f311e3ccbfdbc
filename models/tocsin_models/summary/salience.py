"""Sentence salience: a Poisson regression from position and word features to overlap with the summary."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from tocsin_models.common.errors import ModelInputError
from tocsin_models.notes.sentences import STOP_WORDS
from tocsin_models.summary.passages import Passage

WordStatistics = dict[str, tuple[float, float, float]]
"""Per word: the rate of retention in summaries, the mean summary overlap of its sentences, and its IDF."""
UNSEEN_WORD_STATISTICS = (0.25, 0.1, 6.0)
UNSEEN_BIGRAM_RATE = 0.08


def build_bigrams(words: Iterable[str]) -> list[str]:
    return [f"{first} {second}" for first, second in pairwise(words)]


class SalienceModel(Struct):
    words: WordStatistics
    bigram_rates: dict[str, float] = field(name="pairs")
    weights: list[float] = []
    intercept: float = 0

    @classmethod
    def load(cls, path: Path) -> "SalienceModel":
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except msgspec.DecodeError:
            raise ModelInputError(f"{path} is not a file that `tocsin train summary --extractive` wrote") from None

    def compute_features(self, passages: Sequence[Passage]) -> NDArray[Any]:
        """Return one feature row per passage. All `passages` must be from one note."""
        bigrams_by_passage = [build_bigrams(passage.words) or [""] for passage in passages]
        word_counts = Counter(word for passage in passages for word in set(passage.words))
        bigram_counts = Counter(bigram for bigrams in bigrams_by_passage for bigram in set(bigrams))
        rows, seen_words = [], set[str]()
        for passage, bigrams in zip(passages, bigrams_by_passage, strict=True):
            words, relative_position = passage.words, passage.sentence_index / passage.sentence_count
            content_words = [word for word in words if word not in STOP_WORDS] or words
            _, overlaps, idfs = zip(
                *(self.words.get(word, UNSEEN_WORD_STATISTICS) for word in content_words), strict=True
            )
            tfidfs = [math.log(word_counts[word]) * idf for word, idf in zip(content_words, idfs, strict=True)]
            novel_tfidf = sum(
                tfidf for word, tfidf in zip(content_words, tfidfs, strict=True) if word not in seen_words
            )
            position_features = (
                1 / (1 + passage.sentence_index),
                relative_position,
                relative_position**2,
                math.log(passage.sentence_count),
                math.log(len(words)),
                max(overlaps),
                min(overlaps),
            )
            content_totals = (sum(overlaps), sum(idfs), sum(tfidfs), novel_tfidf, sum(map(len, content_words)))
            word_totals = (
                sum(self.words.get(word, UNSEEN_WORD_STATISTICS)[0] for word in words),
                sum(self.bigram_rates.get(bigram, UNSEEN_BIGRAM_RATE) for bigram in bigrams),
                sum(bigram_counts[bigram] > 1 for bigram in bigrams),
                sum(word[0].isdigit() for word in words),
                len(content_words),
                passage.text.count("("),
            )
            rows.append(
                [
                    *position_features,
                    *(total / len(content_words) for total in content_totals),
                    *(total / len(words) for total in word_totals),
                ]
            )
            seen_words.update(words)
        return np.array(rows)

    def score_passages(self, passages: Sequence[Passage]) -> list[float]:
        return list(np.exp((self.compute_features(passages) @ self.weights + self.intercept).clip(max=0)).tolist())
