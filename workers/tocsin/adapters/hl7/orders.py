"""Reads orders from ORM, OMI and OMG messages."""

from collections.abc import Iterator

from tocsin.adapters.hl7.context import ParseContext
from tocsin.adapters.hl7.tokenizer import Message, Segment
from tocsin.domain.patients.facts import Order, Person

_PRIORITIES = {"S": "stat", "STAT": "stat", "A": "urgent", "ASAP": "urgent", "URGENT": "urgent", "T": "urgent"}
_CANCEL_CONTROL_CODES = ("CA", "OC", "CR", "DC", "OD", "DR")
_ORDER_SEGMENTS = ("ORC", "OBR", "TQ1", "IPC", "ZDS")
# HL7 table 0074's laboratory, cardiology and nursing sections, whose order numbers are another system's.
_NON_IMAGING_SECTIONS = frozenset(
    ("LAB", "OSL", "BG", "BLB", "CH", "CP", "HM", "IMM", "MB", "MCB", "MYC", "SP", "SR", "TX", "VR")
) | {"EC", "EN", "PF", "ICU", "NRS", "PHR", "RC"}


def group_by_order(segments: list[Segment]) -> Iterator[tuple[dict[str, Segment], list[Segment]]]:
    """Yield each order's `_ORDER_SEGMENTS` by name, and its OBX and NTE segments."""
    order_segments: dict[str, Segment] = {}
    content: list[Segment] = []
    for segment in segments:
        name = segment[0]
        if name in ("OBX", "NTE"):
            content.append(segment)
        elif name in _ORDER_SEGMENTS:
            # An OBR belongs to the preceding ORC even after NTE segments. Any other ORC or OBR starts an order.
            follows_orc = name == "OBR" and "ORC" in order_segments and "OBR" not in order_segments
            if name in ("ORC", "OBR") and (name in order_segments or (content and not follows_orc)):
                yield order_segments, content
                order_segments, content = {}, []
            order_segments.setdefault(name, segment)
    if order_segments or content:
        yield order_segments, content


def _read_first_value(message: Message, segments: dict[str, Segment], *locations: tuple[str, int, int]) -> str:
    for name, field, component in locations:
        if value := message.get_value(segments.get(name, []), field, component):
            return value
    return ""


def read_order_number(message: Message, segments: dict[str, Segment]) -> str:
    return _read_first_value(message, segments, ("OBR", 3, 1), ("ORC", 3, 1), ("OBR", 2, 1), ("ORC", 2, 1))


def read_accession(message: Message, segments: dict[str, Segment]) -> str:
    return _read_first_value(message, segments, ("IPC", 1, 1), ("OBR", 18, 1))


def read_imaging_filler_number(message: Message, segments: dict[str, Segment]) -> str:
    """Return OBR-3 or ORC-3, often the accession number, or "" if the order is not imaging or has a study UID."""
    section = message.get_value(segments.get("OBR", []), 24).upper()
    if section in _NON_IMAGING_SECTIONS or read_study_uid(message, segments):
        return ""
    return _read_first_value(message, segments, ("OBR", 3, 1), ("ORC", 3, 1))


def read_study_uid(message: Message, segments: dict[str, Segment]) -> str:
    return _read_first_value(message, segments, ("IPC", 3, 1), ("ZDS", 1, 1))


def _read_procedure(message: Message, segments: dict[str, Segment]) -> str:
    """Return the code, text, alternate code and alternate text of OBR-4 and OBR-44."""
    request = segments.get("OBR", [])
    values = (message.get_value(request, field, component) for field in (4, 44) for component in (1, 2, 4, 5))
    return " ".join(filter(None, values))


def read_order(context: ParseContext, patient: str, person: Person, segments: dict[str, Segment]) -> Order:
    message, orc = context.message, segments.get("ORC", [])
    priority = _read_first_value(message, segments, ("TQ1", 9, 1), ("ORC", 7, 6), ("OBR", 27, 6), ("OBR", 5, 1)).upper()
    accession = read_accession(message, segments)
    return Order(
        # Prefer the placer order number: a new order often has no filler order number yet.
        number=_read_first_value(message, segments, ("ORC", 2, 1), ("OBR", 2, 1))
        or read_order_number(message, segments)
        or accession,
        accession=accession,
        study_uid=read_study_uid(message, segments),
        modality=_read_first_value(message, segments, ("IPC", 5, 1), ("OBR", 24, 1)),
        priority=priority and _PRIORITIES.get(priority, "routine"),
        cancelled=message.get_value(orc, 1) in _CANCEL_CONTROL_CODES or message.get_value(orc, 5) in ("CA", "DC"),
        procedure=_read_procedure(message, segments),
        filler_number="" if accession else read_imaging_filler_number(message, segments),
        patient=patient,
        sent=context.sent_at,
        person=person,
    )
