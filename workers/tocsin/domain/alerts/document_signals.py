"""Signals from a patient's images, reports and notes."""

from collections.abc import Iterable, Iterator, Mapping

from tocsin.domain.alerts.alert import Evidence
from tocsin.domain.alerts.findings import is_finding_positive
from tocsin.domain.alerts.note_signals import build_note_signals
from tocsin.domain.alerts.priors import compute_image_changes
from tocsin.domain.alerts.suppression import get_result_suppression
from tocsin.domain.alerts.transitions import Signal, SignalState
from tocsin.domain.patients.documents import get_effective_image_scores
from tocsin.domain.patients.encounter import Encounter
from tocsin.domain.patients.facts import AnyFact, ImageScores, NoteScores
from tocsin.domain.policy.model import Policy
from tocsin_schemas.events import Change


def _build_image_signals(
    image: ImageScores, changes: Mapping[str, Change], encounter: Encounter, policy: Policy
) -> Iterator[Signal]:
    for condition, score in image.findings.items():
        if (rule := policy.findings.get(condition)) is None:
            continue
        finding_threshold, change = rule.get_threshold(condition, image.model_version), changes.get(condition)
        if not is_finding_positive(image, condition, policy):
            yield Signal(condition, SignalState.INDETERMINATE, "below_threshold")
            continue
        threshold = finding_threshold.threshold
        basis = f"threshold {threshold:.2g}" if score >= threshold else "earlier calibration"
        text = f"Chest film scores {score:.2g} for {condition.replace('_', ' ')} ({basis})"
        evidence = Evidence(
            source=f"film {image.study_uid}",
            kind="film",
            time=image.time,
            text=f"{text}, {change} since the prior film" if change else text,
            priority=rule.priority,
            strength=score,
            score=score,
            reference=image.study_uid,
            model_version=image.model_version,
            accession=image.accession or None,
            sop_uid=image.sop_uid,
            change=change,
            heat_map=image.maps.get(condition),
        )
        suppression = "prior_film" if image.is_prior else get_result_suppression(encounter, 0)
        if change in ("stable", "better") and not rule.is_never_stable(condition) and condition not in image.added:
            suppression = suppression or f"known_and_{change}"
        yield Signal(
            condition,
            SignalState.PRESENT,
            suppression,
            evidence,
            "shadow" if finding_threshold.is_stale else policy.get_mode(rule),
        )


def build_document_signals(
    facts: Iterable[AnyFact], encounter: Encounter, policy: Policy
) -> list[tuple[AnyFact, Signal]]:
    """The signals of every effective image and document, each with the latest fact of its source."""
    facts = list(facts)
    images = get_effective_image_scores(fact for fact in facts if isinstance(fact, ImageScores))
    changes = compute_image_changes(facts, policy)
    return [
        *(
            (image, signal)
            for image in images
            for signal in _build_image_signals(image, changes[image.study_uid], encounter, policy)
        ),
        *build_note_signals([fact for fact in facts if isinstance(fact, NoteScores)], encounter, policy),
    ]
