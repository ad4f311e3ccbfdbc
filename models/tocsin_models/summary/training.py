"""Trains the salience model on pairs of text and summary."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from sklearn.linear_model import PoissonRegressor

from tocsin_models.summary.dataset import SummaryPair
from tocsin_models.summary.passages import Passage, split_passages
from tocsin_models.summary.salience import UNSEEN_BIGRAM_RATE, UNSEEN_WORD_STATISTICS, SalienceModel, build_bigrams
from tocsin_schemas.records import Note

_FOLD_COUNT = 5
_MIN_DOCUMENT_FREQUENCY = 3
_PRIOR_TEXTS, _PRIOR_SENTENCES = 6, 10


class _Example(NamedTuple):
    passages: list[Passage]
    summary_ngrams: set[str]
    """The summary's unigrams and bigrams."""

    def compute_overlap(self, passage: Passage) -> float:
        shared_count = sum(bigram in self.summary_ngrams for bigram in build_bigrams(passage.words))
        return shared_count / max(1, len(passage.words) - 1)


def _estimate_statistics(examples: Sequence[_Example]) -> SalienceModel:
    text_counts, summary_counts, overlaps = Counter[str](), Counter[str](), defaultdict(list)
    for example in examples:
        text_ngrams = {
            ngram for passage in example.passages for ngram in (*passage.words, *build_bigrams(passage.words))
        }
        text_counts.update(text_ngrams)
        summary_counts.update(text_ngrams & example.summary_ngrams)
        for passage in example.passages:
            overlap = example.compute_overlap(passage)
            for word in set(passage.words):
                overlaps[word].append(overlap)
    frequent_ngrams = sorted(ngram for ngram, count in text_counts.items() if count >= _MIN_DOCUMENT_FREQUENCY)

    def estimate_retention_rate(ngram: str, prior: float) -> float:
        return round((summary_counts[ngram] + prior * _PRIOR_TEXTS) / (text_counts[ngram] + _PRIOR_TEXTS), 3)

    def estimate_overlap(word: str) -> float:
        return round(
            (sum(overlaps[word]) + UNSEEN_WORD_STATISTICS[1] * _PRIOR_SENTENCES)
            / (len(overlaps[word]) + _PRIOR_SENTENCES),
            3,
        )

    return SalienceModel(
        {
            word: (
                estimate_retention_rate(word, UNSEEN_WORD_STATISTICS[0]),
                estimate_overlap(word),
                round(math.log(len(examples) / text_counts[word]), 2),
            )
            for word in frequent_ngrams
            if " " not in word
        },
        {bigram: estimate_retention_rate(bigram, UNSEEN_BIGRAM_RATE) for bigram in frequent_ngrams if " " in bigram},
    )


def train_salience_model(pairs: Sequence[SummaryPair], output_path: Path) -> dict[str, int]:
    examples = []
    for pair, passages in zip(pairs, split_passages([Note(name="", text=pair.text) for pair in pairs]), strict=True):
        words = re.findall(r"[^\W_]+", pair.summary.lower())
        examples += [_Example(passages, {*words, *build_bigrams(words)})] * bool(passages and words)
    rows, targets, weights = [], [], []
    for fold in range(_FOLD_COUNT):
        # Use out-of-fold statistics, so that a text's own summary does not leak into its features.
        fold_model = _estimate_statistics(
            [example for index, example in enumerate(examples) if index % _FOLD_COUNT != fold]
        )
        for example in examples[fold::_FOLD_COUNT]:
            rows.append(fold_model.compute_features(example.passages))
            targets += [example.compute_overlap(passage) for passage in example.passages]
            weights += [len(passage.words) / len(example.summary_ngrams) for passage in example.passages]
    features = np.concatenate(rows)
    means, deviations = features.mean(0), features.std(0) + 1e-6
    regression = PoissonRegressor(alpha=0.002).fit((features - means) / deviations, targets, weights)
    salience, coefficients = _estimate_statistics(examples), regression.coef_ / deviations
    salience.weights = coefficients.round(5).tolist()
    salience.intercept = round(float(regression.intercept_ - coefficients @ means), 5)
    output_path.write_bytes(msgspec.json.encode(salience))
    return {"texts": len(examples), "sentences": len(targets)}
