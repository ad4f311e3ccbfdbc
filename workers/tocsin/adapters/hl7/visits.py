"""Reads movements, deaths, procedures and merges from ADT messages."""

from tocsin.adapters.hl7.context import ParseContext
from tocsin.adapters.hl7.identity import read_patient
from tocsin.adapters.hl7.tokenizer import Message, Segment
from tocsin.adapters.results.types import Notice
from tocsin.common.errors import InvalidInputError
from tocsin.domain.patients.facts import Movement, PatientMerge, Person, Procedure, Visit

MOVEMENTS = {
    "A01": Movement.ADMIT,
    "A02": Movement.TRANSFER,
    "A03": Movement.DISCHARGE,
    "A04": Movement.REGISTER,
    "A06": Movement.TRANSFER,
    "A07": Movement.TRANSFER,
    "A08": Movement.UPDATE,
    "A11": Movement.CANCEL_ADMIT,
    "A12": Movement.CANCEL_TRANSFER,
    "A13": Movement.CANCEL_DISCHARGE,
    "A17": Movement.TRANSFER,
    "A28": Movement.UPDATE,
    "A31": Movement.UPDATE,
}
MERGE_TRIGGERS = ("A18", "A30", "A34", "A36", "A39", "A40", "A46", "A47")
UNLINK_TRIGGER = "A37"

# Discharge dispositions (PV1-36) that mean the patient died.
_EXPIRED_DISPOSITIONS = ("20", "40", "41", "42", "EXP", "EXPIRED")
_PV1_TIME_FIELDS = {Movement.ADMIT: 44, Movement.REGISTER: 44, Movement.DISCHARGE: 45}


def read_location(message: Message, pv1: Segment) -> str | None:
    return message.join_components(pv1, 3, 3, "^")


def find_pv1(segments: list[Segment]) -> Segment:
    return next((segment for segment in segments if segment[0] == "PV1"), [])


def _read_procedure(context: ParseContext, pr1: Segment) -> Procedure:
    message = context.message
    start, minutes = context.read_timestamp(pr1, 5), message.get_value(pr1, 7)
    duration_s = int(minutes) * 60 if minutes.isascii() and minutes.isdigit() and len(minutes) < 6 else None
    return Procedure(
        code=message.get_value(pr1, 3),
        name=message.get_value(pr1, 3, 2) or message.get_value(pr1, 4),
        started=start.time if start else None,
        ended=start.time + duration_s if start and duration_s is not None else None,
    )


def read_visit(context: ParseContext, trigger: str, patient: str, person: Person, segments: list[Segment]) -> Visit:
    message, movement = context.message, MOVEMENTS[trigger]
    pid, evn = segments[0], message.find_segment("EVN")
    pv1 = find_pv1(segments)
    pv1_time_fields = [(pv1, _PV1_TIME_FIELDS[movement])] if movement in _PV1_TIME_FIELDS else []
    death_indicator = message.get_value(pid, 30).upper()
    is_expired = movement is Movement.DISCHARGE and message.get_value(pv1, 36).upper() in _EXPIRED_DISPOSITIONS
    # PID-29 counts only if it is a valid past timestamp: misaligned segments put other values there.
    has_died = (
        death_indicator == "Y"
        or is_expired
        or (death_indicator != "N" and context.read_past_time((pid, 29)) is not None)
    )
    return Visit(
        movement=movement,
        time=context.read_past_time(*pv1_time_fields, (evn, 6), (evn, 2)) or context.sent_at,
        number=message.get_value(pv1, 19) or None,
        location=read_location(message, pv1),
        attending=message.join_components(pv1, 7, 3, "^"),
        dead=True if has_died else False if death_indicator == "N" else None,
        procedures=tuple(_read_procedure(context, segment) for segment in segments if segment[0] == "PR1"),
        service=message.join_components(pv1, 10, 2, " "),
        patient=patient,
        sent=context.sent_at,
        person=person,
    )


def read_merges(context: ParseContext, patient: str, person: Person, segments: list[Segment]) -> list[PatientMerge]:
    authority = patient.partition("/")[0]
    retired_ids = [
        read_patient(context, mrg, 1, 4, preferred_authority=authority) for mrg in segments if mrg[0] == "MRG"
    ]
    if not retired_ids or None in retired_ids:
        raise InvalidInputError("a merge needs the retired patient id in MRG-1")
    if patient in retired_ids:
        context.notices.append(Notice("merge_into_itself"))
    pv1 = find_pv1(segments)
    visit_number, location = context.message.get_value(pv1, 19) or None, read_location(context.message, pv1) or None
    return [
        PatientMerge(
            retired_id, number=visit_number, location=location, patient=patient, sent=context.sent_at, person=person
        )
        for retired_id in retired_ids
        if retired_id and retired_id != patient
    ]
