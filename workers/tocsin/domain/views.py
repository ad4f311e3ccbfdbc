"""Facts and charts as dictionaries, with the documented keys of `--json`."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict

from tocsin.common.clock import format_iso
from tocsin.domain.alerts.alert import Alert
from tocsin.domain.patients.annotations import get_active_diagnoses
from tocsin.domain.patients.census import is_bed_only
from tocsin.domain.patients.chart import Chart
from tocsin.domain.patients.documents import get_effective_documents, get_effective_orders
from tocsin.domain.patients.facts import (
    AnyFact,
    Diagnoses,
    Diagnosis,
    Document,
    Medication,
    Medications,
    Observation,
    Order,
    PatientMerge,
    Person,
    Results,
    Visit,
)
from tocsin_schemas.vocabulary import MEASURES

View = dict[str, Any]


def _format_time(timestamp: float | None) -> str | None:
    return None if timestamp is None else format_iso(timestamp)


def _build_person_view(person: Person) -> View:
    return {name: value or None for name, value in asdict(person).items()}


def _build_observation_view(observation: Observation) -> View:
    measure = MEASURES[observation.name]
    return {
        "value": observation.value,
        "unit": observation.unit,
        "label": observation.label,
        "time": format_iso(observation.time),
        "loinc": next(iter(measure.loinc), None),
        "status": observation.status,
        "comparator": observation.comparator or None,
        "flags": observation.flags,
    }


def _build_document_view(document: Document) -> View:
    header = document.heading
    return {
        "id": header.id,
        "is_report": header.is_report,
        "status": header.status,
        "time": format_iso(header.time),
        "accession": header.accession or None,
        "text": document.text,
        "comments": document.comments,
        "attachment_sizes": document.attachment_sizes,
        "unread_reasons": document.unread_reasons,
    }


def _build_order_view(order: Order) -> View:
    return {
        name: getattr(order, name) for name in ("number", "accession", "study_uid", "modality", "priority", "cancelled")
    }


def _build_diagnosis_view(diagnosis: Diagnosis) -> View:
    return {name: getattr(diagnosis, name) for name in ("code", "system", "text", "source", "is_active")}


def _build_medication_view(medication: Medication) -> View:
    view = {name: getattr(medication, name) for name in ("name", "state", "dose", "route", "order")}
    return view | {"time": format_iso(medication.time)}


def build_fact_view(fact: AnyFact) -> View:
    view: View = {"patient": None if is_bed_only(fact) else fact.patient, **_build_person_view(fact.person)}
    if isinstance(fact, Results):
        observations = [{"name": value.name, **_build_observation_view(value)} for value in fact.observations]
        return view | {"kind": "results", "observations": observations, "comments": fact.comments}
    if isinstance(fact, Visit):
        return view | {
            "kind": fact.movement,
            "time": format_iso(fact.time),
            "location": fact.location,
            "dead": fact.dead,
        }
    if isinstance(fact, Diagnoses):
        return view | {"kind": "diagnoses", "diagnoses": [_build_diagnosis_view(item) for item in fact.diagnoses]}
    if isinstance(fact, Medications):
        return view | {
            "kind": "medications",
            "medications": [_build_medication_view(item) for item in fact.medications],
        }
    if isinstance(fact, PatientMerge):
        return view | {"kind": "unlink" if fact.undo else "merge", "retired": fact.retired}
    if isinstance(fact, Document):
        return view | {"kind": "document", **_build_document_view(fact)}
    return view | {"kind": "order", **(_build_order_view(fact) if isinstance(fact, Order) else {})}


def build_patient_view(chart: Chart, aliases: Sequence[str], alerts: Sequence[Alert], facts: Sequence[AnyFact]) -> View:
    encounter = chart.encounter
    return {
        "patient": chart.patient,
        "aliases": aliases,
        **_build_person_view(chart.person),
        "encounter": {
            "status": encounter.status,
            "number": encounter.number,
            "admitted": _format_time(encounter.admitted),
            "ended": _format_time(encounter.ended),
            "location": chart.location,
            "attending": encounter.attending,
            "procedures": [
                {
                    "code": procedure.code,
                    "name": procedure.name,
                    "started": _format_time(procedure.started),
                    "ended": _format_time(procedure.ended),
                }
                for procedure in encounter.procedures
            ],
        },
        "observations": {
            name: _build_observation_view(value) for name, value in sorted(chart.observations.latest.items())
        },
        "diagnoses": [_build_diagnosis_view(item) for item in get_active_diagnoses(chart.annotations, encounter)],
        "risk_status": chart.model_state.risk_status,
        "risks": chart.model_state.risks,
        "risk_details": msgspec.msgpack.decode(chart.model_state.risk_details),
        "news2": chart.model_state.news2,
        "alerts": [
            {
                "alert_id": alert.id,
                "condition": alert.condition,
                "priority": alert.priority,
                "state": alert.state,
                "reasons": [evidence.text for evidence in alert.evidence],
            }
            for alert in sorted(alerts, key=lambda alert: -alert.rank)
            if alert.is_published
        ],
        "documents": [
            _build_document_view(document)
            for parts in get_effective_documents([fact for fact in facts if isinstance(fact, Document)])
            for document in {part.heading.id: part for part in parts}.values()
        ],
        "orders": [
            _build_order_view(order)
            for order in get_effective_orders(fact for fact in facts if isinstance(fact, Order))
        ],
    }
