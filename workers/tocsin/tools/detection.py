"""Matches alerts and pages with the onsets of an outcome, for the site report and backtests."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from tocsin.domain.alerts.alert import Alert
from tocsin.domain.patients.encounter import get_unit
from tocsin.tools.outcomes import Onset
from tocsin_schemas.events import AlertEvent, Mode, Priority


class AlertPeriod(NamedTuple):
    patient: str
    condition: str
    raised: float
    ended: float
    """Infinite while the alert is open."""

    @classmethod
    def from_alert(cls, alert: Alert, patient: str) -> Self:
        return cls(patient, alert.condition, alert.raised, alert.ended[0] if alert.ended else math.inf)


class Page(NamedTuple):
    patient: str
    condition: str
    time: float
    priority: Priority
    unit: str
    mode: Mode
    is_escalation: bool = False

    @classmethod
    def from_event(cls, event: AlertEvent, patient: str) -> Self:
        unit, is_escalation = get_unit(event.location), event.type == "alert.escalated"
        return cls(patient, event.condition, event.time.timestamp(), event.priority, unit, event.mode, is_escalation)


class Detections(NamedTuple):
    leads_s: list[float | None]
    """For each onset, the time since the earliest alert that detects it, or None."""
    is_paged: list[bool]
    """For each onset, whether a page was sent in the window before it."""
    is_true_positive: list[bool]
    """For each alert."""


def _compute_lead_s(alert: AlertPeriod, onset_time: float, window_s: float) -> float | None:
    """Return None unless the onset is while `alert` is open, or within `window_s` after it was raised."""
    is_detected = alert.raised <= onset_time <= max(alert.raised + window_s, alert.ended)
    return onset_time - alert.raised if is_detected else None


def _group_by_patient[Item: (AlertPeriod, Page, Onset)](items: Iterable[Item]) -> defaultdict[str, list[Item]]:
    items_by_patient = defaultdict(list)
    for item in items:
        items_by_patient[item.patient].append(item)
    return items_by_patient


def detect_onsets(
    onsets: Sequence[Onset], alerts: Sequence[AlertPeriod], pages: Iterable[Page], window_s: float
) -> Detections:
    """Match by patient and time, whatever the conditions. An alert up to `window_s` late is still a true positive."""
    alerts_by_patient, onsets_by_patient = _group_by_patient(alerts), _group_by_patient(onsets)
    pages_by_patient = _group_by_patient(page for page in pages if not page.is_escalation)
    detections = Detections([], [], [])
    for patient, _, time in onsets:
        leads_s = (_compute_lead_s(alert, time, window_s) for alert in alerts_by_patient[patient])
        detections.leads_s.append(max((lead_s for lead_s in leads_s if lead_s is not None), default=None))
        detections.is_paged.append(any(0 <= time - page.time <= window_s for page in pages_by_patient[patient]))
    detections.is_true_positive.extend(
        any(
            _compute_lead_s(alert, onset.time, window_s) is not None or 0 <= alert.raised - onset.time <= window_s
            for onset in onsets_by_patient[alert.patient]
        )
        for alert in alerts
    )
    return detections


def group_by_condition[Item: (AlertPeriod, Page, Onset)](items: Iterable[Item]) -> defaultdict[str, list[Item]]:
    items_by_condition = defaultdict(list)
    for item in items:
        items_by_condition[item.condition].append(item)
    return items_by_condition
