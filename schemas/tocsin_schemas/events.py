"""The messages that Tocsin consumes and publishes. `schemas/json` is generated from these, docstrings included."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

from tocsin_schemas.records import Differential, Summary

Mode = Literal["shadow", "live"]
RiskStatus = Literal["scored", "too_little_data", "not_adult", "not_scored"]
Risks = dict[str, dict[str, float | None]]
Change = Literal["new", "worse", "stable", "better"]
AlertEventType = Literal[
    "alert.raised",
    "alert.updated",
    "alert.acknowledged",
    "alert.snoozed",
    "alert.escalated",
    "alert.resolved",
    "alert.retracted",
    "alert.expired",
]
AlertState = Literal["open", "acknowledged", "snoozed", "resolved", "retracted", "expired"]
Tier = Literal["stat", "critical", "overdue", "routine"]
Uid = Annotated[str, StringConstraints(pattern=r"^[0-9]+(\.[0-9]+)*$", max_length=128)]
UserName = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00-\x1f\x7f]+$", max_length=100)]


class Priority(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"

    @property
    def level(self) -> int:
        return _LEVELS[self]


_LEVELS = {priority: level for level, priority in enumerate(Priority)}


class StudyReference(BaseModel):
    """Where to find one or more images. The patient is read from the images themselves."""

    schema_version: Literal[1] = 1
    location: str = Field(
        min_length=1,
        max_length=2048,
        description="A file or folder (path or file: URI), or a DICOMweb root, inside a configured store.",
    )
    source: str = Field(default="", max_length=64, description="The sender, as named in the `sources` setting.")
    sha256: str | None = Field(default=None, pattern=r"^[0-9a-fA-F]{64}$", description="Of a single file.")
    study_uid: Uid | None = Field(default=None, description="Required for DICOMweb.")
    series_uid: Uid | None = None
    sop_uid: Uid | None = None


class Acknowledgement(BaseModel, extra="forbid"):
    """A clinician has acknowledged an alert in another system. An unknown key is an error: it may mean a refusal."""

    schema_version: Literal[1] = 1
    alert_id: str = Field(pattern=r"^[0-9a-f]{24}$")
    version: int = Field(ge=1, strict=True, description="Of the event that the clinician saw. It covers nothing worse.")
    by: UserName = Field(description="The clinician, or the route if the sender does not know who acted.")
    comment: str = Field(default="", max_length=500, pattern=r"^[^\x00]*$")


class Event(BaseModel):
    schema_version: Literal[1] = 1
    id: str = Field(description="The same on every delivery of this event. Drop repeats by it.")
    time: datetime = Field(description="When the input that caused the event reached the bus.")
    mode: Mode
    patient: str | None = Field(description="AUTHORITY/ID")


class HeatMap(BaseModel):
    """Where a finding is, in the pixels of the image as it is stored."""

    width: int
    height: int
    region: tuple[int, int, int, int] = Field(description="The left, top, right and bottom that the grid spans.")
    grid: list[list[int]] = Field(description="Rows from the top, each value from 0 to 100.")
    peak: tuple[int, int] = Field(description="x, y")


class Evidence(BaseModel):
    kind: Literal["values", "model", "film", "note"]
    time: datetime
    text: str
    score: float | None = None
    reference: str | None = Field(default=None, description="A study UID or a document id.")
    accession: str | None = None
    model_version: str | None = None
    sop_uid: str | None = None
    change: Change | None = Field(default=None, description="Since the patient's prior film.")
    heat_map: HeatMap | None = None


class Story(BaseModel):
    """The patient's open alerts and supporting notes that point to one problem, the most urgent first."""

    name: str
    rank: float
    conditions: list[str]
    reasons: list[str]


class AcknowledgementLink(BaseModel):
    """A GET of `url` shows a button and changes nothing. One POST acknowledges this version of the alert."""

    url: str
    expires: datetime


class AlertEvent(Event):
    type: AlertEventType
    patient: str
    alert_id: str
    version: int = Field(description="Counts this alert's events from 1. Keep the highest.")
    condition: str
    priority: Priority
    rank: float = Field(description="Sort by this, highest first: priority, then strength of evidence.")
    state: AlertState = "open"
    page: bool = Field(default=False, description="Whether this event should interrupt somebody.")
    route: str = Field(default="", description="Whom it is for, by the routing rules and the escalations so far.")
    notified_routes: list[str] = Field(
        default=[], description="Every route that this alert has paged, the latest last."
    )
    acknowledge: AcknowledgementLink | None = Field(
        default=None,
        exclude_if=lambda link: link is None,
        description="Only in a page to a webhook that has `acknowledge_minutes`.",
    )
    cause: str = Field(description="Why this event happened, as a fixed name.")
    by: str | None = Field(default=None, description="The clinician who caused it.")
    comment: str | None = None
    snoozed_until: datetime | None = None
    story: Story | None = Field(default=None, description="Null once the alert has closed.")
    reasons: list[str] = Field(description="The evidence in words, newest first.")
    evidence: list[Evidence]
    location: str | None
    visit_number: str | None
    policy_version: str


class News2(BaseModel):
    score: int
    missing: list[str] = Field(description="If any item is missing, the score is a lower bound.")
    spo2_scale: Literal[1, 2] = 1


FactorCause = Literal["value", "course", "measured"]


class Factor(BaseModel):
    name: str
    value: float | None = Field(description="The latest value, in its canonical unit, if `cause` is `value`.")
    effect: float = Field(description="On the log odds, against a normal input. Not a cause of the illness.")
    cause: FactorCause = Field(
        default="value", description="The latest value, the earlier values, or that it was measured recently."
    )


class RiskDetail(BaseModel):
    trend: Literal["rising", "steady", "falling"] | None = Field(description="Over the last 6 hours.")
    beyond_training: bool = Field(description="The stay is longer than any that this risk was trained on.")
    factors: list[Factor] = Field(description="The largest first. Horizons that share factors list them under one.")


class RiskEvent(Event):
    type: Literal["risk.updated"] = "risk.updated"
    patient: str
    version: int = Field(description="Rises with each of this patient's updates. Keep the highest.")
    observed_at: datetime | None = Field(description="The time of the newest value.")
    status: RiskStatus
    risks: Risks = Field(description="Outcome, then horizon. Null is unknown, never low.")
    details: dict[str, RiskDetail] = Field(default={}, description='For each known risk, by "outcome.horizon".')
    news2: News2 | None
    model_version: str | None


class StudyEvent(Event):
    type: Literal["study.scored", "study.not_scored", "study.withdrawn"]
    study_uid: str | None
    sop_uid: str | None
    accession: str | None
    acquired_at: datetime | None
    reason: str | None = Field(description="Why the image was not scored, or its scores were taken back.")
    will_retry: bool
    flags: list[str]
    findings: dict[str, float]
    positive: list[str] = Field(description="The findings at or above a threshold that the site has calibrated.")
    changes: dict[str, Change] = Field(default={}, description="Since the patient's prior film, if there is one.")
    model_version: str | None


class WorklistEvent(Event):
    type: Literal["worklist.ranked", "worklist.cleared"]
    patient: str
    study_uid: str
    accession: str | None
    version: int = Field(description="Counts this study's events. Keep the highest.")
    waiting_since: datetime
    tier: Tier = Field(description="In this order. Within the first three, the longest waiting comes first.")
    urgency: float | None = Field(description="Orders the routine tier. With null, a study keeps its place by arrival.")
    position: int | None = Field(description="From 1, at the time of this event.")
    cause: str | None = Field(description="Why it left the list.")


class DiagnosisEvent(Differential, Event):
    """Advice for the patient's page. It never pages anyone."""

    type: Literal["diagnosis.updated"] = "diagnosis.updated"
    patient: str
    version: int = Field(description="Rises with each of this patient's updates. Keep the highest.")


class SummaryEvent(Summary, Event):
    """For the general reader."""

    type: Literal["summary.updated"] = "summary.updated"
    patient: str
    version: int = Field(description="Rises with each of this patient's updates. Keep the highest.")


PUBLISHED_SCHEMAS: dict[str, type[BaseModel]] = {
    "alert-event": AlertEvent,
    "risk-event": RiskEvent,
    "study-event": StudyEvent,
    "worklist-event": WorklistEvent,
    "diagnosis-event": DiagnosisEvent,
    "summary-event": SummaryEvent,
    "study-reference": StudyReference,
    "acknowledgement": Acknowledgement,
}
