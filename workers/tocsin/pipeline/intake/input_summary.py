"""Identifies and displays a payload that could not be parsed. Nothing here fails on any bytes."""

import re
from typing import NamedTuple

from tocsin.pipeline.intake.parsing import sanitize_sender
from tocsin.store.feeds import IMAGE_SENDER
from tocsin.store.inputs import InputKind

SUMMARY_PREFIX_SIZE = 600
"""How many of a payload's first bytes `summarize_input` needs."""
_MAX_FIELD_LENGTH = 64
_HL7_HEADER = re.compile(r"MSH[^\w\s][^\r\n]*")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class InputSummary(NamedTuple):
    """A field that cannot be read is None."""

    sender: str | None
    control_id: str | None
    message_type: str | None


def _decode_payload(payload: bytes) -> str:
    """Decode UTF-16 or UTF-8. An invalid byte becomes an escape such as \\xe9, which shows a wrong charset."""
    if payload[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return payload.decode("utf-16", "backslashreplace")
    codec = {b"M\0S\0": "utf-16-le", b"\0M\0S": "utf-16-be"}.get(payload[:4], "utf-8")
    return payload.decode(codec, "backslashreplace")


def format_payload(payload: bytes) -> str:
    """Return one line for each segment, with control characters escaped."""
    text = _decode_payload(payload).replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _clean_field(text: str) -> str | None:
    return "".join(filter(str.isprintable, text[:_MAX_FIELD_LENGTH])).strip() or None


def _find_json_string(text: str, key: str) -> str:
    match = re.search(rf'"{key}"\s*:\s*"([^"]*)"', text)
    return match[1] if match else ""


def summarize_input(kind: InputKind, prefix: bytes) -> InputSummary:
    """`sender` is the name of the input's feed."""
    text = _decode_payload(prefix[:SUMMARY_PREFIX_SIZE])
    if kind == "study":
        uid = _find_json_string(text, "sop_uid") or _find_json_string(text, "study_uid")
        return InputSummary(IMAGE_SENDER, _clean_field(uid), "Image")
    if kind == "acknowledgement":
        return InputSummary(None, _clean_field(_find_json_string(text, "alert_id")), "Acknowledgement")
    if kind == "fhir":
        resource_type = _clean_field(f"FHIR {_find_json_string(text, 'resourceType')}")
        return InputSummary(sanitize_sender(_find_json_string(text, "sender")), None, resource_type)
    if not (header := _HL7_HEADER.search(text)):
        return InputSummary(None, None, None)
    fields = header[0].split(header[0][3]) + [""] * 9
    sender = fields[2].partition(fields[1][:1] or "^")[0].strip()
    return InputSummary(sanitize_sender(sender), _clean_field(fields[9]), _clean_field(fields[8]))
