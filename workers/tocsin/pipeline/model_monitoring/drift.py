"""Measures the live models' drift from their calibration data, and stores it for the board and the metrics."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tocsin.common.clock import get_hour_index
from tocsin.domain import drift
from tocsin.domain.drift import Agreement, Distribution, DriftKind, DriftReference, DriftResult
from tocsin.domain.patients.chart import HourlySnapshot
from tocsin.domain.patients.risk_heads import split_versions
from tocsin.domain.policy.rules import Finding, RiskRule
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.final_reports import load_final_reports
from tocsin.store import model_monitoring
from tocsin.store.claims import claim_batch
from tocsin.store.database import Database
from tocsin_models.imaging.language.labels import extract_report_label
from tocsin_schemas.events import StudyEvent

DRIFT_STAGE = "drift"
DRIFT_INTERVAL_S = 3600
_WINDOW_HOURS = 7 * 24
_MAX_SNAPSHOT_COUNT = 50_000
_IMAGE_COUNT = 2000

_PatientValues = tuple[str, Mapping[str, float]]


def _compare_distributions(
    version: str, kind: DriftKind, references: Mapping[str, Distribution], rows: Sequence[_PatientValues]
) -> Iterator[DriftResult]:
    for name, reference in references.items():
        patient_count = len({patient for patient, values in rows if name in values})
        if patient_count >= drift.MIN_PATIENT_COUNT:
            result = drift.compare_distribution(
                reference, [values[name] for _, values in rows if name in values], patient_count
            )
            yield DriftResult(version, kind, name, *result)


def _measure_risk_drift(
    references: Mapping[str, DriftReference],
    snapshots: Sequence[tuple[str, HourlySnapshot]],
    rules: Mapping[str, RiskRule],
) -> Iterator[DriftResult]:
    """`snapshots` are newest first. Only the hours since the last change of model count."""
    live_version = next((snapshot.model_version for _, snapshot in snapshots if snapshot.model_version), None)
    snapshots = [(patient, snapshot) for patient, snapshot in snapshots if snapshot.model_version == live_version]
    for version in split_versions(live_version):
        if reference := references.get(version):
            vitals = [(patient, snapshot.vitals) for patient, snapshot in snapshots]
            yield from _compare_distributions(version, "input", reference.inputs, vitals)
            risks = [(patient, snapshot.risks) for patient, snapshot in snapshots]
            # Another model may have taken over some of the outcomes that this one was calibrated for.
            heads = {f"{name}.{rule.horizon}" for name, rule in rules.items() if rule.made_for == version}
            scores = {head: distribution for head, distribution in reference.scores.items() if head in heads}
            yield from _compare_distributions(version, "score", scores, risks)


def _measure_agreement(
    reported: Iterable[tuple[StudyEvent, str]], rules: Mapping[str, Finding]
) -> dict[str, Agreement]:
    """At the calibration's threshold, since the reference was measured there."""
    pairs = defaultdict(list)
    for event, report in reported:
        for name in event.findings.keys() & rules.keys():
            calibration = rules[name].get_threshold(name, event.model_version).calibration
            label = extract_report_label(report, name.replace("_", " "), rules[name].prompts)
            if calibration and label is not None:
                pairs[name].append((label, event.findings[name] >= calibration.threshold))
    return {name: Agreement.from_labels(*np.array(labels).T) for name, labels in pairs.items()}


def _measure_image_drift(
    database: Database, references: Mapping[str, DriftReference], rules: Mapping[str, Finding]
) -> Iterator[DriftResult]:
    with database.read() as transaction:
        images = model_monitoring.load_recent_images(transaction, _IMAGE_COUNT)
    events = {image: StudyEvent.model_validate_json(image.event or b"") for image in images}
    version = next((event.model_version for event in events.values() if event.model_version), None)
    if not (version and (reference := references.get(version))):
        return
    events = {image: event for image, event in events.items() if event.model_version == version}
    scores = [(image.patient, event.findings) for image, event in events.items()]
    yield from _compare_distributions(version, "score", reference.scores, scores)
    reported = ((events[image], report) for image, (_, report) in load_final_reports(database, events).items())
    for name, agreement in _measure_agreement(reported, rules).items():
        if name in reference.agreement:
            for kind, change, is_drifting in drift.compare_agreement(reference.agreement[name], agreement):
                yield DriftResult(version, kind, name, change, is_drifting)


def update_drift(context: PipelineContext) -> None:
    """Replace the stored results, unless another worker is doing so."""
    database, references = context.database, context.settings.drift_references
    with claim_batch(
        database, context.leases, DRIFT_STAGE, lambda transaction, lease: lease.acquire(transaction, [DRIFT_STAGE])
    ) as batch:
        if batch is None:
            return
        results: list[DriftResult] = []
        if references:
            with database.read() as transaction:
                last_hour = get_hour_index(context.clock.now())
                snapshots = model_monitoring.load_recent_snapshots(
                    transaction, last_hour, _WINDOW_HOURS, _MAX_SNAPSHOT_COUNT
                )
            results += _measure_risk_drift(references, snapshots, context.settings.policy.risks)
            results += _measure_image_drift(database, references, context.settings.policy.findings)
        with batch.commit() as transaction:
            model_monitoring.replace_drift_results(transaction, results)
