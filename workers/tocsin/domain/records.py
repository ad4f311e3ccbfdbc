"""The records that a decision produces for the outbox and the audit log."""

import hashlib
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Raw, Struct

from tocsin.domain.patients.facts import HeatMap, Person
from tocsin_schemas.events import (
    AlertEvent,
    DiagnosisEvent,
    Mode,
    RiskEvent,
    Risks,
    RiskStatus,
    StudyEvent,
    SummaryEvent,
    WorklistEvent,
)


class AuditEntry(NamedTuple):
    kind: str
    input_id: int | None
    patient: str | None
    detail: dict[str, Any]


AnyEvent = AlertEvent | RiskEvent | StudyEvent | WorklistEvent | DiagnosisEvent | SummaryEvent


class RiskUpdate(Struct, kw_only=True):
    """An outgoing `RiskEvent`. Nearly every input produces one, so it skips pydantic validation; tests validate it."""

    schema_version: int = 1
    id: str
    time: datetime
    mode: Mode
    patient: str
    type: str = "risk.updated"
    version: int
    observed_at: datetime | None
    status: RiskStatus
    risks: Risks
    details: Raw
    """JSON. A batch that kept each event's 60 objects until its commit would overflow the CPU cache."""
    news2: dict[str, Any] | None
    model_version: str | None


class DeliveryMetadata(Struct, frozen=True, omit_defaults=True):
    """Patient and DICOM attributes that destinations need to store a result. Events on the bus omit them."""

    person: Person = Person()
    dicom: dict[str, str] = {}
    preview: bytes = b""
    """A JPEG. It and `heat_maps` are stored only in the outbox rows of a destination that sends heat maps."""
    heat_maps: dict[str, HeatMap] = {}


def compute_stable_id(*parts: object) -> str:
    return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()[:32]


OutboxEvent = AnyEvent | RiskUpdate


class OutboxMessage(NamedTuple):
    subject: str
    """Messages with the same subject are delivered in order."""
    event: OutboxEvent
    metadata: DeliveryMetadata = DeliveryMetadata()


def is_reportable_result(event: StudyEvent) -> bool:
    """Whether `event` is written back to record systems. A prior image, fetched only for comparison, is not."""
    return event.mode == "live" and event.type != "study.not_scored" and "prior" not in event.flags
