"""Alerts and image scores as HL7 v2.5.1 ORU^R01 messages."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from hl7apy.core import Message

from tocsin.adapters.destinations.base import split_patient_key
from tocsin.adapters.hl7.parser import OWN_APPLICATION
from tocsin.adapters.hl7.times import format_timestamp
from tocsin.adapters.hl7.tokenizer import STANDARD_DELIMITERS
from tocsin.config.connections import OruDestination
from tocsin.domain.records import DeliveryMetadata, compute_stable_id
from tocsin_schemas.events import AlertEvent, Priority, StudyEvent

_CODING_SYSTEM = "99TOCSIN"
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]")


class _ObxFields(NamedTuple):
    value_type: str
    code: str
    value: str
    abnormal_flag: str = ""


def _escape_text(value: str | None) -> str:
    """hl7apy would escape a hexadecimal escape a second time, so control characters become spaces."""
    return STANDARD_DELIMITERS.escape_text(_CONTROL_CHARACTERS.sub(" ", value or "").strip().replace('""', '" "'))


def _format_coded_element(name: str) -> str:
    return f"{_escape_text(name)}^{_escape_text(name.replace('_', ' '))}^{_CODING_SYSTEM}"


def _format_time(time: datetime) -> str:
    return format_timestamp(time.timestamp())


def _build_alert_results(event: AlertEvent) -> list[_ObxFields]:
    is_open = event.state in ("open", "acknowledged", "snoozed")
    abnormal_flag = "" if not is_open else "AA" if event.priority is Priority.CRITICAL else "A"
    versions = sorted({evidence.model_version for evidence in event.evidence if evidence.model_version})
    return [
        _ObxFields("ST", _format_coded_element("alert_state"), event.type.removeprefix("alert."), abnormal_flag),
        _ObxFields("ST", _format_coded_element("priority"), event.priority),
        _ObxFields("ST", _format_coded_element("page"), _escape_text(event.route) if event.page else "no"),
        *(_ObxFields("TX", _format_coded_element("reason"), _escape_text(reason)) for reason in event.reasons),
        *(_ObxFields("ST", _format_coded_element("model_version"), _escape_text(version)) for version in versions),
        _ObxFields("ST", _format_coded_element("policy_version"), event.policy_version),
    ]


def _build_study_results(event: StudyEvent) -> list[_ObxFields]:
    if event.type == "study.withdrawn":
        return [_ObxFields("TX", _format_coded_element("withdrawn"), _escape_text(event.reason))]
    return [
        *(
            _ObxFields("NM", _format_coded_element(name), f"{score:.4f}", "A" * (name in event.positive))
            for name, score in event.findings.items()
        ),
        *(_ObxFields("ST", _format_coded_element("flag"), flag) for flag in event.flags),
        _ObxFields("ST", _format_coded_element("model_version"), _escape_text(event.model_version)),
    ]


def _set_fields(segment: Any, **fields: str) -> None:
    for name, value in fields.items():
        if value:
            setattr(segment, name, value)


def compute_control_id(event_id: str) -> str:
    """Deterministic, so that a receiver can deduplicate a resend. MSH-10 is limited to 20 characters."""
    return compute_stable_id(event_id)[:20]


def build_oru_message(event: AlertEvent | StudyEvent, metadata: DeliveryMetadata, destination: OruDestination) -> str:
    is_retracted = event.type in ("alert.retracted", "study.withdrawn")
    results: Sequence[_ObxFields]
    if isinstance(event, AlertEvent):
        image_evidence = next((evidence for evidence in event.evidence if evidence.kind == "film"), None)
        filler_order_number, service_code, observed_at, results = (
            event.alert_id,
            event.condition,
            event.evidence[0].time,
            _build_alert_results(event),
        )
        accession, study_uid = (image_evidence.accession, image_evidence.reference) if image_evidence else (None, None)
    else:
        filler_order_number, service_code, results = (
            compute_stable_id(event.patient, event.sop_uid)[:22],
            "chest_film_scores",
            _build_study_results(event),
        )
        observed_at, accession, study_uid = event.acquired_at or event.time, event.accession, event.study_uid
    if study_uid:
        results = [*results, _ObxFields("ST", "113014^DICOM Study^DCM", _escape_text(study_uid))]

    message = Message("ORU_R01", version="2.5.1")
    _set_fields(
        message.msh,
        msh_3=OWN_APPLICATION,
        msh_5=_escape_text(destination.application),
        msh_6=_escape_text(destination.facility),
        msh_7=_format_time(event.time),
        msh_9="ORU^R01^ORU_R01",
        msh_10=compute_control_id(event.id),
        msh_11="P",
        msh_18="UNICODE UTF-8",
    )
    patient_result = message.add_group("ORU_R01_PATIENT_RESULT")
    person, (authority, identifier) = metadata.person, split_patient_key(event.patient)
    family_name, _, given_name = (person.name or "").partition(", ")
    _set_fields(
        patient_result.add_group("ORU_R01_PATIENT").add_segment("PID"),
        pid_1="1",
        pid_3=f"{_escape_text(identifier)}^^^{_escape_text(authority)}^MR",
        # PID-5 is required. Name type code U means unspecified.
        pid_5=f"{_escape_text(family_name)}^{_escape_text(given_name)}".strip("^") or "^^^^^^U",
        pid_7=(person.born or "").replace("-", ""),
        pid_8=person.sex or "",
    )
    order = patient_result.add_group("ORU_R01_ORDER_OBSERVATION")
    _set_fields(
        order.add_segment("OBR"),
        obr_1="1",
        obr_3=f"{filler_order_number}^{OWN_APPLICATION}",
        obr_4=_format_coded_element(service_code),
        obr_7=_format_time(observed_at),
        obr_18=_escape_text(accession),
        obr_22=_format_time(event.time),
        obr_25="X" if is_retracted else "P",
    )
    for set_id, result in enumerate(results, 1):
        _set_fields(
            order.add_group("ORU_R01_OBSERVATION").add_segment("OBX"),
            obx_1=str(set_id),
            obx_2=result.value_type,
            obx_3=result.code,
            obx_4=str(set_id),
            obx_5=result.value,
            obx_8=result.abnormal_flag,
            obx_11="W" if is_retracted else "P",
        )
    message.validate()
    return f"{message.to_er7()}\r"
