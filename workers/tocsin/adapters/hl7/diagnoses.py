"""Reads diagnoses from DG1 segments, and the problem list from PRB segments."""

import re

from tocsin.adapters.hl7.context import ParseContext
from tocsin.adapters.hl7.identity import PatientGroup
from tocsin.adapters.hl7.tokenizer import NULL, Message, Segment
from tocsin.adapters.hl7.visits import find_pv1
from tocsin.domain.patients.facts import Diagnoses, Diagnosis

PROBLEM_TYPE = "PPR"
_DELETE_PROBLEM_TRIGGER = "PC3"
# The wording and the SNOMED CT codes of a problem that the patient does not have now.
_INACTIVE_STATUS = re.compile(
    r"resolved|inactive|deleted|cancel|error|refuted|ruled.?out|rule.?out|suspected|differential|413322009|73425007",
    re.I,
)


def _read_coding(message: Message, segment: Segment, field: int) -> tuple[str, str, str]:
    """Return the code, system and text. A standard alternate coding is preferred to a local primary one."""
    code, text, system, other_code, other_text, other_system = (
        message.get_value(segment, field, component) for component in range(1, 7)
    )
    is_standard = re.match(r"I9|I10|ICD|SCT|SN", system, re.I)
    if other_code and not (code and is_standard):
        code, system = other_code, other_system
    return code, system, text or other_text


def _read_diagnosis(message: Message, dg1: Segment) -> Diagnosis:
    code, system, text = _read_coding(message, dg1, 3)
    text = text or message.get_value(dg1, 4)
    action = message.get_value(dg1, 21).upper()
    return Diagnosis(
        key=(action and message.get_value(dg1, 20)) or code or text,
        code=code,
        system=system or message.get_value(dg1, 2),
        text=text,
        source="visit",
        is_active=action != "D",
    )


def _read_problem(context: ParseContext, prb: Segment, trigger: str) -> Diagnosis:
    message = context.message
    code, system, text = _read_coding(message, prb, 3)
    statuses = " ".join(message.get_value(prb, field, component) for field in (13, 14) for component in (1, 2))
    is_inactive = (
        trigger == _DELETE_PROBLEM_TRIGGER
        or message.get_value(prb, 1).upper() == "DE"
        or context.read_past_time((prb, 9)) is not None
        or _INACTIVE_STATUS.search(statuses)
    )
    return Diagnosis(message.get_value(prb, 4) or code or text, code, system, text, "problem_list", not is_inactive)


def read_diagnoses(context: ParseContext, message_type: str, trigger: str, group: PatientGroup) -> list[Diagnoses]:
    """The DG1 segments of an ADT message are the visit's complete list, unless they have action codes (DG1-21)."""
    message, is_adt = context.message, message_type == "ADT"
    segments = [segment for segment in group.segments if segment[0] in ("DG1", "PRB")]
    if not segments:
        return []
    dg1_segments = [segment for segment in segments if is_adt and segment[0] == "DG1"]
    diagnoses = [_read_diagnosis(message, dg1) for dg1 in dg1_segments]
    # A single DG1 that has only nulls deletes the list. An empty one is a placeholder.
    has_content = any(item.key for item in diagnoses) or any(NULL in dg1[1:5] for dg1 in dg1_segments)
    is_snapshot = has_content and not any(message.get_value(dg1, 21) for dg1 in dg1_segments)
    diagnoses += [_read_problem(context, segment, trigger) for segment in segments if segment[0] == "PRB"]
    fact = Diagnoses(
        tuple(item for item in diagnoses if item.key),
        is_snapshot,
        message.get_value(find_pv1(group.segments), 19),
        patient=group.patient,
        sent=context.sent_at,
        person=group.person,
    )
    return [fact] if fact.diagnoses or is_snapshot else []
