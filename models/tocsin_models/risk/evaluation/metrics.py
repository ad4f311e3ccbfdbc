"""Evaluation of risk scores: discrimination, calibration and alert burden."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score

from tocsin_models.common import bootstrap
from tocsin_models.common.bootstrap import Floats, divide_or_nan, summarize_metrics
from tocsin_models.common.plots import create_subplots
from tocsin_models.risk.cohort import Cohort, Head
from tocsin_models.risk.evaluation.alert_simulation import AlertSimulator, compute_utility_gains, find_utility_threshold

Row = dict[str, Any]
REFERENCE_SENSITIVITY = 0.77
_RESAMPLE_COUNT = 200


class ScoredCohort(NamedTuple):
    cohort: Cohort
    scores: Floats
    """NaN where data is insufficient. Such rows rank lowest and never alert."""


class HeadEvaluator:
    def __init__(self, head: Head, scored: ScoredCohort) -> None:
        self._head, self._cohort, self._scores = head, *scored
        labels = self._cohort.labels[head]
        self._rows = np.flatnonzero(np.isfinite(labels))
        if head.horizon == "stay":
            stays = self._cohort.row_stays[self._rows]
            self._rows = self._rows[np.r_[stays[1:] != stays[:-1], True]]
        self._weights = bootstrap.compute_bootstrap_weights(self._cohort.patients, _RESAMPLE_COUNT)
        self._has_onsets = head.outcome in self._cohort.hours_to_onset and head.horizon != "stay"

    def _compute_ranking_metrics(self, rows: NDArray[Any]) -> Row:
        labels = self._cohort.labels[self._head][rows] == 1
        scores = np.nan_to_num(self._scores[rows], nan=-1)
        stays = self._cohort.row_stays[rows]
        aurocs = bootstrap.compute_auroc(labels, scores, self._weights, stays)
        precision = {"auprc": round(float(average_precision_score(labels, scores)), 4)} if labels.any() else {}
        return {"stays": len(np.unique(stays)), **summarize_metrics(auroc=aurocs), **precision}

    def evaluate_ranking(self) -> Row:
        """Evaluate over all labelled hours, or over each stay's last labelled hour if the horizon is "stay"."""
        is_scored = np.isfinite(self._scores[self._rows])
        scored_metrics = self._compute_ranking_metrics(self._rows[is_scored]) if is_scored.any() else {}
        return {
            **self._compute_ranking_metrics(self._rows),
            "unscored": round(1 - float(is_scored.mean()), 4),
            "auroc_where_scored": scored_metrics.get("auroc"),
            "auroc_where_scored_interval": scored_metrics.get("auroc_interval"),
        }

    def evaluate_subgroups(self) -> Iterator[Row]:
        for group, values in self._cohort.groups.items():
            for value in np.unique(values):
                rows = self._rows[values[self._cohort.row_stays[self._rows]] == value]
                if len(rows) and np.isfinite(self._scores[rows]).any():
                    rates = {
                        "observed": np.mean(self._cohort.labels[self._head][rows]),
                        "predicted": np.nanmean(self._scores[rows]),
                    }
                    yield {
                        "subgroup": f"{group}={value}",
                        **self._compute_ranking_metrics(rows),
                        **{name: round(float(rate), 4) for name, rate in rates.items()},
                    }

    def evaluate_utility(self, validation: ScoredCohort) -> Row:
        threshold = find_utility_threshold(validation.cohort, self._head.outcome, validation.scores)
        gains, max_gains = compute_utility_gains(self._cohort, self._head.outcome)
        utility, max_utility = (
            self._weights @ np.bincount(self._cohort.row_stays, row_gains)
            for row_gains in (gains * (self._scores >= threshold), max_gains)
        )
        return {"threshold": round(threshold, 4), **summarize_metrics(utility=divide_or_nan(utility, max_utility))}

    def evaluate_alerts(self, configured_threshold: float | None) -> Iterator[Row]:
        if not self._has_onsets:
            return
        simulator = AlertSimulator(self._cohort, self._head, self._scores)
        reference_threshold = simulator.find_sensitivity_threshold(REFERENCE_SENSITIVITY)
        for point, threshold in (
            (f"sensitivity {REFERENCE_SENSITIVITY}", reference_threshold),
            ("configured", configured_threshold),
        ):
            if threshold is not None:
                yield {"at": point, **compute_alert_metrics(simulator, threshold, self._weights)}

    def save_plots(self, path: Path, threshold: float | None) -> None:
        rows = self._rows[np.isfinite(self._scores[self._rows])]
        observed, predicted = calibration_curve(
            self._cohort.labels[self._head][rows], self._scores[rows], n_bins=12, strategy="quantile"
        )
        with create_subplots(path, 3 if self._has_onsets else 1, size_inches=3.8) as (reliability_axes, *alert_axes):
            reliability_axes.plot(predicted, predicted, "k:", predicted, observed, "o-")
            reliability_axes.set(
                title=f"{self._head}: reliability", xlabel="predicted", ylabel="observed", xscale="log", yscale="log"
            )
            if not alert_axes:
                return
            simulator = AlertSimulator(self._cohort, self._head, self._scores)
            thresholds = np.quantile(self._scores[rows], 1 - np.geomspace(0.002, 0.5, 25))
            curve = [
                compute_alert_metrics(simulator, candidate_threshold, self._weights[:1])
                for candidate_threshold in thresholds
            ]
            alert_axes[0].plot(
                *([point.get(name) for point in curve] for name in ("false_alerts_per_day", "sensitivity"))
            )
            alert_axes[0].set(title="burden", xlabel="false alerts per patient-day", ylabel="onsets detected")
            lead_hours = simulator.simulate_alerts(
                threshold or simulator.find_sensitivity_threshold(REFERENCE_SENSITIVITY)
            ).lead_hours
            alert_axes[1].hist(lead_hours, np.arange(max(self._head.hours, 12) + 2) - 0.5)
            alert_axes[1].set(title="lead time", xlabel="hours before onset", ylabel="onsets")


def compute_alert_metrics(simulator: AlertSimulator, threshold: float, weights: Floats) -> Row:
    alerts, patient_days = simulator.simulate_alerts(threshold), weights @ simulator.patient_days
    metrics = summarize_metrics(
        sensitivity=divide_or_nan(weights @ alerts.detected_counts, weights @ simulator.onset_counts),
        alerts_per_day=divide_or_nan(weights @ alerts.alert_counts, patient_days),
        false_alerts_per_day=divide_or_nan(weights @ alerts.false_alert_counts, patient_days),
    )
    lead_hours = float(np.median(alerts.lead_hours)) if len(alerts.lead_hours) else None
    return {"threshold": float(f"{threshold:.4g}"), **metrics, "median_lead_hours": lead_hours}
