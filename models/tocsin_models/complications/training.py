"""Trains the passage classifier on labelled sentences, and on templates that are filled with many conditions."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from tocsin_models.common.backbones import TextBackbone
from tocsin_models.common.parquet import read_table
from tocsin_models.common.training_loop import TrainingRun, compute_fingerprint
from tocsin_models.complications.candidates import Candidate, CandidateFinder
from tocsin_models.complications.classifier import Passage, PassageClassifier
from tocsin_models.complications.dataset import CORPUS_DIRECTORY, LabelledSentence
from tocsin_models.complications.rules import LABELS, apply_rules
from tocsin_models.notes.assertion import AFFIRMED
from tocsin_models.notes.sentences import Sentence, split_sentences
from tocsin_schemas.mentions import ConditionQuery

_BATCH_SIZE = 16
_LEARNING_RATE = 1.5e-3
_WARMUP_FRACTION = 0.06
_LABEL_SMOOTHING = 0.02
_AFFIRMED_WEIGHT = 1.5
"""Offsets the corpus's excess of harmless sentences."""
_CONTEXT_PROBABILITY = 0.3

_Example = tuple[Candidate, str]


def _read_corpus_rows(name: str, *columns: str) -> list[tuple[str, ...]]:
    rows = read_table(CORPUS_DIRECTORY / name, columns).to_pylist()
    return [tuple(row[column] for column in columns) for row in rows]


@cache
def _get_finder(condition: str) -> CandidateFinder:
    return CandidateFinder({condition: ConditionQuery()})


def _find_examples(sentences: Sequence[LabelledSentence]) -> Iterator[_Example]:
    """A sentence in which the first stage finds no candidate is skipped, because the classifier never reads it."""
    for sentence in sentences:
        candidates = _get_finder(sentence.condition).find_candidates(list(split_sentences(sentence.text)))
        yield from ((candidate, sentence.label) for candidate in candidates[:1])


def _fill_template(template: str, terms: dict[str, list[str]], rng: random.Random) -> Candidate:
    """Replace "{}" with a term of one condition, and each "{o}" with a term of another."""
    # Sampling by term favours the default conditions, which have the most terms.
    condition = rng.choices(list(terms), [len(values) for values in terms.values()])[0]
    other_terms = [term for name, values in terms.items() if name != condition for term in values]
    before, after = re.sub(r"\{o\}", lambda _: rng.choice(other_terms), template).split("{}")
    term = rng.choice(terms[condition])
    return Candidate(condition, Sentence(before + term + after, ""), 0, ((len(before), len(before) + len(term)),))


def _add_context(candidate: Candidate, contexts: Sequence[tuple[str, ...]], rng: random.Random) -> Candidate:
    """Add a clause that does not change the label, because real sentences are longer than the corpus's."""
    position, context = rng.choice(contexts)
    text = candidate.sentence.text
    if position == "after":
        return candidate._replace(sentence=Sentence(f"{text.rstrip('.')}, {context}.", ""))
    term_spans, hint_spans = (
        tuple((start + len(context) + 1, end + len(context) + 1) for start, end in spans)
        for spans in (candidate.term_spans, candidate.hint_spans)
    )
    return Candidate(candidate.condition, Sentence(f"{context} {text}", ""), 0, term_spans, hint_spans)


def _build_batches(examples: list[tuple[Passage, int]], rng: random.Random) -> list[tuple[tuple[Passage, int], ...]]:
    """Batch passages of similar length, which halves the padding."""
    examples = sorted(examples, key=lambda example: len(example[0].token_ids) + rng.uniform(0, 5))
    batches = list(batched(examples, _BATCH_SIZE))
    rng.shuffle(batches)
    return batches


def _compute_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The sum of the loss on the label and the loss on whether it is affirmed, which decides an alert."""
    count = len(AFFIRMED)
    affirmed_logit = logits[:, :count].logsumexp(1) - logits[:, count:].logsumexp(1)
    label_loss = cross_entropy(logits, labels, label_smoothing=_LABEL_SMOOTHING)
    weight = logits.new_tensor(_AFFIRMED_WEIGHT)
    return label_loss + binary_cross_entropy_with_logits(affirmed_logit, (labels < count).float(), pos_weight=weight)


def train_classifier(
    sentences: Sequence[LabelledSentence], text_tower: str, output_path: Path, epoch_count: int, seed: int
) -> dict[str, Any]:
    templates = _read_corpus_rows("templates.tsv", "assertion", "text")
    templates += [row for row in templates if row[0] in AFFIRMED]
    contexts = _read_corpus_rows("contexts.tsv", "position", "text")
    terms = defaultdict(list)
    for condition, term in _read_corpus_rows("terms.tsv", "condition", "term"):
        terms[condition].append(term)
    sentence_examples = list(_find_examples(sentences))
    torch.manual_seed(seed)
    backbone = TextBackbone(text_tower)
    # Dropout stays off, because it is slow on a CPU. Each epoch has new template fills and contexts instead.
    classifier = PassageClassifier(backbone).eval()
    parameters = torch.nn.ParameterList(classifier.get_trained_parameters().values())
    optimizer = torch.optim.AdamW(parameters, _LEARNING_RATE)
    example_count = len(sentence_examples) + len(templates)
    step_count = epoch_count * -(-example_count // _BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (_WARMUP_FRACTION * step_count), 1 - step / step_count)
    )
    identity = compute_fingerprint(sentence_examples, templates, contexts, terms, backbone.digest, epoch_count, seed)
    checkpoint_path = output_path.with_suffix(".checkpoint")
    run = TrainingRun(checkpoint_path, identity, seed, parameters=parameters, optimizer=optimizer, schedule=schedule)
    for _, rng in run.iterate_epochs(epoch_count):
        template_examples = [(_fill_template(template, terms, rng), label) for label, template in templates]
        examples = []
        for original, label in (*sentence_examples, *template_examples):
            candidate = _add_context(original, contexts, rng) if rng.random() < _CONTEXT_PROBABILITY else original
            examples.append((classifier.build_passage(candidate, apply_rules(candidate)[1]), LABELS.index(label)))
        for batch in _build_batches(examples, rng):
            passages, labels = zip(*batch, strict=True)
            optimizer.zero_grad()
            torch.autograd.backward(_compute_loss(classifier(passages), torch.tensor(labels, device=backbone.device)))
            torch.nn.utils.clip_grad_norm_(parameters, 1)
            optimizer.step()
            schedule.step()
    classifier.save_adapters(output_path)
    return {
        "weights": str(output_path),
        "sentences": len(sentence_examples),
        "sentences_without_candidate": len(sentences) - len(sentence_examples),
        "templates": len(set(templates)),
    }
