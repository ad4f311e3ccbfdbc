"""Outcomes that are derived by rule from hourly values, for any cohort. docs/risk.md has the definitions."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tocsin_models.risk.cohort import Cohort, Head
from tocsin_models.risk.features import Floats

Mask = NDArray[np.bool_]
HORIZONS = ("6h", "12h", "24h")
_REFRACTORY_HOURS = 6
_FIO2_VALID_HOURS = 6
_CREATININE_FOLLOW_UP_HOURS = 24
# The tolerance absorbs float32 rounding, as in 1.2 - 0.9.
_CREATININE_TOLERANCE = 1e-4
_CREATININE_CEILING = 1000


class RuleResult(NamedTuple):
    is_event: Mask
    """Per row: the outcome's criterion is met."""
    is_observable: Mask
    """Per row: the hour can have a label."""
    is_ongoing: Mask
    """Per row: the outcome is present or recent, so predicting it is trivial. Such hours are only trained on."""


class OutcomeRule(NamedTuple):
    measurement: str
    """The measurement that defines the outcome. Its latest value is the baseline in evaluation."""
    direction: int
    """1 if high values cause the outcome, and -1 if low values do."""
    apply: Callable[[Cohort], RuleResult]
    horizons: tuple[str, ...] = HORIZONS
    """Those that are trained by default."""


def _find_consecutive_hours(cohort: Cohort, is_met: Mask, hour_count: int) -> Mask:
    return np.asarray(np.minimum(cohort.compute_hours_since(~is_met), cohort.row_hours + 1) >= hour_count)


def _apply_recurrent_rule(cohort: Cohort, is_met: Mask, hour_count: int, is_currently_met: Mask) -> RuleResult:
    is_event = _find_consecutive_hours(cohort, is_met, hour_count)
    is_ongoing = is_currently_met | (cohort.compute_hours_since(is_event) <= _REFRACTORY_HOURS)
    return RuleResult(is_event, np.ones_like(is_event), is_ongoing)


def _find_hypotension(cohort: Cohort) -> RuleResult:
    return _apply_recurrent_rule(cohort, cohort.get_column("mean_bp") < 65, 3, cohort.forward_fill("mean_bp") < 65)


def _find_hypoxemia(cohort: Cohort) -> RuleResult:
    spo2, fio2_percent = cohort.get_column("spo2"), cohort.forward_fill("fio2", _FIO2_VALID_HOURS)
    is_met = (spo2 < 90) | (100 * spo2 <= 150 * fio2_percent)
    return _apply_recurrent_rule(cohort, is_met, 2, is_met)


def _find_kidney_injury(cohort: Cohort) -> RuleResult:
    creatinine = cohort.get_column("creatinine").astype(np.float64)
    is_measured = np.isfinite(creatinine)
    # Each stay is shifted below all earlier ones, so that one accumulation gives every stay's running minimum.
    offsets = cohort.row_stays * _CREATININE_CEILING
    baseline = np.minimum.accumulate(np.nan_to_num(creatinine, nan=_CREATININE_CEILING) - offsets) + offsets
    is_met = creatinine + _CREATININE_TOLERANCE >= np.minimum(baseline + 0.3, baseline * 1.5)
    hours_since_met = cohort.compute_hours_since(is_met)
    is_observable = (
        np.isinf(hours_since_met)
        & np.isfinite(cohort.compute_hours_since(is_measured))
        & (cohort.compute_hours_until(is_measured) <= _CREATININE_FOLLOW_UP_HOURS)
    )
    return RuleResult(is_met & np.isinf(np.roll(hours_since_met, 1)), is_observable, np.zeros_like(is_met))


def _define_threshold_rule(measurement: str, threshold: float, horizon_hours: int) -> OutcomeRule:
    """The outcome is one value from `threshold` up. A label needs another value within the horizon."""

    def find_high_values(cohort: Cohort) -> RuleResult:
        values, limit = cohort.get_column(measurement), np.float32(threshold)
        latest = cohort.forward_fill(measurement)
        is_observable = np.isfinite(latest) & (cohort.compute_hours_until(np.isfinite(values)) <= horizon_hours)
        return _apply_recurrent_rule(cohort, values >= limit, 1, latest >= limit)._replace(is_observable=is_observable)

    return OutcomeRule(measurement, 1, find_high_values, (f"{horizon_hours}h",))


OUTCOME_RULES = {
    "hypotension": OutcomeRule("mean_bp", -1, _find_hypotension),
    "hypoxemia": OutcomeRule("spo2", -1, _find_hypoxemia),
    "kidney_injury": OutcomeRule("creatinine", 1, _find_kidney_injury),
    "high_temperature": _define_threshold_rule("temperature", 38.3, 6),
    "hyperlactatemia": _define_threshold_rule("lactate", 4, 12),
    "hyperkalemia": _define_threshold_rule("potassium", 6, 24),
}
DEFAULT_RULE_HEADS = tuple(
    Head(outcome, horizon) for outcome, rule in OUTCOME_RULES.items() for horizon in rule.horizons
)


def select_alerting_head(heads: Iterable[Head]) -> Head:
    """Of one outcome's `heads`, return the shortest. Kidney injury takes the longest, since creatinine is daily."""
    return min(heads, key=lambda head: -head.hours if head.outcome == "kidney_injury" else head.hours)


def find_onsets(cohort: Cohort, outcome: str) -> Mask:
    """Return a mask of the rows in which an episode of `outcome` starts."""
    is_event = OUTCOME_RULES[outcome].apply(cohort).is_event
    is_after_pause = np.roll(cohort.compute_hours_since(is_event), 1) >= _REFRACTORY_HOURS
    return np.asarray(is_event & (is_after_pause | (cohort.row_hours == 0)))


def add_rule_labels(
    cohort: Cohort, heads: Iterable[Head], *, is_truncated: bool = False, labels_ongoing_hours: bool = False
) -> Cohort:
    """Return `cohort` with labels for those `heads` that have a rule and whose measurement it has.

    If `is_truncated`, the stays continue after their last rows, so a horizon that extends past them has no label.
    """
    labels: dict[Head, Floats] = {}
    hours_to_onset: dict[str, Floats] = {}
    label_masks: dict[str, Mask] = {}
    remaining_hours = cohort.starts[1:][cohort.row_stays] - 1 - np.arange(len(cohort.values))
    for head in heads:
        if not (rule := OUTCOME_RULES.get(head.outcome)) or rule.measurement not in cohort.columns:
            continue
        if head.outcome not in hours_to_onset:
            is_event, is_observable, is_ongoing = rule.apply(cohort)
            label_masks[head.outcome] = is_observable & (~is_ongoing | labels_ongoing_hours)
            hours_to_onset[head.outcome] = cohort.compute_hours_until(is_event)
        is_labelled = label_masks[head.outcome] & (remaining_hours >= head.hours if is_truncated else True)
        is_positive = np.isfinite(hours_to_onset[head.outcome]) & (hours_to_onset[head.outcome] <= head.hours)
        labels[head] = np.where(is_labelled, is_positive, np.nan).astype(np.float32)
    return replace(cohort, labels=cohort.labels | labels, hours_to_onset=cohort.hours_to_onset | hours_to_onset)


def add_sepsis_labels(cohort: Cohort, labels: Floats) -> Cohort:
    """Return `cohort` with every sepsis horizon, from `labels` that are 1 from 6 hours before the onset on."""
    is_positive = labels == 1
    first_hours = np.minimum.reduceat(np.where(is_positive, cohort.row_hours, np.inf), cohort.starts[:-1])
    hours_to_onset = (first_hours[cohort.row_stays] + 6 - cohort.row_hours).astype(np.float32)
    sepsis_labels = {
        head: np.where(np.isnan(labels), np.nan, hours_to_onset <= head.hours).astype(np.float32)
        for head in (Head("sepsis", horizon) for horizon in HORIZONS)
    }
    return replace(
        cohort, labels=cohort.labels | sepsis_labels, hours_to_onset=cohort.hours_to_onset | {"sepsis": hours_to_onset}
    )
