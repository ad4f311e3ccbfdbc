"""Risks and image scores as FHIR R4 resources. Each is PUT under a deterministic id, so a resend is idempotent."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import quote

from tocsin.adapters.destinations.base import split_patient_key
from tocsin.adapters.destinations.webhook import HttpSender
from tocsin.common.clock import get_hour_index
from tocsin.config.connections import FhirDestination
from tocsin.domain.records import compute_stable_id
from tocsin.store.outbox import OutboxRow
from tocsin_schemas.events import RiskEvent, StudyEvent

Resource = dict[str, Any]
_CODE_SYSTEM = "urn:tocsin:codes"
_POSITIVE_INTERPRETATION = {
    "system": "http://terminology.hl7.org/CodeSystem/v3-ObservationInterpretation",
    "code": "POS",
}


def _build_concept(name: str) -> Resource:
    return {"coding": [{"system": _CODE_SYSTEM, "code": "_".join(name.split())}], "text": name.replace("_", " ")}


def _build_subject(patient: str | None, identifier_systems: Mapping[str, str]) -> Resource:
    authority, identifier = split_patient_key(patient)
    is_oid = re.fullmatch(r"[012](\.\d+)+", authority)
    system = identifier_systems.get(authority) or (
        f"urn:oid:{authority}" if is_oid else f"urn:tocsin:authority:{quote(authority, safe='')}"
    )
    return {"type": "Patient", "identifier": {"system": system, "value": identifier}}


def _get_observation_time(event: RiskEvent) -> datetime:
    return event.observed_at or event.time


def _compute_hourly_id(event: RiskEvent, resource_kind: str) -> str:
    """One id per patient and hour, so that a 1 Hz monitor updates one resource instead of creating thousands."""
    return compute_stable_id(resource_kind, event.patient, get_hour_index(_get_observation_time(event).timestamp()))


def _build_prediction(outcome: str, horizon: str, risk: float, start: datetime) -> Resource:
    # R4 defines probabilityDecimal as a percentage.
    prediction = {"outcome": _build_concept(outcome), "probabilityDecimal": round(100 * risk, 4)}
    if horizon.endswith("h"):
        end = start + timedelta(hours=int(horizon[:-1]))
        prediction["whenPeriod"] = {"start": start.isoformat(), "end": end.isoformat()}
    return prediction


def _build_risk_resources(event: RiskEvent, subject: Resource) -> list[Resource]:
    observed_at = _get_observation_time(event)
    predictions = [
        _build_prediction(outcome, horizon, risk, observed_at)
        for outcome, horizons in event.risks.items()
        for horizon, risk in horizons.items()
        if risk is not None
    ]
    assessment: Resource = {
        "resourceType": "RiskAssessment",
        "id": _compute_hourly_id(event, "risk"),
        "status": "preliminary",
        "subject": subject,
        "occurrenceDateTime": observed_at.isoformat(),
        "method": {"text": f"Tocsin {event.model_version or ''}".strip()},
        **({"prediction": predictions} if predictions else {"note": [{"text": event.status.replace("_", " ")}]}),
    }
    if event.news2 is None:
        return [assessment]
    score = {"value": event.news2.score, **({"comparator": ">="} if event.news2.missing else {})}
    news2 = {
        "resourceType": "Observation",
        "id": _compute_hourly_id(event, "news2"),
        "status": "preliminary",
        "code": _build_concept("NEWS2"),
        "subject": subject,
        "effectiveDateTime": observed_at.isoformat(),
        "valueQuantity": score,
    }
    return [assessment, news2]


def _build_image_resource(event: StudyEvent, subject: Resource) -> Resource:
    components = [
        {
            "code": _build_concept(name),
            "valueQuantity": {"value": score},
            **({"interpretation": [{"coding": [_POSITIVE_INTERPRETATION]}]} if name in event.positive else {}),
        }
        for name, score in event.findings.items()
    ]
    study = {"type": "ImagingStudy", "identifier": {"system": "urn:dicom:uid", "value": f"urn:oid:{event.study_uid}"}}
    order = {"type": "ServiceRequest", "identifier": {"value": event.accession}}
    return {
        "resourceType": "Observation",
        "id": compute_stable_id("film", event.patient, event.sop_uid),
        "status": "entered-in-error" if event.type == "study.withdrawn" else "preliminary",
        "code": _build_concept("chest_film_scores"),
        "subject": subject,
        "effectiveDateTime": (event.acquired_at or event.time).isoformat(),
        "method": {"text": f"Tocsin {event.model_version or ''}".strip()},
        **({"basedOn": [order]} if event.accession else {}),
        **({"derivedFrom": [study]} if event.study_uid else {}),
        **({"component": components} if components else {}),
    }


def build_bundle(event: RiskEvent | StudyEvent, identifier_systems: Mapping[str, str]) -> Resource:
    subject = _build_subject(event.patient, identifier_systems)
    resources = (
        _build_risk_resources(event, subject)
        if isinstance(event, RiskEvent)
        else [_build_image_resource(event, subject)]
    )
    entries = [
        {"resource": resource, "request": {"method": "PUT", "url": f"{resource['resourceType']}/{resource['id']}"}}
        for resource in resources
    ]
    return {"resourceType": "Bundle", "type": "transaction", "entry": entries}


class FhirSender(HttpSender):
    batch_size = 500

    def __init__(self, settings: FhirDestination) -> None:
        super().__init__(settings)
        self._identifier_systems = settings.identifier_systems

    def group_rows(self, rows: Sequence[OutboxRow]) -> Sequence[Sequence[OutboxRow]]:
        """Group the updates of one resource. `deliver` sends only a group's last row."""
        rows_by_resource: dict[str, list[OutboxRow]] = {}
        for row in rows:
            event = row.decode_event()
            key = _compute_hourly_id(event, "risk") if isinstance(event, RiskEvent) else row.event_id
            rows_by_resource.setdefault(key, []).append(row)
        return sorted(rows_by_resource.values(), key=lambda group: group[-1].id)

    def deliver(self, group: Sequence[OutboxRow]) -> None:
        event = group[-1].decode_event()
        assert isinstance(event, RiskEvent | StudyEvent)
        headers = {
            "Content-Type": "application/fhir+json",
            "Accept": "application/fhir+json",
            "Prefer": "return=minimal",
        }
        self.post_body(json.dumps(build_bundle(event, self._identifier_systems)).encode(), headers)
