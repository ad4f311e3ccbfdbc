"""The stored alert, and the basic transitions between its versions."""

from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from tocsin.domain.alerts.severity import Baseline, Severity, extend_baseline
from tocsin.domain.patients.facts import HeatMap
from tocsin_schemas.events import AlertEventType, AlertState, Change, Mode, Priority

_MAX_EVIDENCE_COUNT = 20


class Evidence(Struct, frozen=True, omit_defaults=True):
    source: str
    """Newer evidence from the same source replaces this."""
    kind: Literal["values", "model", "film", "note"]
    time: float
    text: str
    priority: Priority
    strength: float
    """From 0 to 1. It ranks alerts of one priority."""
    score: float | None = None
    reference: str | None = None
    model_version: str | None = None
    accession: str | None = None
    basis: tuple[tuple[str, float], ...] = ()
    """The name and time of each value that the evidence is based on."""
    sop_uid: str | None = None
    change: Change | None = None
    heat_map: HeatMap | None = None
    severity: Severity = {}


class Page(Struct, frozen=True, array_like=True):
    """An alert's most recent page."""

    time: float
    version: int
    min_seen_version: int
    """The version that a clinician must have seen in order to acknowledge it."""
    strength: float


class Alert(Struct, frozen=True, omit_defaults=True):
    id: str
    patient: str
    subject: str
    """The identifier that the triggering fact came with. It orders the alert's events, and survives a merge."""
    condition: str
    mode: Mode
    priority: Priority
    raised: float
    evidence: tuple[Evidence, ...]
    """Newest first."""
    version: int = 1
    is_open: bool = True
    state: AlertState = "open"
    confirmed: float = 0
    """When the condition was last found present."""
    location: str | None = None
    page: Page | None = None
    routes: tuple[str, ...] = ()
    """The route of `page`, then one for each escalation."""
    notified_routes: tuple[str, ...] = ()
    """Every route that a page of this alert has been sent to, the most recent last."""
    escalations: int = 0
    covered_by: str | None = None
    """The id of the alert in the same story whose page covers this one."""
    snoozed_until: float | None = None
    acknowledged: tuple[float, str] | None = None
    """The time and the user of the acknowledgement. Cleared when the alert is reopened."""
    first_response: float | None = None
    """When a clinician first acknowledged, snoozed or resolved it."""
    baseline: Baseline = {}
    pending: tuple[float, Evidence] | None = None
    """When an unconfirmed critical value pages unless a later reading replaces it, and its evidence."""
    page_deferral: tuple[float, float] | None = field(default=None, name="held")
    """The start and end of the period for which its page is deferred during a backlog."""
    is_published: bool = True
    due: float | None = None
    """When its next timer is due."""
    ended: tuple[float, str] | None = None
    """The closing time and the reason code."""

    @property
    def is_unconfirmed(self) -> bool:
        """Whether the alert is unpublished and exists only to run the timer of `pending`."""
        return not self.is_published and self.page_deferral is None

    @property
    def first_response_time(self) -> float | None:
        """An alert stored without `first_response` has that time in `acknowledged`."""
        return self.first_response or (self.acknowledged[0] if self.acknowledged else None)

    @property
    def strength(self) -> float:
        return max(evidence.strength for evidence in self.evidence)

    @property
    def rank(self) -> float:
        return round(self.priority.level + 0.99 * self.strength, 4)


encode_alert = msgspec.json.Encoder().encode
decode_alert = msgspec.json.Decoder(Alert).decode


class AlertTransition(NamedTuple):
    reason: str
    alert: Alert | None = None
    """The alert to store, if it changed."""
    event: AlertEventType | None = None
    needs_page: bool = False


_STATE_BY_CLOSING_EVENT: dict[AlertEventType, AlertState] = {
    "alert.resolved": "resolved",
    "alert.retracted": "retracted",
    "alert.expired": "expired",
}


def close_alert(alert: Alert, event: AlertEventType, reason: str) -> AlertTransition:
    return AlertTransition(
        reason, replace(alert, is_open=False, state=_STATE_BY_CLOSING_EVENT[event], version=alert.version + 1), event
    )


def update_alert(alert: Alert, reason: str, event: AlertEventType = "alert.updated") -> AlertTransition:
    return AlertTransition(reason, replace(alert, version=alert.version + 1), event)


def reopen_alert(alert: Alert, reason: str) -> AlertTransition:
    """Clears any acknowledgement, snooze, escalation and coverage, and requests a page."""
    reset_alert = replace(alert, state="open", snoozed_until=None, escalations=0, covered_by=None)
    reset_alert = replace(reset_alert, acknowledged=None, first_response=alert.first_response_time)
    return update_alert(reset_alert, reason)._replace(needs_page=True)


def raise_or_reopen_alert(alert: Alert, evidence: Evidence, time: float) -> AlertTransition:
    """Raises an unconfirmed alert, or reopens any other as worsened."""
    baseline = extend_baseline(alert.baseline, evidence.severity, evidence.time)
    revised_alert = replace(add_evidence(alert, evidence), baseline=baseline, confirmed=time, pending=None)
    if not alert.is_unconfirmed:
        return reopen_alert(revised_alert, "worsened")
    raised_alert = replace(revised_alert, is_published=True, version=1, raised=time, page=None)
    return AlertTransition("threshold_crossed", raised_alert, "alert.raised", needs_page=True)


def add_evidence(alert: Alert, *new_evidence: Evidence) -> Alert:
    sources = {evidence.source for evidence in new_evidence}
    other_evidence = (evidence for evidence in alert.evidence if evidence.source not in sources)
    retained_evidence = (*new_evidence, *other_evidence)[:_MAX_EVIDENCE_COUNT]
    priorities = [evidence.priority for evidence in retained_evidence]
    if alert.is_published:
        priorities.append(alert.priority)  # The priority of a published alert never decreases.
    return replace(alert, evidence=retained_evidence, priority=max(priorities, key=lambda priority: priority.level))
