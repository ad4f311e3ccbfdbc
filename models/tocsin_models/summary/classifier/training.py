"""Trains the sentence classifier on `sentences.toml`, with other texts as further routine sentences."""

import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from tocsin_models.notes.sentences import split_sentences
from tocsin_models.summary.classifier.model import (
    MAX_WORDS,
    ROUTINE_LABEL,
    LinearModel,
    SentenceClassifier,
    Weights,
    extract_features,
)
from tocsin_models.summary.event_patterns import find_event_matches
from tocsin_models.summary.passages import WORD

_FOLD_COUNT = 4
# Multiplies the sample weights, because scikit-learn renamed the equivalent parameter `C` in 1.10.
_INVERSE_PENALTY = 30
# Background sentences are unlabelled, and a few do report an event.
_BACKGROUND_WEIGHT = 0.3
# Smaller weights are not stored.
_MIN_WEIGHT = 0.12
_MIN_BACKGROUND_SCORE = -5


def read_labelled_sentences() -> list[tuple[str, str]]:
    """Return each sentence with its label."""
    tables = tomllib.loads(Path(__file__).with_name("sentences.toml").read_text(encoding="utf-8"))
    return [(sentence, label) for label, text in tables.items() for sentence in text.splitlines()]


def _select_background(texts: Iterable[str]) -> list[str]:
    sentences = dict.fromkeys(sentence.text for text in texts for sentence in split_sentences(text))
    return [
        text
        for text in sentences
        if len(WORD.findall(text)) <= MAX_WORDS and not find_event_matches(text, text.lower())
    ]


def _fit_regression(features: Any, targets: NDArray[Any], weights: NDArray[Any]) -> LogisticRegression:
    return LogisticRegression(solver="newton-cg", tol=1e-5).fit(features, targets, weights * _INVERSE_PENALTY)


def _prune_model(regression: LogisticRegression, names: NDArray[Any]) -> LinearModel:
    weights = regression.coef_[0]
    is_kept = abs(weights) >= _MIN_WEIGHT
    kept_weights = dict(zip(names[is_kept].tolist(), weights[is_kept].round(2).tolist(), strict=True))
    return LinearModel(kept_weights, round(float(regression.intercept_[0]), 2))


def _fit_weights(features: Any, names: NDArray[Any], labels: NDArray[Any], weights: NDArray[Any]) -> Weights:
    is_positive = labels != ROUTINE_LABEL
    detector = _fit_regression(features, is_positive, weights)
    # Only the sentences that the detector may pass need a label.
    rows = np.flatnonzero((weights == 1) | (detector.decision_function(features) > _MIN_BACKGROUND_SCORE))
    columns = np.unique(features[rows].indices)
    label_models = {}
    for label in np.unique(labels[is_positive]).tolist():
        regression = _fit_regression(features[rows][:, columns], labels[rows] == label, weights[rows])
        label_models[label] = _prune_model(regression, names[columns])
    return Weights(_prune_model(detector, names), label_models)


def train_classifier(background_texts: Sequence[str], output_path: Path) -> dict[str, float]:
    """Write the weights, and return the cross-validated rates at which the classifier alone gives a label."""
    examples = read_labelled_sentences()
    labelled_count = len(examples)
    examples += [(text, ROUTINE_LABEL) for text in _select_background(background_texts)]
    vectorizer, words = DictVectorizer(), [WORD.findall(text.lower()) for text, _ in examples]
    features, names = vectorizer.fit_transform(map(extract_features, words)), vectorizer.get_feature_names_out()
    labels = np.array([label for _, label in examples])
    is_positive, is_labelled = labels != ROUTINE_LABEL, np.arange(len(labels)) < labelled_count
    weights, is_detected = np.where(is_labelled, 1, _BACKGROUND_WEIGHT), np.zeros(len(labels), bool)
    for train, test in StratifiedKFold(_FOLD_COUNT, shuffle=True, random_state=0).split(features, labels):
        classifier = SentenceClassifier(_fit_weights(features[train], names, labels[train], weights[train]))
        is_detected[test] = [classifier.classify_words(words[index]) is not None for index in test]
    output_path.write_bytes(msgspec.json.encode(_fit_weights(features, names, labels, weights)))
    return {
        "positives": int(is_positive.sum()),
        "routine": int((is_labelled & ~is_positive).sum()),
        "background": len(labels) - labelled_count,
        "recall": float(is_detected[is_positive].mean()),
        "routine_detected": float(is_detected[is_labelled & ~is_positive].mean()),
    }
