"""The state that the segment parsers share while they parse one message."""

from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any

from tocsin.adapters.hl7.times import Timestamp, parse_timestamp
from tocsin.adapters.hl7.tokenizer import Message, Segment
from tocsin.adapters.results.types import Notice, UnreadResult
from tocsin.adapters.text.conversion import DocumentConverter
from tocsin.config.senders import Sender, SenderRegistry
from tocsin.domain.patients.facts import Status

_MAX_CACHE_ENTRIES, _MAX_CACHE_KEY_LENGTH = 8192, 500

# HL7 tables 0085 and 0123, and the words that some systems send instead.
_STATUSES = {
    spelling: status
    for status, spellings in {
        Status.PRELIMINARY: "P,S,PRELIM,PRELIMINARY,WET READ,PARTIAL,DRAFT",
        Status.UNVERIFIED: "R",
        Status.FINAL: "F,V,FINAL,SIGNED,VERIFIED",
        Status.MADE_FINAL: "U",
        Status.CORRECTED: "C,A,B,M,CORRECTED,CORRECTION,AMENDED,ADDENDUM,EDITED",
        Status.NOT_OBTAINED: "X,N,I,O,PENDING,CANCELLED,CANCELED",
        Status.WITHDRAWN: "D,W,DELETED,WRONG",
    }.items()
    for spelling in spellings.split(",")
}


@dataclass(slots=True)
class ParseContext:
    message: Message
    registry: SenderRegistry
    source: str
    sender: Sender
    zone: tzinfo
    sent_at: float
    received_at: float
    max_time: float
    """A later time is in the future."""
    known_arrival_time: float | None
    cache: dict[tuple[str | None, ...], Any]
    """Parse results by raw field values. Shared by messages with the same sender, delimiters and charset."""
    notices: list[Notice] = field(default_factory=list)
    unmapped: list[UnreadResult] = field(default_factory=list)
    message_time: float | None = None
    """MSH-7, even if it is in the future."""
    converter: DocumentConverter | None = None
    """Created for the first attachment."""

    def cache_value[T](self, key: tuple[str | None, ...], value: T) -> T:
        if len(self.cache) >= _MAX_CACHE_ENTRIES:
            self.cache.clear()
        if sum(map(len, filter(None, key))) <= _MAX_CACHE_KEY_LENGTH:
            self.cache[key] = value
        return value

    def read_timestamp(self, segment: Segment, field_number: int) -> Timestamp | None:
        text = self.message.get_value(segment, field_number)
        if not text:
            return None
        timestamp = parse_timestamp(text, self.zone)
        if timestamp is None:
            self.notices.append(Notice("unreadable_time"))
        elif timestamp.second_occurrence:
            return timestamp._replace(time=timestamp.resolve_occurrence(self.known_arrival_time))
        return timestamp

    def is_future(self, time: float) -> bool:
        return time > self.max_time

    def read_past_time(self, *fields: tuple[Segment, int]) -> float | None:
        """Return the first timestamp in `fields` that is not in the future."""
        for segment, field_number in fields:
            if (timestamp := self.read_timestamp(segment, field_number)) and not self.is_future(timestamp.time):
                return timestamp.time
        return None

    def read_status(self, segment: Segment, field_number: int) -> Status | None:
        if field_number >= len(segment):
            return None
        return _STATUSES.get(segment[field_number]) or _STATUSES.get(
            self.message.get_value(segment, field_number).upper()
        )

    def read_order_status(self, obr: Segment) -> Status | None:
        # In OBR-25, A means "some results are available"; in OBX-11 it means "amended".
        return Status.PRELIMINARY if self.message.get_value(obr, 25) == "A" else self.read_status(obr, 25)
