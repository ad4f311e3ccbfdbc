"""Folds diagnoses, problems and exclusions into a chart. The result does not depend on their order of arrival."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from tocsin.common.clock import MIN_TIMESTAMP
from tocsin.domain.patients.encounter import Encounter
from tocsin.domain.patients.facts import Diagnoses, Diagnosis, Exclusion, Fact

_MAX_DIAGNOSES = 300


class DiagnosisVersion(Struct, frozen=True, array_like=True):
    """The newest version of one diagnosis or problem. An inactive one is kept, so that a resend cannot restore it."""

    sent: float
    patient: str
    visit_number: str
    diagnosis: Diagnosis


class Annotations(Struct, frozen=True, omit_defaults=True):
    diagnoses: dict[str, DiagnosisVersion] = {}
    snapshot_times: dict[str, float] = {}
    """For each patient identifier and visit number, when its latest complete list of diagnoses was sent."""
    exclusions: dict[str, Exclusion] = {}
    """The newest for each condition. One that has been revoked or has expired has no `until`."""


def _get_scope(patient: str, visit_number: str) -> str:
    return f"{patient}\n{visit_number}"


def merge_annotations(first: Annotations, second: Annotations) -> Annotations:
    """Of two versions that were sent at the same time, that of `second` is kept."""
    snapshot_times = first.snapshot_times | {
        scope: max(time, first.snapshot_times.get(scope, time)) for scope, time in second.snapshot_times.items()
    }
    versions = sorted((*first.diagnoses.items(), *second.diagnoses.items()), key=lambda item: item[1].sent)
    listed_versions = [
        (key, version)
        for key, version in versions
        if version.diagnosis.source != "visit"
        or version.sent >= snapshot_times.get(_get_scope(version.patient, version.visit_number), MIN_TIMESTAMP)
    ]
    newest_versions = sorted(dict(listed_versions).items(), key=lambda item: item[1].sent)[-_MAX_DIAGNOSES:]
    exclusions = sorted((*first.exclusions.values(), *second.exclusions.values()), key=lambda item: item.sent)
    return Annotations(dict(newest_versions), snapshot_times, {item.condition: item for item in exclusions})


def fold_annotations(current: Annotations, facts: Iterable[Fact]) -> Annotations:
    for fact in facts:
        if isinstance(fact, Exclusion):
            current = merge_annotations(current, Annotations(exclusions={fact.condition: fact}))
        elif isinstance(fact, Diagnoses):
            scope, versions = _get_scope(fact.patient, fact.visit_number), {}
            for item in fact.diagnoses:
                key = f"{'' if item.source == 'problem_list' else scope}\n{item.source}\n{item.key}"
                versions[key] = DiagnosisVersion(fact.sent, fact.patient, fact.visit_number, item)
            current = merge_annotations(current, Annotations(versions, {scope: fact.sent} if fact.is_snapshot else {}))
    return current


def expire_exclusions(current: Annotations, time: float) -> Annotations:
    """Returns `current` itself if no exclusion has expired by `time`."""
    expired = {
        condition: replace(exclusion, until=None)
        for condition, exclusion in current.exclusions.items()
        if exclusion.until is not None and exclusion.until <= time
    }
    return replace(current, exclusions=current.exclusions | expired) if expired else current


def get_active_exclusions(annotations: Annotations, encounter: Encounter, time: float) -> list[Exclusion]:
    return [
        exclusion
        for exclusion in annotations.exclusions.values()
        if exclusion.until is not None and time < exclusion.until and exclusion.sent >= encounter.since
    ]


def _is_in_encounter(version: DiagnosisVersion, encounter: Encounter) -> bool:
    if version.visit_number and encounter.number and version.visit_number == encounter.number:
        return True
    # The final diagnoses of an earlier visit are often sent days after its discharge.
    is_other_visit = bool(version.visit_number and encounter.number) and version.visit_number != (
        encounter.duplicate and encounter.duplicate.number
    )
    return not is_other_visit and version.sent >= encounter.since


def get_active_diagnoses(annotations: Annotations, encounter: Encounter) -> list[Diagnosis]:
    """The problem list belongs to the patient, and any other diagnosis to the encounter."""
    diagnoses = (
        version.diagnosis
        for version in annotations.diagnoses.values()
        if version.diagnosis.is_active
        and (version.diagnosis.source == "problem_list" or _is_in_encounter(version, encounter))
    )
    return list({diagnosis.code or diagnosis.text: diagnosis for diagnosis in diagnoses}.values())
