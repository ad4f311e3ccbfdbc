"""Selects the image and note signals that one fact makes relevant, and lists the evidence that still holds."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tocsin.domain.alerts.alert import Evidence
from tocsin.domain.alerts.document_signals import build_document_signals
from tocsin.domain.alerts.priors import compute_image_changes
from tocsin.domain.alerts.report_comparison import DENIED_BY_REPORT, find_denied_findings
from tocsin.domain.alerts.transitions import Signal, SignalState
from tocsin.domain.patients.encounter import Encounter
from tocsin.domain.patients.facts import AnyFact, ImageScores, NoteScores, Status
from tocsin.domain.policy.model import Policy


class DocumentAssessment(NamedTuple):
    signals: list[Signal]
    effective_sources: dict[str, set[str]]
    """For each condition, the images and documents that still support it."""
    denied_sources: dict[str, set[str]]
    """For each condition, the images whose final report denies it."""


def _is_new_evidence(fact: AnyFact, condition: str) -> bool:
    """A rescoring is new only for the findings that it adds."""
    if isinstance(fact, ImageScores) and (fact.added or fact.previous_model_version):
        return condition in fact.added
    return True


def _is_retraction(fact: AnyFact) -> bool:
    if isinstance(fact, ImageScores):
        return not fact.findings
    return isinstance(fact, NoteScores) and fact.heading.status is Status.WITHDRAWN


class _SuppressionChanges:
    """Which earlier evidence is no longer suppressed, now that `fact` is among `scores`."""

    def __init__(self, fact: AnyFact, scores: Sequence[AnyFact], policy: Policy) -> None:
        self.denied_findings = self._previously_denied = find_denied_findings(scores, policy)
        self._retracted_type = type(fact) if _is_retraction(fact) else None
        self._previous_changes = None
        if isinstance(fact, NoteScores) and fact.heading.is_report:
            earlier_scores = [other_fact for other_fact in scores if other_fact is not fact]
            self._previously_denied = find_denied_findings(earlier_scores, policy)
            if self.denied_findings - self._previously_denied:
                self._previous_changes = compute_image_changes(earlier_scores, policy)

    def is_lifted(self, source_fact: AnyFact, condition: str, evidence: Evidence) -> bool:
        # The retracted fact may be the prior that suppressed an image as stable, or a note as copied forward.
        if type(source_fact) is self._retracted_type or (evidence.sop_uid, condition) in self._previously_denied:
            return True
        if self._previous_changes and isinstance(source_fact, ImageScores):
            return evidence.change != self._previous_changes[source_fact.study_uid].get(condition)
        return False


def assess_documents(
    fact: AnyFact, scores: Sequence[AnyFact], encounter: Encounter, policy: Policy, *, needs_reevaluation: bool
) -> DocumentAssessment:
    """`scores` are all of the patient's image and note scores, including `fact` if it is one."""
    result = DocumentAssessment([], defaultdict(set), defaultdict(set))
    suppressions = _SuppressionChanges(fact, scores, policy)
    for source_fact, signal in build_document_signals(scores, encounter, policy):
        condition, evidence = signal.condition, signal.evidence if signal.state is SignalState.PRESENT else None
        if evidence and (evidence.sop_uid, condition) in suppressions.denied_findings:
            result.denied_sources[condition].add(evidence.source)
            if source_fact is fact:
                result.signals.append(Signal(condition, SignalState.PRESENT, DENIED_BY_REPORT, evidence))
            continue
        is_reconsidered = False
        if evidence:
            result.effective_sources[condition].add(evidence.source)
            is_current = evidence.time >= encounter.since and encounter.ended is None
            is_reconsidered = is_current and (
                needs_reevaluation or suppressions.is_lifted(source_fact, condition, evidence)
            )
        if is_reconsidered or (source_fact is fact and _is_new_evidence(fact, condition)):
            result.signals.append(signal)
    return result
