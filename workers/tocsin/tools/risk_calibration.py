"""Selection of risk alert thresholds for an alert budget."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tocsin.domain.drift import MIN_PATIENT_COUNT, Distribution, DriftReference
from tocsin_models.common.evidence import CALIBRATED, Evidence
from tocsin_models.risk.cohort import Cohort, Head
from tocsin_models.risk.datasets.loader import read_cohorts
from tocsin_models.risk.evaluation.alert_simulation import AlertSimulator
from tocsin_models.risk.evaluation.metrics import Row, ScoredCohort, compute_alert_metrics
from tocsin_models.risk.labels import select_alerting_head
from tocsin_models.risk.members import Member
from tocsin_schemas.vocabulary import VITALS


def select_alert_heads(scored_cohorts: Mapping[Head, ScoredCohort]) -> dict[str, Head]:
    """Return the alerting head of each outcome that has onset times, except mortality."""
    heads_by_outcome = defaultdict(list)
    for head, scored in scored_cohorts.items():
        if head.outcome != "mortality" and head.outcome in scored.cohort.hours_to_onset:
            heads_by_outcome[head.outcome].append(head)
    return {outcome: select_alerting_head(heads) for outcome, heads in heads_by_outcome.items()}


def _measure_alerts(scored: ScoredCohort, head: Head, alerts_per_day: float) -> Row:
    simulator = AlertSimulator(scored.cohort, head, scored.scores)
    unit_weights = np.ones((1, len(simulator.patient_days)))
    metrics = compute_alert_metrics(simulator, simulator.find_budget_threshold(alerts_per_day), unit_weights)
    # There are no bootstrap resamples, so the confidence intervals are meaningless.
    row = {name: value for name, value in metrics.items() if not name.endswith("_interval")}
    positive_patients = set(scored.cohort.patients[simulator.onset_counts > 0])
    negative_patients = set(scored.cohort.patients[simulator.patient_days > 0]) - positive_patients
    chance_sensitivity = simulator.compute_chance_sensitivity(row["alerts_per_day"])
    evidence = Evidence(len(positive_patients), len(negative_patients), row.get("sensitivity", 0), chance_sensitivity)
    return row | evidence.build_row()


def calibrate_thresholds(scored_cohorts: Mapping[Head, ScoredCohort], budgets: Mapping[Head, float]) -> dict[Head, Row]:
    """Return the `threshold` that meets each budget, in alerts per patient-day, with its metrics and evidence."""
    return {head: _measure_alerts(scored_cohorts[head], head, budget) for head, budget in budgets.items()}


def build_drift_reference(scored_cohorts: Mapping[Head, ScoredCohort]) -> DriftReference:
    """Describe the scores of each head, and the vital signs of the largest cohort."""

    def describe_rows(cohort: Cohort, values: NDArray[np.floating]) -> Distribution | None:
        rows = np.flatnonzero(np.isfinite(values))
        patient_count = len(set(cohort.patients[cohort.row_stays[rows]]))
        return Distribution.from_values(values[rows], patient_count) if patient_count >= MIN_PATIENT_COUNT else None

    cohort = max((scored.cohort for scored in scored_cohorts.values()), key=lambda cohort: len(cohort.values))
    vitals = {name: cohort.values[:, index] for index, name in enumerate(cohort.columns) if name in VITALS}
    return DriftReference(
        inputs={name: item for name, values in vitals.items() if (item := describe_rows(cohort, values))},
        scores={
            str(head): item
            for head, scored in scored_cohorts.items()
            if (item := describe_rows(scored.cohort, scored.scores))
        },
    )


def build_rule(head: Head, metrics: Row, model_version: str) -> dict[str, Any]:
    return {
        "horizon": head.horizon,
        "threshold": metrics["threshold"],
        "made_for": model_version,
        "calibrated": metrics["result"] == CALIBRATED,
    }


def score_members(
    members: Sequence[Member], tables: Sequence[Path], split: str, subgroup: str | None = None
) -> dict[str, dict[Head, ScoredCohort]]:
    """Return the scores of each labelled head, by the version that serves it. The largest table counts."""
    heads = [Head.parse(head.name) for member in members for head in member.heads]
    scores: dict[str, dict[Head, ScoredCohort]] = defaultdict(dict)
    for cohort in sorted(read_cohorts(tables, split, heads, subgroup), key=lambda cohort: len(cohort.values)):
        for member in members:
            if labelled_heads := [head.name for head in member.heads if Head.parse(head.name) in cohort.labels]:
                risks = member.predictor.predict_risks(cohort)
                scores[member.predictor.version] |= {
                    Head.parse(name): ScoredCohort(cohort, risks[name]) for name in labelled_heads
                }
    return scores
