"""Parses payloads into inputs, each with an outcome, without database access."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from tocsin.adapters.fhir.envelope import decode_envelope
from tocsin.adapters.fhir.parser import parse_envelope
from tocsin.adapters.hl7.framing import RawMessage, split_messages
from tocsin.adapters.hl7.parser import ParseResult, parse_message, tokenize_message
from tocsin.adapters.hl7.tokenizer import replace_unstorable
from tocsin.adapters.results.types import Notice, UnreadResult
from tocsin.common.clock import ArrivalTime, FileArrivalTime, StoredArrivalTime
from tocsin.common.errors import InvalidInputError, format_validation_error
from tocsin.common.logging import format_error
from tocsin.config.senders import SenderRegistry
from tocsin.domain.patients.facts import AnyFact, StudyPointer
from tocsin.store.feeds import IMAGE_SENDER
from tocsin.store.fhir_resources import ResourceRow
from tocsin.store.inputs import InputKind, InputOutcome, StoredMessage
from tocsin_schemas.events import StudyReference

OUTCOMES: tuple[InputOutcome, ...] = ("used", "duplicate", "ignored", "quarantined")
_MAX_REASON_LENGTH = 1000


class Origin(NamedTuple):
    location: str
    """topic/partition/offset, or a file path."""
    is_bus: bool

    def with_index(self, index: int) -> "Origin":
        return Origin(f"{self.location}#{index}", self.is_bus)


@dataclass(slots=True)
class ParsedInput:
    kind: InputKind
    origin: Origin
    payload: bytes
    received: float
    outcome: InputOutcome
    reason: str | None = None
    content_key: bytes | None = None
    facts: list[AnyFact] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    sender: str = IMAGE_SENDER
    unmapped: list[UnreadResult] = field(default_factory=list)
    message_time: float | None = None
    """MSH-7, even if it is in the future."""
    resource_rows: Sequence[ResourceRow] = ()
    """Changes to the index of FHIR resources, which are stored with the input unless it is a duplicate."""
    delivered_content: bytes | None = None
    """The bytes as they arrived, if `payload` also depends on what was stored at the time."""

    def to_quarantined(self, reason: str) -> "ParsedInput":
        quarantined = ParsedInput(self.kind, self.origin, self.payload, self.received, "quarantined", reason)
        quarantined.delivered_content = self.delivered_content
        return quarantined

    @property
    def delivery_key(self) -> bytes | None:
        """Hashes the payload as well as the location, because a recreated topic reuses offsets from 0."""
        content = self.payload if self.delivered_content is None else self.delivered_content
        return hashlib.sha256(self.origin.location.encode() + content).digest()[:16] if self.origin.is_bus else None


def format_path(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def sanitize_sender(name: str) -> str:
    return re.sub(r"[^\w .-]", "", name)[:40] or "unnamed"


def format_schema_error(error: ValidationError) -> str:
    """The explanation names the payload's own keys, which may be long or unstorable."""
    return replace_unstorable(format_validation_error(error))[:_MAX_REASON_LENGTH]


def _format_parse_error(error: Exception) -> str:
    """A bug in a parser quarantines the input too, so that it does not block its partition."""
    if isinstance(error, ValidationError):
        return f"not a study reference: {format_schema_error(error)}"
    return (
        str(error)
        if isinstance(error, InvalidInputError)
        else f"Tocsin failed to read the message ({format_error(error)})"
    )


def parse_raw_message(
    raw_message: RawMessage, origin: Origin, arrival: ArrivalTime, senders: SenderRegistry
) -> ParsedInput:
    try:
        message = tokenize_message(raw_message, senders)
        result = parse_message(message, senders, arrival, raw_message.has_batch_count_mismatch)
    except Exception as error:
        return ParsedInput(
            "hl7",
            origin,
            raw_message.payload,
            arrival.get_arrival_time(None),
            "quarantined",
            _format_parse_error(error),
        )
    return _build_input("hl7", origin, raw_message.payload, message.get_value(message.header, 3), result)


def parse_fhir_envelope(payload: bytes, origin: Origin, arrival: ArrivalTime, senders: SenderRegistry) -> ParsedInput:
    try:
        header, body = decode_envelope(payload)
        result = parse_envelope(header, body, senders, arrival)
    except Exception as error:
        received = arrival.get_arrival_time(None)
        return ParsedInput("fhir", origin, payload, received, "quarantined", _format_parse_error(error))
    return _build_input("fhir", origin, payload, header.sender, result)


def _build_input(kind: InputKind, origin: Origin, payload: bytes, sender: str, result: ParseResult) -> ParsedInput:
    # An ignored message gets a different key, so that it is not a duplicate once the settings accept it.
    key = result.digest + b"i" if result.ignore_reason else result.digest
    outcome: InputOutcome = "ignored" if result.ignore_reason else "used"
    return ParsedInput(
        kind,
        origin,
        payload,
        result.received_at,
        outcome,
        result.ignore_reason,
        key,
        result.facts,
        result.notices,
        sanitize_sender(sender),
        result.unmapped,
        result.message_time,
    )


def parse_hl7(payload: bytes, origin: Origin, arrival: ArrivalTime, senders: SenderRegistry) -> list[ParsedInput]:
    try:
        raw_messages = split_messages(payload, senders.wide_charsets)
    except Exception as error:
        return [
            ParsedInput(
                "hl7",
                origin.with_index(0),
                payload,
                arrival.get_arrival_time(None),
                "quarantined",
                _format_parse_error(error),
            )
        ]
    return [
        parse_raw_message(raw_message, origin.with_index(index), arrival, senders)
        for index, raw_message in enumerate(raw_messages)
    ]


def parse_stored_message(message: StoredMessage, reference_time: float, senders: SenderRegistry) -> ParsedInput:
    """Parse `message` as on its arrival, so that a time which was in the future at `reference_time` still is."""
    is_bus = message.delivery_key is not None
    # A file's arrival time came from MSH-7, so it moves with the `timezone` setting.
    arrival = StoredArrivalTime(message.received, reference_time) if is_bus else FileArrivalTime(message.received)
    return parse_again(message.kind, message.payload, Origin(message.origin, is_bus), arrival, senders)


def parse_again(
    kind: InputKind, payload: bytes, origin: Origin, arrival: ArrivalTime, senders: SenderRegistry
) -> ParsedInput:
    """Parse the payload of one input that was used or ignored."""
    if kind == "study":
        return parse_reference(payload, origin, arrival.get_arrival_time(None))
    if kind == "fhir":
        return parse_fhir_envelope(payload, origin, arrival, senders)
    return parse_raw_message(split_messages(payload, senders.wide_charsets)[0], origin, arrival, senders)


def read_reference(payload: bytes) -> StudyReference:
    return StudyReference.model_validate_json(payload.removeprefix(b"\xef\xbb\xbf"))


def parse_reference(payload: bytes, origin: Origin, received: float) -> ParsedInput:
    try:
        reference = read_reference(payload)
        text = reference.model_dump_json()
    except Exception as error:
        return ParsedInput("study", origin, payload, received, "quarantined", _format_parse_error(error))
    # Without `sha256`, a repeated reference may cover new images, so it is not a duplicate. Imaging skips stored ones.
    identity = f"{reference.source}\n{reference.sha256.lower()}" if reference.sha256 else f"{text}\n{received}"
    key = hashlib.sha256(identity.encode()).digest()[:16]
    return ParsedInput(
        "study", origin, payload, received, "used", None, key, [StudyPointer(text, patient="", sent=received)]
    )
