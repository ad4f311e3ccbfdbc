"""Recall and false alerts on labelled sentences, for each condition and method."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tocsin_models.common.proportions import compute_wilson_interval
from tocsin_models.complications.baselines import EntailmentBaseline, predict_with_medspacy
from tocsin_models.complications.dataset import LabelledSentence
from tocsin_models.complications.model import NotesModel
from tocsin_models.notes.assertion import AFFIRMED
from tocsin_schemas.mentions import ConditionQuery

_Conditions = Mapping[str, ConditionQuery]
_Method = Callable[[Sequence[LabelledSentence]], list[bool]]


def predict_sentences(model: NotesModel, conditions: _Conditions, sentences: Sequence[LabelledSentence]) -> list[bool]:
    """Return whether each sentence, read as a whole note, would alert for its condition."""
    return [
        any(
            mention.condition == sentence.condition and mention.assertion in AFFIRMED
            for mention in model.find_mentions(sentence.text, conditions)
        )
        for sentence in sentences
    ]


def _summarize_rate(name: str, outcomes: Sequence[bool]) -> dict[str, Any]:
    if not outcomes:
        return {name: None}
    rate = sum(outcomes) / len(outcomes)
    return {name: round(rate, 4), f"{name}_interval": compute_wilson_interval(rate, len(outcomes))}


def _summarize_predictions(results: Sequence[tuple[LabelledSentence, bool]], prefix: str = "") -> dict[str, Any]:
    positives = [prediction for sentence, prediction in results if sentence.is_affirmed]
    negatives = [prediction for sentence, prediction in results if not sentence.is_affirmed]
    return {
        "stated": len(positives),
        "harmless": len(negatives),
        **_summarize_rate(f"{prefix}recall", positives),
        **_summarize_rate(f"{prefix}false_alerts", negatives),
    }


def evaluate_conditions(
    sentences: Sequence[LabelledSentence], model: NotesModel, conditions: _Conditions, medspacy_python: Path | None
) -> Iterator[dict[str, Any]]:
    predictions = {"": predict_sentences(model, conditions, sentences)}
    if medspacy_python:
        predictions["medspacy_"] = predict_with_medspacy(sentences, conditions, medspacy_python)
    for condition in (*dict.fromkeys(sentence.condition for sentence in sentences), None):
        row = {"measure": "complications", "condition": condition or "all"}
        for prefix, values in predictions.items():
            results = zip(sentences, values, strict=True)
            row |= _summarize_predictions([pair for pair in results if condition in (None, pair[0].condition)], prefix)
        yield row


def compare_methods(
    sentences: Sequence[LabelledSentence], model: NotesModel, conditions: _Conditions, entailment_sources: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """Decide the same candidates by each method."""
    rules_model, classifier_model = copy.copy(model), copy.copy(model)
    rules_model.classifier, classifier_model.thresholds = None, 0.5
    models = {"rules": rules_model, "classifier": classifier_model, "rules and classifier": model}
    methods: dict[str, _Method] = {
        name: partial(predict_sentences, value, conditions) for name, value in models.items()
    }
    for source in entailment_sources:
        methods[source] = partial(EntailmentBaseline(source).predict, finder=model.get_finder(conditions))
    for name, predict in methods.items():
        start = time.process_time()
        results = list(zip(sentences, predict(sentences), strict=True))
        cpu_ms = round(1000 * (time.process_time() - start) / len(sentences))
        yield {"measure": "methods", "method": name, **_summarize_predictions(results), "cpu_ms_per_sentence": cpu_ms}
