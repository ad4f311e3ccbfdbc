"""Compares a candidate model with the live one, on the hours and the images that both have scored."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from tocsin.common.clock import HOUR_S
from tocsin.config.settings import Settings
from tocsin.domain.patients.chart import HourlySnapshot
from tocsin.domain.policy.model import Policy
from tocsin.store.database import Database
from tocsin.store.images import iterate_scored_images
from tocsin.tools.detection import detect_onsets
from tocsin.tools.export.imaging import join_final_reports
from tocsin.tools.outcomes import DEATH, Onset
from tocsin.tools.site_report.dataset import ReportDataset
from tocsin.tools.site_report.metrics import Row, compute_proportion
from tocsin.tools.site_report.threshold_sweep import simulate_threshold, split_stays
from tocsin_models.common.bootstrap import compute_auroc, compute_bootstrap_weights, summarize_metrics
from tocsin_models.imaging.language.labels import extract_report_label
from tocsin_schemas.events import StudyEvent


class _Case(NamedTuple):
    patient: str
    label: bool
    scores: tuple[float, float]
    """Of the configured model, and of the candidate."""


def _compare_aurocs(cases: Sequence[_Case]) -> tuple[Row, Row]:
    """Return the configured model's metrics and the candidate's. Both are resampled with the same patients."""
    labels, scores = np.array([case.label for case in cases]), np.array([case.scores for case in cases])
    if labels.all() or not labels.any():
        return {}, {}
    patients, columns = np.unique([case.patient for case in cases], return_inverse=True)
    weights = compute_bootstrap_weights(patients)
    configured, candidate = (compute_auroc(labels, column, weights, columns) for column in scores.T)
    return summarize_metrics(auroc=configured), summarize_metrics(auroc=candidate, auroc_gain=candidate - configured)


def _label_hours(
    snapshots: Mapping[str, Sequence[HourlySnapshot]], onsets: Sequence[Onset], head: str, versions: Sequence[str]
) -> list[_Case]:
    """An hour is positive if an onset follows within the horizon. Hours after a patient's last onset are left out."""
    horizon = head.partition(".")[2]
    horizon_s = np.inf if horizon == "stay" else float(horizon[:-1]) * HOUR_S
    onset_times = defaultdict(list)
    for onset in onsets:
        onset_times[onset.patient].append(onset.time)
    cases = []
    for patient, hours in snapshots.items():
        for snapshot in hours:
            leads_s = [time - snapshot.hour * HOUR_S for time in onset_times[patient]]
            configured, candidate = (snapshot.compared_risks[version].get(head) for version in versions)
            if configured is not None and candidate is not None and max(leads_s, default=1) > 0:
                cases.append(
                    _Case(patient, any(0 < lead_s <= horizon_s for lead_s in leads_s), (configured, candidate))
                )
    return cases


def _simulate_alerts(
    snapshots: Mapping[str, Sequence[HourlySnapshot]],
    onsets: Sequence[Onset],
    outcome: str,
    version: str,
    policy: Policy,
    window_hours: float,
) -> Row:
    """Return nothing unless `policy` has a threshold that was made for `version`."""
    if not (rule := policy.risks.get(outcome)) or rule.made_for not in (None, version):
        return {}
    stays = [
        (patient, [replace(snapshot, risks=snapshot.compared_risks[version]) for snapshot in stay])
        for patient, hours in snapshots.items()
        for stay in split_stays(hours)
    ]
    _, alerts, pages = simulate_threshold(stays, outcome, rule.threshold, policy)
    detections = detect_onsets(onsets, alerts, pages, window_hours * HOUR_S)
    return {
        "threshold": rule.threshold,
        "alerts": len(alerts),
        "pages": len(pages),
        "sensitivity": compute_proportion(lead_s is not None for lead_s in detections.leads_s),
        "ppv": compute_proportion(detections.is_true_positive) if onsets else None,
    }


def _find_newest_pairs(dataset: ReportDataset) -> dict[str, tuple[str, ...]]:
    """For each outcome, the versions of the configured model and of the latest candidate."""
    newest: dict[str, tuple[int, tuple[str, ...]]] = {}
    for snapshot in (snapshot for hours in dataset.snapshots.values() for snapshot in hours):
        versions_by_outcome: dict[str, list[str]] = defaultdict(list)
        for version, risks in snapshot.compared_risks.items():
            for outcome in {head.partition(".")[0] for head in risks}:
                versions_by_outcome[outcome].append(version)
        for outcome, versions in versions_by_outcome.items():
            if len(versions) == 2:
                pair = snapshot.hour, tuple(versions)
                newest[outcome] = max(pair, newest.get(outcome, pair))
    return {outcome: versions for outcome, (_, versions) in sorted(newest.items())}


def compare_risk_models(dataset: ReportDataset, settings: Settings, window_hours: float) -> Iterator[Row]:
    """`settings` are as configured, without a promotion. Yield a row for each outcome and model."""
    policies = settings.policy, settings.candidate.build_policy(settings.policy, "risk")
    for outcome, versions in _find_newest_pairs(dataset).items():
        snapshots = {
            patient: shared_hours
            for patient, hours in dataset.snapshots.items()
            if (shared_hours := [snapshot for snapshot in hours if snapshot.compared_risks.keys() >= set(versions)])
        }
        onsets = [
            onset
            for onset, _ in dataset.onsets
            if onset.condition == (DEATH if outcome == "mortality" else outcome)
            and (hours := snapshots.get(onset.patient))
            and onset.time > hours[0].hour * HOUR_S
        ]
        head = f"{outcome}.{rule.horizon if (rule := policies[1].risks.get(outcome)) else 'stay'}"
        aurocs = _compare_aurocs(_label_hours(snapshots, onsets, head, versions))
        for version, role, policy, auroc in zip(versions, ("configured", "candidate"), policies, aurocs, strict=True):
            row = {
                "condition": outcome,
                "model": version,
                "role": role,
                "patients": len(snapshots),
                "cases": len(onsets),
            }
            yield row | auroc | _simulate_alerts(snapshots, onsets, outcome, version, policy, window_hours)


def _load_image_cases(
    database: Database, settings: Settings, since: float, until: float
) -> dict[tuple[str, str, str], list[_Case]]:
    """By finding, configured version and candidate version."""
    cases, rules = defaultdict(list), settings.policy.findings
    is_candidate = cache(partial(settings.candidate.is_calibrated_for, settings.policy, "imaging"))
    for page in iterate_scored_images(database):
        for image, row, patient, report in join_final_reports(
            database, [item for item in page if item[1].shadow_scores]
        ):
            event = StudyEvent.model_validate_json(image.event or b"")
            if not since <= event.time.timestamp() < until or event.model_version == row.shadow_model_version:
                continue
            scores = {
                event.model_version: event.findings,
                row.shadow_model_version: msgspec.json.decode(row.shadow_scores or b""),
            }
            configured, candidate = sorted(map(str, scores), key=is_candidate)
            for name in rules.keys() & scores[configured].keys() & scores[candidate].keys():
                if (label := extract_report_label(report, name.replace("_", " "), rules[name].prompts)) is not None:
                    case = _Case(patient, label, (scores[configured][name], scores[candidate][name]))
                    cases[name, configured, candidate].append(case)
    return cases


def compare_image_models(database: Database, settings: Settings, since: float, until: float) -> Iterator[Row]:
    """`settings` are as configured, without a promotion. Yield a row for each finding and model."""
    if not settings.models.imaging_candidate:
        return
    policies = settings.policy, settings.candidate.build_policy(settings.policy, "imaging")
    for (name, *versions), cases in sorted(_load_image_cases(database, settings, since, until).items()):
        counts = {"patients": len({case.patient for case in cases}), "cases": sum(case.label for case in cases)}
        for index, (role, auroc) in enumerate(zip(("configured", "candidate"), _compare_aurocs(cases), strict=True)):
            row = {"condition": name, "model": versions[index], "role": role} | counts | auroc
            threshold = policies[index].findings[name].get_threshold(name, versions[index])
            if not threshold.is_stale:
                results = [(case.label, case.scores[index] >= threshold.threshold) for case in cases]
                row |= {
                    "threshold": threshold.threshold,
                    "alerts": sum(is_positive for _, is_positive in results),
                    "sensitivity": compute_proportion(is_positive for label, is_positive in results if label),
                    "ppv": compute_proportion(label for label, is_positive in results if is_positive),
                }
            yield row
