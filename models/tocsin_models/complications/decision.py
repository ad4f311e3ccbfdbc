"""The second stage: decides whether each candidate states or suspects its condition as current and significant."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tocsin_models.complications.candidates import Candidate
from tocsin_models.complications.classifier import Passage, PassageClassifier
from tocsin_models.complications.rules import LABELS, NOT_SIGNIFICANT, apply_rules, has_benign_term
from tocsin_models.notes.assertion import AFFIRMED, Assertion
from tocsin_models.notes.sections import SectionKind

MAX_TOKENS_PER_NOTE = 256
"""Bounds the classifier's time for one note. The rules alone decide the candidates that do not fit."""
NARRATIVE_SECTIONS = (SectionKind.PRESENT_ILLNESS, SectionKind.REVIEW_OF_SYSTEMS)


class Decision(NamedTuple):
    candidate: Candidate
    label: str
    """One of `LABELS`."""
    score: float
    """The classifier's probability that the condition is affirmed. If only the rules decided, 1 or 0."""


class Thresholds(NamedTuple):
    """The probability that affirms a candidate. It is lowest where a mention is most often a complication."""

    term: float = 0.05
    term_in_narrative: float = 0.5
    term_in_procedure: float = 0.9
    hint: float = 0.7
    term_in_benign_context: float = 0.9


def _get_threshold(candidate: Candidate, rule_label: str, thresholds: Thresholds) -> float | None:
    """Return None if the rules' result is final. They read denials, history and if-clauses better."""
    kind = candidate.sentence.kind
    is_procedure = kind is SectionKind.PROCEDURE
    if not candidate.term_spans:
        return thresholds.hint if rule_label in AFFIRMED and not is_procedure else None
    if rule_label not in AFFIRMED:
        is_doubtful = rule_label == NOT_SIGNIFICANT and not is_procedure and not has_benign_term(candidate)
        return thresholds.term_in_benign_context if is_doubtful else None
    if is_procedure:
        return thresholds.term_in_procedure
    return thresholds.term_in_narrative if kind in NARRATIVE_SECTIONS else thresholds.term


def _decide_by_rules(candidate: Candidate, rule_label: str) -> Decision:
    label = rule_label if candidate.term_spans else NOT_SIGNIFICANT
    return Decision(candidate, label, float(label in AFFIRMED))


def _decide_by_probabilities(
    candidate: Candidate, rule_label: str, probabilities: NDArray[np.float64], threshold: float
) -> Decision:
    # Rounding removes the differences between batch sizes and between devices.
    score = round(float(probabilities[: len(AFFIRMED)].sum()), 3)
    if score < threshold:
        label = LABELS[len(AFFIRMED) + probabilities[len(AFFIRMED) :].argmax()]
        # A denial retracts other mentions, so only the rules may find one.
        return Decision(candidate, NOT_SIGNIFICANT if label == Assertion.NEGATED else label, score)
    return Decision(candidate, rule_label if rule_label in AFFIRMED else Assertion.PRESENT, score)


def _order_by_priority(decisions: Sequence[Decision], indices: Iterable[int]) -> list[int]:
    """The terms that the rules affirm come first, and the conditions take turns."""
    priorities, counts = {}, Counter[tuple[bool, str]]()
    for index in indices:
        key = decisions[index].label not in AFFIRMED, decisions[index].candidate.condition
        counts[key] += 1
        priorities[index] = key[0], counts[key]
    return sorted(priorities, key=priorities.__getitem__)


def decide_candidates(
    candidates: Sequence[Candidate], classifier: PassageClassifier | None, thresholds: Thresholds | float
) -> list[Decision]:
    """Decide the `candidates` of one note.

    Without `classifier` the rules decide alone, and with one number as `thresholds` the classifier does.
    """
    rule_results = [apply_rules(candidate) for candidate in candidates]
    decisions, threshold_by_index = [], {}
    for index, (candidate, (label, _)) in enumerate(zip(candidates, rule_results, strict=True)):
        decisions.append(_decide_by_rules(candidate, label))
        threshold = _get_threshold(candidate, label, thresholds) if isinstance(thresholds, Thresholds) else thresholds
        if threshold is not None:
            threshold_by_index[index] = threshold
    if classifier is None:
        return decisions
    indices_by_passage: dict[Passage, list[int]] = {}
    token_count = 0
    for index in _order_by_priority(decisions, threshold_by_index):
        passage = classifier.build_passage(candidates[index], rule_results[index][1])
        token_count += 0 if passage in indices_by_passage else len(passage.token_ids)
        if token_count > MAX_TOKENS_PER_NOTE:
            break
        indices_by_passage.setdefault(passage, []).append(index)
    probabilities = classifier.compute_probabilities(list(indices_by_passage))
    for indices, row in zip(indices_by_passage.values(), probabilities, strict=True):
        for index in indices:
            decisions[index] = _decide_by_probabilities(
                candidates[index], rule_results[index][0], row, threshold_by_index[index]
            )
    return decisions
