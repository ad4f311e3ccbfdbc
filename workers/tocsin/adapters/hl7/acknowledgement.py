"""Acknowledgements for the MLLP listener, in HL7's original and enhanced modes."""

import secrets
import time
from functools import partial
from typing import Literal, NamedTuple

from tocsin.adapters.hl7.framing import END_BYTE, START_BYTE, frame_message
from tocsin.adapters.hl7.parser import OWN_APPLICATION, read_message_type
from tocsin.adapters.hl7.times import format_timestamp
from tocsin.adapters.hl7.tokenizer import STANDARD_DELIMITERS, Message

AckCode = Literal["A", "E", "R"]
"""The second letter of MSA-1: accept, error or reject."""

_EMPTY_MESSAGE = Message("MSH|^~\\&|")
# HL7 table 0155: the codes for which each value of MSH-15 or MSH-16 requests an acknowledgement.
_CODES_BY_CONDITION = {"AL": "AER", "NE": "", "ER": "ER", "SU": "A"}


class AckMode(NamedTuple):
    """The codes for which a sender expects each kind of acknowledgement."""

    commit_codes: str
    application_codes: str
    is_enhanced: bool = True

    @property
    def acknowledges_success(self) -> bool:
        return "A" in self.commit_codes or "A" in self.application_codes


ORIGINAL_MODE = AckMode("", "AER", is_enhanced=False)


def read_ack_mode(message: Message) -> AckMode:
    """A value outside table 0155 counts as empty. An empty field counts as `NE`, unless both are empty."""
    commit_codes, application_codes = (
        _CODES_BY_CONDITION.get(message.get_value(message.header, field).upper()) for field in (15, 16)
    )
    if commit_codes is None and application_codes is None:
        return ORIGINAL_MODE
    return AckMode(commit_codes or "", application_codes or "")


def _encode_without_frame_bytes(text: str, charset: str) -> bytes:
    """Replace each character whose encoding contains an MLLP start or end byte, as some do in UTF-16."""
    frame_bytes = {*START_BYTE, *END_BYTE}
    replacements = {
        ord(character): "?" for character in set(text) if frame_bytes & {*character.encode(charset, "replace")}
    }
    return text.translate(replacements).encode(charset, errors="replace")


def _build_acknowledgement(message: Message, msa_code: str, reason: str, *, is_enhanced: bool) -> bytes:
    msh, escape = message.header, STANDARD_DELIMITERS.escape_text

    def copy_field(field: int) -> str:
        components = message.get_components(msh, field)[:3]
        return "^".join(escape(message.get_component([component])) for component in components)

    _, trigger = read_message_type(message)
    msh_fields = (
        "MSH",
        "^~\\&",
        copy_field(5) or OWN_APPLICATION,
        copy_field(6),
        copy_field(3),
        copy_field(4),
        format_timestamp(time.time()),
        "",
        f"ACK^{escape(trigger)}".rstrip("^"),
        secrets.token_hex(8),
        copy_field(11) or "P",
        escape(message.get_value(msh, 12)) or "2.5.1",
        *(("", "", "NE", "NE") if is_enhanced else ()),
    )
    msa_segment = f"MSA|{msa_code}|{copy_field(10)}|{escape(reason)}".removesuffix("|")
    return _encode_without_frame_bytes(f"{'|'.join(msh_fields)}\r{msa_segment}\r", message.charset)


class Acknowledgements:
    """The acknowledgements of the messages in one MLLP frame."""

    def __init__(self) -> None:
        self.commit: list[bytes] = []
        self.application: list[bytes] = []

    def add(self, message: Message | None, mode: AckMode, ack_code: AckCode, reason: str = "") -> None:
        """Add those that `mode` requests, in the charset of `message`. Only its MSH segment is required."""
        build = partial(_build_acknowledgement, message or _EMPTY_MESSAGE, reason=reason, is_enhanced=mode.is_enhanced)
        if ack_code in mode.commit_codes:
            self.commit.append(build(f"C{ack_code}"))
            if ack_code != "A":
                return  # CE and CR end the exchange.
        if ack_code in mode.application_codes:
            self.application.append(build(f"A{ack_code}"))

    def encode_frames(self) -> bytes:
        return b"".join(frame_message(b"".join(replies)) for replies in (self.commit, self.application) if replies)
