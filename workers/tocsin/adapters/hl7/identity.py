"""Reads patient identifiers and demographics from PID and MRG segments."""

from typing import NamedTuple

from tocsin.adapters.hl7.context import ParseContext
from tocsin.adapters.hl7.times import parse_date
from tocsin.adapters.hl7.tokenizer import SUBSTITUTE, Message, Segment
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import build_patient_key, is_placeholder
from tocsin.domain.patients.facts import Person

_RECORD_NUMBER_TYPES = ("MR", "MRN")
_LOCAL_TYPES = ("PI", "PT", "")
# Identifier types that are not unique to a patient: social security, driver's licence, account and visit numbers.
_UNSAFE_TYPES = ("SS", "DL", "AN", "VN")


class PatientGroup(NamedTuple):
    patient: str
    person: Person
    segments: list[Segment]


class Identifier(NamedTuple):
    id: str
    authority: str
    authority_uid: str
    type: str


def read_identifiers(message: Message, segment: Segment, field: int) -> list[Identifier]:
    """Return each repetition of `field` that has an id, without unescaping or trimming its components."""
    delimiters = message.delimiters
    identifiers = []
    for repetition in message.get_repetitions(segment, field):
        components = repetition.split(delimiters.component) + [""] * 4
        identifier, _, _, assigning_authority, identifier_type = components[:5]
        authority, uid, *_ = *assigning_authority.split(delimiters.subcomponent), ""
        if identifier:
            identifiers.append(Identifier(identifier, authority, uid, identifier_type))
    return identifiers


def rank_identifier_type(identifier_type: str) -> int | None:
    """Return 0 for the best type, or None for one that must never identify a patient."""
    if identifier_type in _UNSAFE_TYPES:
        return None
    return 0 if identifier_type in _RECORD_NUMBER_TYPES else 1 if identifier_type in _LOCAL_TYPES else 2


def read_patient(
    context: ParseContext, segment: Segment, *fields: int, preferred_authority: str | None = None
) -> str | None:
    """Return the patient key of the best-ranked identifier in the first of `fields` that has a usable one."""
    message, sender_authority = context.message, context.sender.default_authority
    # Fall back to the sending facility (MSH-4), so that equal ids from two hospitals get different keys.
    fallback_authority = sender_authority or context.registry.resolve_authority(
        message.get_value(message.header, 4) or context.source or "HL7"
    )
    for field in fields:
        candidates = []
        for position, raw_identifier in enumerate(read_identifiers(message, segment, field)):
            identifier, namespace, uid, identifier_type = (
                message.get_component([component]) for component in raw_identifier
            )
            type_rank = rank_identifier_type(identifier_type.upper())
            if type_rank is not None and not is_placeholder(identifier):
                authority = context.registry.resolve_authority(namespace, uid) or fallback_authority
                is_other_authority = authority != (preferred_authority or sender_authority)
                candidates.append((type_rank, is_other_authority, position, authority, identifier, raw_identifier.id))
        if candidates:
            authority, identifier, raw_id = min(candidates)[3:]
            # Trimming removes a leading or trailing SUBSTITUTE, and the shortened id could be another patient's.
            if SUBSTITUTE in authority + message.delimiters.unescape(raw_id, message.charset):
                raise InvalidInputError(f"the patient is ambiguous: {segment[0]}-{field} has a NUL or a lone surrogate")
            return build_patient_key(authority, identifier)
    return None


def read_person(message: Message, pid: Segment) -> Person:
    birth_date, sex = message.join_components(pid, 7, 1, ""), message.join_components(pid, 8, 1, "")
    if sex:
        sex = sex[0].upper() if sex[0].upper() in "FM" else None
    return Person(
        message.join_components(pid, 5, 2, ", "),
        birth_date and parse_date(birth_date),
        sex,
        message.join_components(pid, 13, 1, ""),
    )
