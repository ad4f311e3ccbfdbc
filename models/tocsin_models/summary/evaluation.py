"""Evaluation of summaries: ROUGE against lead baselines, topic weighting, repetition and hallucination."""

import random
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
from rouge_score import rouge_scorer, tokenizers

from tocsin_models.common import bootstrap
from tocsin_models.common.csv_columns import ColumnType
from tocsin_models.common.parquet import read_table
from tocsin_models.notes.sentences import split_sentences
from tocsin_models.summary.dataset import SummaryPair
from tocsin_models.summary.model import SummaryModel
from tocsin_models.summary.topics import TOPICS, Topic, TopicWeighting
from tocsin_schemas.records import Note, SummaryRequest

Row = dict[str, Any]
_SPECIALTIES = {
    "cardiology": "Cardiovascular / Pulmonary",
    "nephrology": "Nephrology",
    "surgery": "Surgery",
    "radiology": "Radiology",
}
_MAX_RECORDS, _DISTRACTOR_NOTE_COUNT = 100, 5
_DISABLED_TOPIC = "radiology"


class _CachingTokenizer:
    """The ROUGE scorer's default tokenizer with a per-word cache, because its stemmer is slow."""

    _tokenize_word = staticmethod(cache(tokenizers.DefaultTokenizer(use_stemmer=True).tokenize))

    def tokenize(self, text: str) -> list[str]:
        return [stem for word in text.split() for stem in self._tokenize_word(word)]


def _compute_repetition_rate(text: str) -> float:
    words = text.lower().split()
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    return 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0


def _compute_rouge(system: str, texts: Sequence[str], pairs: Sequence[SummaryPair]) -> Row:
    scorer = rouge_scorer.RougeScorer(["rouge1", "rouge2", "rougeL"], tokenizer=_CachingTokenizer())
    scores = [scorer.score(pair.summary, text) for text, pair in zip(texts, pairs, strict=True)]
    weights = bootstrap.compute_bootstrap_weights(range(len(pairs)))
    metrics = {
        name: bootstrap.compute_mean(np.array([100 * score[name].fmeasure for score in scores]), weights)
        for name in scores[0]
    }
    text_statistics = {
        "words": mean(float(len(text.split())) for text in texts),
        "repeated_trigrams": mean(map(_compute_repetition_rate, texts)),
    }
    return {
        "measure": "rouge",
        "system": system,
        "texts": len(pairs),
        **bootstrap.summarize_metrics(**metrics),
        **text_statistics,
    }


def _compute_word_budget(pairs: Sequence[SummaryPair]) -> int:
    return round(median(len(pair.summary.split()) for pair in pairs))


def evaluate_extractive(pairs: Sequence[SummaryPair], model: SummaryModel) -> Iterator[Row]:
    word_budget = _compute_word_budget(pairs)
    systems = {
        "first three sentences": [
            " ".join([sentence.text for sentence in split_sentences(pair.text)][:3]) for pair in pairs
        ],
        f"first {word_budget} words": [" ".join(pair.text.split()[:word_budget]) for pair in pairs],
        f"extractive, {word_budget} words": [
            model.summarize(SummaryRequest(notes=[Note(name="", text=pair.text)], words=word_budget)).text
            for pair in pairs
        ],
    }
    return (_compute_rouge(system, texts, pairs) for system, texts in systems.items())


def evaluate_abstractive(pairs: Sequence[SummaryPair], model: SummaryModel) -> Iterator[Row]:
    """Evaluate generated summaries before and after the faithfulness check.

    The effect of a zero topic weight is measured on the network alone. In production, passages of that topic are
    removed before generation.
    """
    from tocsin_models.summary.abstractive.generator import filter_supported_sentences
    from tocsin_models.summary.abstractive.training import select_source_passages

    word_budget = _compute_word_budget(pairs)
    sources = [select_source_passages(pair.text, model.salience) for pair in pairs]
    drafts = model.generator.generate_drafts([(source, TopicWeighting({})) for source in sources], word_budget)
    filtered_drafts = [
        filter_supported_sentences(draft, list(source), word_budget)
        for draft, source in zip(drafts, sources, strict=True)
    ]
    dropped_count = sum(count for _, count in filtered_drafts)
    dropped_fraction = dropped_count / max(1, dropped_count + sum(len(lines) for lines, _ in filtered_drafts))
    yield _compute_rouge("generated", drafts, pairs)
    filtered_texts = [" ".join(line.text for line in lines) for lines, _ in filtered_drafts]
    yield _compute_rouge("generated and checked", filtered_texts, pairs) | {"dropped": dropped_fraction}
    disabled_weighting, topic = TopicWeighting({_DISABLED_TOPIC: 0}), Topic(TOPICS[_DISABLED_TOPIC])
    affected_indices = [
        index for index, source in enumerate(sources) if not all(map(disabled_weighting.compute_weight, source))
    ]
    disabled_drafts = model.generator.generate_drafts(
        [(sources[index], disabled_weighting) for index in affected_indices], word_budget
    )
    counts = (
        mean([float(topic.count_matches(text.lower().replace("-", " ").split())) for text in texts] or [0])
        for texts in ([drafts[index] for index in affected_indices], disabled_drafts)
    )
    yield {
        "measure": "topic_words",
        "topic": _DISABLED_TOPIC,
        "texts": len(affected_indices),
        **dict(zip(("on", "off"), counts, strict=True)),
    }


def evaluate_topic_weighting(table: Path, split: str, weight: float, model: SummaryModel) -> Iterator[Row]:
    """Measure the fraction of summary lines that cite the one specialty note in a record with 5 distractor notes.

    Odd rows of `table` are the `test` split.
    """
    rows = read_table(table, ["text", "specialties"], {"specialties": ColumnType.LIST}).to_pylist()[
        split == "test" :: 2
    ]
    for topic, specialty in _SPECIALTIES.items():
        rng = random.Random(0)
        specialty_texts, other_texts = (
            [row["text"] for row in rows if (specialty in row["specialties"]) is is_in_specialty]
            for is_in_specialty in (True, False)
        )
        on_topic_by_reader: dict[str, list[bool]] = {"general": [], "specialist": [], "turned_off": []}
        for text in rng.sample(specialty_texts, min(_MAX_RECORDS, len(specialty_texts))):
            notes = [
                Note(name=topic, text=text),
                *(
                    Note(name=str(index), text=distractor)
                    for index, distractor in enumerate(rng.sample(other_texts, _DISTRACTOR_NOTE_COUNT))
                ),
            ]
            rng.shuffle(notes)
            for on_topic_flags, topic_weight in zip(on_topic_by_reader.values(), (1, weight, 0), strict=True):
                lines = model.summarize(SummaryRequest(notes=notes, weights={topic: topic_weight})).lines
                on_topic_flags += [line.citations[0].file == topic for line in lines]
        fractions = {
            name: float(np.mean(on_topic_flags))
            for name, on_topic_flags in on_topic_by_reader.items()
            if on_topic_flags
        }
        yield {
            "measure": "on_topic",
            "reader": topic,
            **fractions,
            "ratio": fractions["specialist"] / fractions["general"],
        }
