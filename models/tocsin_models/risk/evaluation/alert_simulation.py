"""Simulates alerting at a threshold, with suppression after each alert: alert rate, sensitivity and lead time."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from tocsin_models.common.bootstrap import Floats
from tocsin_models.risk.cohort import Cohort, Head, Ints

SUPPRESSION_HOURS = 6
WINDOW_HOURS = 12
_THRESHOLD_CANDIDATE_COUNT = 4000


class SimulatedAlerts(NamedTuple):
    alert_counts: Floats
    false_alert_counts: Floats
    detected_counts: Floats
    """These three have one element per stay."""
    lead_hours: Floats
    """For each detected onset, the hours since the first alert within its window."""


class AlertSimulator:
    """An alert is a true positive if the onset follows within `max(head.hours, WINDOW_HOURS)` hours."""

    def __init__(self, cohort: Cohort, head: Head, scores: Floats) -> None:
        is_labelled = np.isfinite(cohort.labels[head])
        self._stays, self._hours = cohort.row_stays[is_labelled], cohort.row_hours[is_labelled]
        self._scores = np.nan_to_num(scores[is_labelled], nan=-np.inf)
        self._window_hours = max(head.hours, WINDOW_HOURS)
        self._hours_to_onset = cohort.hours_to_onset[head.outcome][is_labelled]
        self.patient_days: Floats = np.bincount(self._stays, minlength=len(cohort.patients)) / 24
        self.onset_counts = self._count_by_stay(self._find_first_true_rows(np.arange(len(self._stays))))
        finite_scores = self._scores[np.isfinite(self._scores)]
        self._thresholds = np.unique(
            np.quantile(finite_scores, np.linspace(0, 1, _THRESHOLD_CANDIDATE_COUNT), method="lower")
        )

    def _count_by_stay(self, rows: Ints) -> Floats:
        return np.bincount(self._stays[rows], minlength=len(self.patient_days)).astype(float)

    def _find_first_true_rows(self, rows: Ints) -> Ints:
        """For each onset, return the first of `rows` that is within the window before it."""
        rows = rows[(self._hours_to_onset[rows] >= 0) & (self._hours_to_onset[rows] <= self._window_hours)]
        onsets = np.column_stack([self._stays[rows], self._hours[rows] + self._hours_to_onset[rows]])
        return np.asarray(rows[np.diff(onsets, axis=0, prepend=-1).any(1)])

    def simulate_alerts(self, threshold: float) -> SimulatedAlerts:
        rows_over_threshold = np.flatnonzero(self._scores >= threshold)
        alert_rows, last_alert = [], (-1, 0)
        for row, stay, hour in zip(
            rows_over_threshold.tolist(),
            self._stays[rows_over_threshold].tolist(),
            self._hours[rows_over_threshold].tolist(),
            strict=True,
        ):
            if stay != last_alert[0] or hour - last_alert[1] >= SUPPRESSION_HOURS:
                alert_rows.append(row)
                last_alert = stay, hour
        rows = np.array(alert_rows, np.int64)
        true_rows = self._find_first_true_rows(rows)
        return SimulatedAlerts(
            self._count_by_stay(rows),
            self._count_by_stay(rows[self._hours_to_onset[rows] > self._window_hours]),
            self._count_by_stay(true_rows),
            self._hours_to_onset[true_rows].astype(float),
        )

    def compute_chance_sensitivity(self, alerts_per_day: float) -> float:
        """Return the sensitivity of `alerts_per_day` alerts at random hours, spaced so that none is redundant."""
        window_starts = self._find_first_true_rows(np.arange(len(self._stays)))
        is_in_window = (self._hours_to_onset >= 0) & (self._hours_to_onset <= self._window_hours)
        window_hours = np.add.reduceat(is_in_window.astype(int), window_starts)
        return float(np.minimum(window_hours * alerts_per_day / 24, 1).mean()) if len(window_hours) else 0.0

    def find_sensitivity_threshold(self, target_sensitivity: float) -> float:
        """Return the highest threshold whose per-onset sensitivity is at least `target_sensitivity`."""

        def is_below_target(threshold: float) -> bool:
            return bool(len(self.simulate_alerts(threshold).lead_hours) < target_sensitivity * self.onset_counts.sum())

        return float(self._thresholds[max(0, bisect_left(self._thresholds, True, key=is_below_target) - 1)])

    def find_budget_threshold(self, alerts_per_day: float) -> float:
        """Return the lowest threshold that raises at most `alerts_per_day` alerts per patient-day."""

        def is_within_budget(threshold: float) -> bool:
            return bool(self.simulate_alerts(threshold).alert_counts.sum() <= alerts_per_day * self.patient_days.sum())

        return float(
            self._thresholds[min(len(self._thresholds) - 1, bisect_left(self._thresholds, True, key=is_within_budget))]
        )


def compute_utility_gains(cohort: Cohort, outcome: str) -> tuple[Floats, Floats]:
    """Return per row the PhysioNet 2019 utility of alerting minus that of not alerting, and the optimal gain."""
    hours_after_onset = -cohort.hours_to_onset[outcome].astype(float)
    alert_utility = np.where(
        hours_after_onset <= -6, np.maximum((hours_after_onset + 12) / 6, -0.05), (3 - hours_after_onset) / 9
    )
    no_alert_utility = np.where(hours_after_onset <= -6, 0, -2 * (hours_after_onset + 6) / 9)
    gains = np.where(
        np.isinf(hours_after_onset), -0.05, np.where(hours_after_onset > 3, 0, alert_utility - no_alert_utility)
    )
    return gains, gains.clip(0)


def find_utility_threshold(cohort: Cohort, outcome: str, scores: Floats) -> float:
    thresholds, ranks = np.unique(np.nan_to_num(scores, nan=-np.inf), return_inverse=True)
    cumulative_gains = np.bincount(ranks, compute_utility_gains(cohort, outcome)[0])[::-1].cumsum()
    return float(thresholds[::-1][cumulative_gains.argmax()])
