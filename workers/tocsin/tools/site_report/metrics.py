"""The report's metrics. Each proportion has its denominator and a Wilson interval, because site samples are small."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import compress
from statistics import median
from typing import Any
from zoneinfo import ZoneInfo

from tocsin.common.clock import DAY_S, HOUR_S, to_datetime
from tocsin.domain.alerts.conditions import list_conditions
from tocsin.domain.policy.model import Policy
from tocsin.tools.detection import AlertPeriod, Detections, Page, detect_onsets, group_by_condition
from tocsin.tools.site_report.dataset import ALL_PATIENTS, FindingComparison, ReportDataset, Subgroup
from tocsin.tools.site_report.threshold_sweep import sweep_thresholds
from tocsin_models.common.proportions import compute_wilson_interval

Row = dict[str, Any]


def compute_proportion(outcomes: Iterable[bool]) -> Row | None:
    if not (trials := list(outcomes)):
        return None
    low, high = compute_wilson_interval(value := sum(trials) / len(trials), len(trials))
    return {"value": value, "of": len(trials), "low": low, "high": high}


def _summarize_detections(detections: Sequence[Detections]) -> Row:
    leads_s = [lead_s for detection in detections for lead_s in detection.leads_s]
    lead_hours = [lead_s / HOUR_S for lead_s in leads_s if lead_s is not None]
    return {
        "ppv": compute_proportion(flag for detection in detections for flag in detection.is_true_positive),
        "sensitivity": compute_proportion(lead_s is not None for lead_s in leads_s),
        "paged": compute_proportion(flag for detection in detections for flag in detection.is_paged),
        "median_lead_hours": round(median(lead_hours), 1) if lead_hours else None,
    }


def _compute_rate(count: float, days: float, digits: int = 1) -> float | None:
    return round(count / days, digits) if days else None


class _AlertEvaluator:
    def __init__(self, dataset: ReportDataset, policy: Policy, window_hours: float) -> None:
        self._dataset, self._policy, self._window_s = dataset, policy, window_hours * HOUR_S
        self._alerts = dict(group_by_condition(record.period for record in dataset.alerts))
        self._onsets = dict(group_by_condition(onset for onset, _ in dataset.onsets))
        self._pages = group_by_condition(page for page in dataset.pages if not page.is_escalation)
        self.conditions = sorted(self._alerts.keys() | (self._onsets.keys() & list_conditions(policy)))

    def _detect_own_onsets(self, condition: str, subgroup: Subgroup) -> Detections:
        """An alert and its onset may be in different units, so both are matched before they are filtered."""
        records = [record for record in self._dataset.alerts if record.alert.condition == condition]
        onset_subgroups = [subgroups for onset, subgroups in self._dataset.onsets if onset.condition == condition]
        leads_s, is_paged, is_true_positive = detect_onsets(
            self._onsets[condition], self._alerts.get(condition, []), self._pages[condition], self._window_s
        )
        is_selected = [subgroup in subgroups for subgroups in onset_subgroups]
        return Detections(
            list(compress(leads_s, is_selected)),
            list(compress(is_paged, is_selected)),
            list(compress(is_true_positive, (subgroup in record.subgroups for record in records))),
        )

    def compute_metrics(self, conditions: Collection[str], subgroup: Subgroup) -> Row:
        records = [
            record
            for record in self._dataset.alerts
            if record.alert.condition in conditions and subgroup in record.subgroups
        ]
        response_minutes = [
            (response_time - record.alert.raised) / 60
            for record in records
            if (response_time := record.alert.first_response_time)
        ]
        detections = [self._detect_own_onsets(name, subgroup) for name in conditions if name in self._onsets]
        patient_days = self._dataset.patient_days[subgroup]
        return {
            "patient_days": round(patient_days, 1),
            "alerts": len(records),
            "per_100_patient_days": _compute_rate(100 * len(records), patient_days),
            "useful": compute_proportion(record.is_useful for record in records if record.is_useful is not None),
            **_summarize_detections(detections),
            "median_minutes_to_acknowledge": round(median(response_minutes), 1) if response_minutes else None,
        }

    def _summarize_pair(self, outcome: str, alerts: Sequence[AlertPeriod], pages: Sequence[Page]) -> Row:
        patient_days = self._dataset.patient_days[ALL_PATIENTS]
        end_time = self._dataset.last_time or 0
        open_days = sum(max(min(alert.ended, end_time) - alert.raised, 0) for alert in alerts) / DAY_S
        return {
            "alerts": len(alerts),
            "alerts_per_day": _compute_rate(len(alerts), self._dataset.monitored_days, 2),
            "time_under_alert": _compute_rate(min(open_days, patient_days), patient_days, 3),
            "pages": len(pages),
            "pages_per_day": _compute_rate(len(pages), self._dataset.monitored_days, 2),
            "pages_per_patient_day": _compute_rate(len(pages), patient_days, 3),
            **_summarize_detections([detect_onsets(self._onsets[outcome], alerts, pages, self._window_s)]),
        }

    def compute_pair_rows(self) -> Iterator[Row]:
        """Score each condition's alerts against each outcome, the most sensitive first."""
        for outcome in sorted(self._onsets):
            rows = (
                {"outcome": outcome, "alert": name, **self._summarize_pair(outcome, alerts, self._pages[name])}
                for name, alerts in sorted(self._alerts.items())
            )
            yield from sorted(rows, key=lambda row: -row["sensitivity"]["value"])

    def compute_threshold_rows(self) -> list[Row]:
        """Score each risk against its own outcome, and against each outcome that no risk predicts."""
        rows, risks = [], self._policy.risks
        for risk, rule in risks.items():
            outcomes = [outcome for outcome in self._onsets if outcome == risk or outcome not in risks]
            sweep = sweep_thresholds(self._dataset.snapshots, risk, self._policy) if outcomes else ()
            rows += [
                {"outcome": outcome, "risk": risk, "threshold": threshold, "is_current": threshold == rule.threshold}
                | self._summarize_pair(outcome, alerts, pages)
                for threshold, alerts, pages in sweep
                for outcome in outcomes
            ]
        return sorted(
            rows, key=lambda row: (row["outcome"] != row["risk"], row["outcome"], row["risk"], row["threshold"])
        )


def _summarize_pages(dataset: ReportDataset, pages: Sequence[Page], subgroup: Subgroup) -> Row:
    first_pages = [page for page in pages if not page.is_escalation]
    return {
        "pages": len(first_pages),
        "live": sum(page.mode == "live" for page in first_pages),
        "escalations": len(pages) - len(first_pages),
        "per_day": _compute_rate(len(first_pages), dataset.monitored_days, 2),
        "per_100_patient_days": _compute_rate(100 * len(first_pages), dataset.patient_days[subgroup]),
    }


def _compute_page_rows(dataset: ReportDataset, timezone: ZoneInfo) -> Iterator[Row]:
    """A unit's rate is over its own patient-days. Every hour of the day has a row."""

    def group_pages(get_key: Callable[[Page], Any]) -> defaultdict[Any, list[Page]]:
        pages_by_key = defaultdict(list)
        for page in dataset.pages:
            pages_by_key[get_key(page)].append(page)
        return pages_by_key

    def build_row(dimension: str, value: object, pages: Sequence[Page], subgroup: Subgroup = ALL_PATIENTS) -> Row:
        return {"by": dimension, "value": value, **_summarize_pages(dataset, pages, subgroup)}

    yield build_row("all", "all", dataset.pages)
    condition_rows = (build_row("condition", *item) for item in sorted(group_by_condition(dataset.pages).items()))
    yield from sorted(condition_rows, key=lambda row: -row["pages"])
    for priority, pages in sorted(group_pages(lambda page: page.priority).items(), key=lambda item: -item[0].level):
        yield build_row("priority", priority.value, pages)
    for unit, pages in sorted(group_pages(lambda page: page.unit or "unknown").items()):
        yield build_row("unit", unit, pages, ("unit", unit))
    pages_by_hour = group_pages(lambda page: to_datetime(page.time).astimezone(timezone).hour)
    yield from (build_row("hour", hour, pages_by_hour[hour]) for hour in range(24))


def _compute_agreement_rows(comparisons: Sequence[FindingComparison]) -> Iterator[Row]:
    for finding in sorted({comparison.finding for comparison in comparisons}):
        for view in ("all", "AP", "PA"):
            pairs = [
                (comparison.is_model_positive, comparison.is_report_positive)
                for comparison in comparisons
                if comparison.finding == finding and view in ("all", comparison.view)
            ]
            if pairs:
                yield {
                    "finding": finding,
                    "view": view,
                    "studies": len(pairs),
                    "agreement": compute_proportion(prediction == label for prediction, label in pairs),
                    "sensitivity": compute_proportion(prediction for prediction, label in pairs if label),
                    "specificity": compute_proportion(not prediction for prediction, label in pairs if not label),
                    "ppv": compute_proportion(label for prediction, label in pairs if prediction),
                }


def compute_tables(
    dataset: ReportDataset, policy: Policy, timezone: ZoneInfo, window_hours: float
) -> dict[str, list[Row]]:
    """Return the report's tables by name. The first row of `conditions` is the total."""
    evaluator = _AlertEvaluator(dataset, policy, window_hours)
    return {
        "conditions": [
            {"condition": "all", **evaluator.compute_metrics(evaluator.conditions, ALL_PATIENTS)},
            *(
                {"condition": condition, **evaluator.compute_metrics([condition], ALL_PATIENTS)}
                for condition in evaluator.conditions
            ),
        ],
        "subgroups": [
            {"subgroup": ": ".join(subgroup), **evaluator.compute_metrics(evaluator.conditions, subgroup)}
            for subgroup in sorted(dataset.patient_days.keys() - {ALL_PATIENTS})
        ],
        "pages": list(_compute_page_rows(dataset, timezone)),
        "pairs": list(evaluator.compute_pair_rows()),
        "thresholds": evaluator.compute_threshold_rows(),
        "films": list(_compute_agreement_rows(dataset.comparisons)),
    }
