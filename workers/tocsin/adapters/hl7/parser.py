"""Parses one HL7 v2 message into facts."""

import hashlib
from dataclasses import dataclass, field

from tocsin.adapters.hl7 import visits
from tocsin.adapters.hl7.charsets import decode_message
from tocsin.adapters.hl7.context import ParseContext
from tocsin.adapters.hl7.diagnoses import PROBLEM_TYPE, read_diagnoses
from tocsin.adapters.hl7.framing import RawMessage
from tocsin.adapters.hl7.identity import PatientGroup, read_patient, read_person
from tocsin.adapters.hl7.medications import MEDICATION_TYPES, MedicationReader
from tocsin.adapters.hl7.orders import group_by_order, read_order
from tocsin.adapters.hl7.results import RESULT_TYPES, read_results_and_documents
from tocsin.adapters.hl7.times import parse_timestamp
from tocsin.adapters.hl7.tokenizer import Message
from tocsin.adapters.results.types import Notice, UnreadResult
from tocsin.common.clock import ArrivalTime
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import SenderRegistry, build_patient_key
from tocsin.domain.patients.census import normalize_bed
from tocsin.domain.patients.facts import AnyFact, Medications, PatientMerge, Results

OWN_APPLICATION = "TOCSIN"
_UNIDENTIFIED = "the patient is unidentified: no PID segment has a usable id in PID-3"
_ORDER_TYPES = ("ORM", "OMI", "OMG")


@dataclass(slots=True)
class ParseResult:
    digest: bytes
    """A hash of the message without MSH-7. The deduplication key."""
    received_at: float
    message_time: float | None
    facts: list[AnyFact] = field(default_factory=list)
    ignore_reason: str | None = None
    notices: list[Notice] = field(default_factory=list)
    unmapped: list[UnreadResult] = field(default_factory=list)


def tokenize_message(raw_message: RawMessage, registry: SenderRegistry) -> Message:
    limits = registry.limits
    if len(raw_message.payload) > limits.message_bytes:
        raise InvalidInputError(f"the message is over {limits.message_bytes} bytes long (limits.message_bytes)")
    if raw_message.is_truncated:
        raise InvalidInputError("the message is truncated: its MLLP frame starts but never ends")
    message = Message(*decode_message(raw_message, registry), limits.segments)
    if not message.get_value(message.header, 9):
        raise InvalidInputError("the MSH segment is incomplete: MSH-9 gives no message type")
    return message


def read_message_type(message: Message) -> tuple[str, str]:
    """Return the message type and the trigger event. HL7 2.1 has the trigger event in EVN-1 only."""
    components = message.get_components(message.header, 9)
    trigger = message.get_component(components, 2) or message.get_value(message.find_segment("EVN"), 1)
    return message.get_component(components).upper(), trigger.upper()


def _compute_digest(message: Message) -> bytes:
    segments = [message.header[:7] + message.header[8:], *message.segments[1:]]
    return hashlib.sha256("\r".join(map("|".join, segments)).encode(errors="replace")).digest()[:16]


def _create_context(message: Message, registry: SenderRegistry, arrival_time: ArrivalTime) -> ParseContext:
    source = message.get_value(message.header, 3)
    sender = registry.get_sender(source)
    timestamp = parse_timestamp(message.get_value(message.header, 7), sender.timezone)
    message_time = timestamp.resolve_occurrence(arrival_time.bus_time) if timestamp else None
    received_at = arrival_time.get_arrival_time(message_time)
    zone = timestamp.offset if timestamp and timestamp.offset else sender.timezone
    cache = registry.get_dialect_cache(source, message.delimiters, message.charset)
    context = ParseContext(
        message,
        registry,
        source,
        sender,
        zone,
        received_at,
        received_at,
        arrival_time.get_reference_time() + registry.limits.clock_skew_s,
        arrival_time.bus_time,
        cache,
    )
    context.message_time = message_time
    if message_time is None or context.is_future(message_time):
        context.notices.append(Notice("unusable_message_time"))
    else:
        context.sent_at = message_time
    return context


def _group_by_patient(context: ParseContext) -> list[PatientGroup]:
    """Group each PID with the segments after it. A message's only PID also gets the segments before it."""
    segments = context.message.segments
    starts = [index for index, segment in enumerate(segments) if segment[0] == "PID"]
    patient_groups = []
    for start, end in zip(starts, [*starts[1:], len(segments)], strict=False):
        pid = segments[start]
        key = (*pid[:14], context.message.header[4])
        patient, person = context.cache.get(key) or context.cache_value(
            key, (read_patient(context, pid, 3, 2), read_person(context.message, pid))
        )
        if patient:
            leading_segments = segments[1:start] if len(starts) == 1 else []
            patient_groups.append(PatientGroup(patient, person, [pid, *leading_segments, *segments[start + 1 : end]]))
        else:
            context.notices.append(Notice("unidentified_patient"))
    return patient_groups


def _read_bed_results(context: ParseContext, message_type: str, trigger: str) -> list[AnyFact]:
    """Return the results of a message without a patient id, under a key that intake resolves through the census."""
    message = context.message
    if not context.sender.patient_from_bed or message_type not in RESULT_TYPES:
        raise InvalidInputError(_UNIDENTIFIED)
    names = [segment[0] for segment in message.segments]
    if names.count("PID") > 1 or names.count("PV1") > 1:
        raise InvalidInputError(f"{_UNIDENTIFIED}, and the message has several PID or PV1 segments")
    if not normalize_bed(visits.read_location(message, message.find_segment("PV1"))):
        raise InvalidInputError(f"{_UNIDENTIFIED}, and PV1-3 has no room or bed")
    context.notices[:] = [notice for notice in context.notices if notice.reason != "unidentified_patient"]
    key = build_patient_key(context.sender.default_authority or "", "")
    patient_group = PatientGroup(key, read_person(message, message.find_segment("PID")), message.segments[1:])
    facts = read_results_and_documents(context, message_type, trigger, patient_group)
    # The census assigns only results, so a pump's other drugs are not listed.
    facts = [fact for fact in facts if not isinstance(fact, Medications)]
    if not all(isinstance(fact, Results) for fact in facts):
        raise InvalidInputError(f"{_UNIDENTIFIED}, and a report is never assigned by bed")
    return facts


def _read_medications(context: ParseContext, message_type: str, patient_group: PatientGroup) -> list[AnyFact]:
    (patient, person, segments), reader = patient_group, MedicationReader(context)
    reader.add_segments(message_type, segments)
    facts: list[AnyFact] = []
    if reader.observations:
        facts.append(Results(tuple(reader.observations), patient=patient, sent=context.sent_at, person=person))
    if reader.medications:
        facts.append(Medications(tuple(reader.medications), patient=patient, sent=context.sent_at, person=person))
    return facts


def _read_facts(context: ParseContext, message_type: str, trigger: str) -> list[AnyFact]:
    patient_groups = _group_by_patient(context)
    if not patient_groups:
        return _read_bed_results(context, message_type, trigger)
    if message_type == "ADT" and trigger == visits.UNLINK_TRIGGER:
        if len(patient_groups) != 2:
            raise InvalidInputError("an A37 needs exactly two identified PID segments")
        survivor, retired = patient_groups
        return [PatientMerge(retired.patient, undo=True, patient=survivor.patient, sent=context.sent_at)]
    facts: list[AnyFact] = []
    for patient_group in patient_groups:
        patient, person, segments = patient_group
        if message_type in _ORDER_TYPES:
            facts += [
                read_order(context, patient, person, order_segments)
                for order_segments, _ in group_by_order(segments)
                if order_segments
            ]
        elif message_type == "ADT" and trigger in visits.MERGE_TRIGGERS:
            facts += visits.read_merges(context, patient, person, segments)
        elif message_type in MEDICATION_TYPES:
            facts += _read_medications(context, message_type, patient_group)
        elif message_type == PROBLEM_TYPE:
            facts += read_diagnoses(context, message_type, trigger, patient_group)
        else:
            if message_type == "ADT":
                facts.append(visits.read_visit(context, trigger, patient, person, segments))
                facts += read_diagnoses(context, message_type, trigger, patient_group)
            facts += read_results_and_documents(context, message_type, trigger, patient_group)
    return facts


def _is_supported(message_type: str, trigger: str) -> bool:
    if message_type == "ADT":
        return trigger in visits.MOVEMENTS or trigger in visits.MERGE_TRIGGERS or trigger == visits.UNLINK_TRIGGER
    if message_type in (*MEDICATION_TYPES, PROBLEM_TYPE):
        return True
    # ORU^R40 is a device alarm, whose OBX segments are repeated values and alarm limits.
    return message_type in _ORDER_TYPES or message_type == "MDM" or (message_type in RESULT_TYPES and trigger != "R40")


def parse_message(
    message: Message,
    registry: SenderRegistry,
    arrival_time: ArrivalTime,
    has_batch_count_mismatch: bool = False,
    *,
    parse_ignored: bool = False,
) -> ParseResult:
    """Return the facts in `message`, or the reason that it is ignored.

    With `parse_ignored`, a message that is ignored for its processing id (MSH-11) still yields its facts. Raises
    InvalidInputError if the message type is supported but the content is unusable.
    """
    context = _create_context(message, registry, arrival_time)
    result = ParseResult(
        _compute_digest(message),
        context.received_at,
        context.message_time,
        notices=context.notices,
        unmapped=context.unmapped,
    )
    if message.delimiters_repaired:
        context.notices.append(Notice("delimiters_repaired"))
    if message.has_substitutes:
        context.notices.append(Notice("characters_replaced"))
    if has_batch_count_mismatch:
        context.notices.append(Notice("batch_count_mismatch"))
    message_type, trigger = read_message_type(message)
    if not _is_supported(message_type, trigger):
        result.ignore_reason = "Tocsin does not read this message type"
        return result
    if context.source == OWN_APPLICATION:
        result.ignore_reason = "the message is Tocsin's own output"
        return result
    processing_id = message.get_value(message.header, 11).upper()
    # An empty or unrecognized MSH-11 counts as production, so that a malformed header drops no message.
    processing_id = processing_id if processing_id in ("T", "D", "N", "V") else "P"
    if processing_id not in registry.accept_processing_ids:
        result.ignore_reason = f"MSH-11 is {processing_id}, which accept_processing_ids does not list"
    if parse_ignored or not result.ignore_reason:
        result.facts = _read_facts(context, message_type, trigger)
    return result
