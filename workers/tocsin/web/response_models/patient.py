"""Response models of one patient."""

from datetime import datetime
from typing import Literal, TypedDict

from tocsin.web.response_models.alerts import AlertWithHistory, StoryView
from tocsin.web.response_models.common import PatientStatus, UnitSelection
from tocsin.web.response_models.digests import DigestView
from tocsin.web.response_models.images import ImageView
from tocsin.web.response_models.operations import DeadLetterView
from tocsin.web.response_models.treatment import DiagnosisView, ExclusionView, SofaView, TreatmentView
from tocsin_schemas.events import Priority, RiskDetail, Risks
from tocsin_schemas.records import Line


class ResultView(TypedDict):
    name: str
    value: float | None
    comparator: str
    label: str | None
    unit: str
    time: datetime
    status: str


class HourView(TypedDict):
    """The values as they were known in that hour. `risks` is keyed by "outcome.horizon"."""

    time: datetime
    risks: dict[str, float]
    news2: int | None
    vitals: dict[str, float]


class VitalSetView(TypedDict):
    time: datetime
    values: dict[str, float]


class TimelineEventView(TypedDict):
    """`name` is a condition or a measurement. `end` is when an alert closed, or the timeline's end while it is open.

    `reference` is an alert's id, an image's study UID or a note's name.
    """

    kind: Literal["alert", "treatment", "image", "note"]
    time: datetime
    end: datetime
    name: str | None
    text: str
    priority: Priority | None
    reference: str | None


class TimelineView(TypedDict):
    """`vitals` has the effective values by their own times, however late they arrived. Each list is oldest first."""

    start: datetime
    end: datetime
    hours: int
    ends_now: bool
    has_earlier: bool
    vitals: list[VitalSetView]
    scores: list[HourView]
    events: list[TimelineEventView]


class DocumentView(TypedDict):
    name: str
    time: datetime
    is_report: bool
    status: str
    text: str
    unread_reason: str | None


class PatientView(PatientStatus, DigestView):
    """`details` and `thresholds` are keyed by "outcome.horizon". `closed`, `notes` and `films` are newest first.

    `values_time` is that of the newest value, which the risks, the treatment and SOFA are as of.
    """

    aliases: list[str]
    dead_letters: list[DeadLetterView]
    admitted: datetime | None
    values_time: datetime | None
    risks: Risks
    details: dict[str, RiskDetail]
    thresholds: dict[str, float]
    spo2_scale: int
    results: list[ResultView]
    treatment: TreatmentView
    sofa: SofaView | None
    diagnoses: list[DiagnosisView]
    exclusions: list[ExclusionView]
    conditions: list[str]
    hours: list[HourView]
    stories: list[StoryView]
    timeline: TimelineView
    closed: list[AlertWithHistory]
    closed_count: int
    notes: list[DocumentView]
    films: list[ImageView]


class HandoverBedView(PatientStatus):
    """`closed` covers the last 12 hours, and `results` the last 24. `summary` is null while it is being updated."""

    admitted: datetime | None
    diagnoses: list[DiagnosisView]
    exclusions: list[ExclusionView]
    stories: list[StoryView]
    closed: list[AlertWithHistory]
    results: list[ResultView]
    treatment: TreatmentView
    summary: list[Line] | None


class HandoverView(UnitSelection):
    """`beds` is in bed order. It is empty if `needs_unit`: there are several units, and none is selected."""

    time: datetime
    needs_unit: bool
    beds: list[HandoverBedView]
