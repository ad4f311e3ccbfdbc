"""Page rates, crises caught, lead time and time under alert, with intervals from a bootstrap over patients."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tocsin.common.clock import DAY_S, HOUR_S
from tocsin.domain.policy.model import Policy
from tocsin.tools.alert_evaluation.stays import CRISIS_MEASUREMENTS, AlertInterval, Crisis, Page, ReplayedStay
from tocsin_models.common.bootstrap import Floats, compute_bootstrap_weights, divide_or_nan, summarize_metrics
from tocsin_schemas.events import Priority

Row = dict[str, Any]
LEAD_WINDOW_HOURS = 12
_PAGE_WINDOW_S = (-2 * HOUR_S, HOUR_S)
_DESCENDING_PRIORITIES = sorted(Priority, key=lambda priority: -priority.level)


class CrisisOutcome(NamedTuple):
    """Each lead is the hours before `Crisis.first_value_time`, up to `LEAD_WINDOW_HOURS`, or -inf without one."""

    stay_index: int
    crisis: Crisis
    is_paged: bool
    alert_lead_hours: float
    """Of the first time that a related alert was open."""
    page_lead_hours: float
    """Of the first related page."""


def _is_related(alert: AlertInterval | Page, policy: Policy) -> bool:
    """A low NEWS2 alert is open for most of an ICU stay, so it warns of nothing."""
    is_same_story = policy.get_story_name(alert.condition) == policy.get_story_name("critical_mean_bp")
    return is_same_story and (alert.condition, alert.priority) != ("news2", Priority.LOW)


def assess_crises(stays: Sequence[ReplayedStay], policy: Policy) -> Iterator[CrisisOutcome]:
    for index, stay in enumerate(stays):
        related_periods = [(alert.start, alert.end) for alert in stay.intervals if _is_related(alert, policy)]
        related_pages = [(page.time, page.time) for page in stay.pages if _is_related(page, policy)]
        for crisis in stay.crises:
            is_paged = any(_PAGE_WINDOW_S[0] <= page.time - crisis.time <= _PAGE_WINDOW_S[1] for page in stay.pages)
            leads = (_compute_lead_hours(periods, crisis) for periods in (related_periods, related_pages))
            yield CrisisOutcome(index, crisis, is_paged, *leads)


def _compute_lead_hours(periods: Iterable[tuple[float, float]], crisis: Crisis) -> float:
    time = crisis.first_value_time
    window_start = time - LEAD_WINDOW_HOURS * HOUR_S
    leads = (time - max(start, window_start) for start, end in periods if end >= window_start and start <= crisis.time)
    return max(leads, default=-math.inf) / HOUR_S


def _compute_open_days(stay: ReplayedStay, is_selected: Callable[[AlertInterval], bool]) -> float:
    """The length of the union of the selected intervals."""
    total_s, covered_until = 0.0, stay.start
    for interval in sorted(filter(is_selected, stay.intervals)):
        total_s += max(0, interval.end - max(interval.start, covered_until))
        covered_until = max(covered_until, interval.end)
    return total_s / DAY_S


class AlertMetrics:
    def __init__(self, stays: Sequence[ReplayedStay], policy: Policy) -> None:
        self._stays, self._policy = stays, policy
        self._weights = compute_bootstrap_weights([stay.patient for stay in stays])
        self._days = self._sum_by_resample(lambda stay: (stay.end - stay.start) / DAY_S)
        self.crisis_outcomes = list(assess_crises(stays, policy))

    def _sum_by_resample(self, get_value: Callable[[ReplayedStay], float]) -> Floats:
        return np.asarray(self._weights @ np.array([get_value(stay) for stay in self._stays], float))

    def _summarize_burden(self, is_selected: Callable[[AlertInterval | Page], bool]) -> Row:
        page_counts = self._sum_by_resample(lambda stay: sum(map(is_selected, stay.pages)))
        open_days = self._sum_by_resample(lambda stay: _compute_open_days(stay, is_selected))
        return {"pages": int(page_counts[0])} | summarize_metrics(
            pages_per_day=divide_or_nan(page_counts, self._days), time_under_alert=divide_or_nan(open_days, self._days)
        )

    def build_total_row(self) -> Row:
        totals = {"stays": len(self._stays), "patient_days": round(float(self._days[0]), 1)}
        return {"measure": "total", **totals, **self._summarize_burden(lambda _: True)}

    def build_priority_row(self, priority: Priority) -> Row:
        burden = self._summarize_burden(lambda alert: alert.priority is priority)
        return {"measure": "by_priority", "priority": priority.value, **burden}

    def build_condition_row(self, condition: str, priority: Priority) -> Row:
        burden = self._summarize_burden(lambda alert: alert.condition == condition and alert.priority is priority)
        return {"measure": "by_condition", "condition": condition, "priority": priority.value, **burden}

    def build_crisis_row(self, measurement: str | None) -> Row:
        """With a `measurement` of None, of every crisis."""
        outcomes = [outcome for outcome in self.crisis_outcomes if measurement in (None, outcome.crisis.measurement)]
        weights = self._weights[:, [outcome.stay_index for outcome in outcomes]]
        flags = {
            "paged": [outcome.is_paged for outcome in outcomes],
            "alert_ahead": [outcome.alert_lead_hours >= 1 for outcome in outcomes],
            "page_ahead": [outcome.page_lead_hours >= 1 for outcome in outcomes],
        }
        fractions = {
            name: divide_or_nan(weights @ np.array(flag, float), weights.sum(1)) for name, flag in flags.items()
        }
        row = {"measure": "crises", "kind": measurement or "all", "crises": len(outcomes)}
        leads = np.array([outcome.alert_lead_hours for outcome in outcomes])
        if (is_ahead := leads >= 1).any():
            resamples = (np.repeat(leads[is_ahead], counts.astype(int)) for counts in weights[:, is_ahead])
            fractions["median_lead_hours"] = np.array(
                [np.median(hours) if len(hours) else np.nan for hours in resamples]
            )
        return row | summarize_metrics(**fractions)

    def build_rows(self) -> list[Row]:
        alert_kinds = {(alert.condition, alert.priority) for stay in self._stays for alert in stay.intervals}
        condition_rows = [self.build_condition_row(*kind) for kind in sorted(alert_kinds)]
        return [
            self.build_total_row(),
            *map(self.build_crisis_row, (None, *CRISIS_MEASUREMENTS)),
            *map(self.build_priority_row, _DESCENDING_PRIORITIES),
            *sorted(condition_rows, key=lambda row: -row["pages"]),
        ]
