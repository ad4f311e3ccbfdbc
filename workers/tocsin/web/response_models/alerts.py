"""Response models of alerts and their stories."""

from datetime import datetime
from typing import Literal, TypedDict

from tocsin.web.response_models.common import CommandResponse, PatientIdentity, UnitSelection
from tocsin_schemas.events import AlertEventType, AlertState, Mode, Priority


class EvidenceView(TypedDict):
    """`note` is the `name` of the quoted note, for /api/note."""

    kind: Literal["values", "model", "film", "note"]
    time: datetime
    text: str
    note: str | None


class AlertView(TypedDict):
    """`cause` is why the alert closed. `studies` holds the study UIDs of its image evidence."""

    alert_id: str
    version: int
    condition: str
    priority: Priority
    state: AlertState
    mode: Mode
    raised: datetime
    escalations: int
    acknowledged_by: str | None
    snoozed_until: datetime | None
    ended: datetime | None
    cause: str | None
    reasons: list[str]
    evidence: list[EvidenceView]
    studies: list[str]


class FeedbackView(TypedDict):
    by: str
    useful: bool
    time: datetime


class CurrentValuesView(TypedDict):
    time: datetime
    text: str


class OpenAlertView(AlertView):
    """`current` is set if the values or the score have changed since `evidence`, without closing the alert."""

    current: CurrentValuesView | None
    feedback: list[FeedbackView]


class CorrectionView(TypedDict):
    """`time` is when the value was observed. `after` is null if it was withdrawn."""

    time: datetime
    before: str
    after: str | None


class AlertEventView(TypedDict):
    """The fields are those of the published event. `previous_location` is that of the event before it."""

    alert_id: str
    version: int
    time: datetime
    type: AlertEventType
    cause: str
    priority: Priority
    mode: Mode
    page: bool
    route: str
    by: str | None
    comment: str | None
    snoozed_until: datetime | None
    location: str | None
    previous_location: str | None
    evidence: list[EvidenceView]
    corrections: list[CorrectionView]


class AlertWithHistory(AlertView):
    """`history` is oldest first. It lacks the events that a worker of 0.1.0 published."""

    history: list[AlertEventView]
    feedback: list[FeedbackView]


class AlertHistoryView(PatientIdentity):
    alert: AlertWithHistory


class StoryView(TypedDict):
    """One patient's open alerts for one problem, most urgent first. `is_unseen`: one of them is in state `open`."""

    name: str
    rank: float
    priority: Priority
    is_unseen: bool
    alerts: list[OpenAlertView]
    supporting: list[str]


class PatientStoryView(PatientIdentity):
    story: StoryView


class AlertsView(UnitSelection):
    """`more_patients` counts the patients with less urgent alerts that `stories` omits."""

    stories: list[PatientStoryView]
    more_patients: int


class AlertActionResponse(CommandResponse):
    alerts: list[AlertView]
