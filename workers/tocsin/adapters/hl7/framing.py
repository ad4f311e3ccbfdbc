"""Splits a payload into messages, and strips MLLP frames, batch envelopes and byte order marks."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

START_BLOCK = "\x0b"
END_BLOCK = "\x1c"
START_BYTE, END_BYTE = START_BLOCK.encode(), END_BLOCK.encode()

# Latin-1 maps bytes to characters one to one, so a payload can be split before each message's charset is known.
_BYTE_TRANSPARENT_CODEC = "latin-1"
_BOM = "(?:\xef\xbb\xbf|\ufeff)"
_BOUNDARY = re.compile(rf"[\r\n][ \t]*{_BOM}?(?=(?:MSH|FHS|BHS)[^\w\s][^\w\s]|[BF]TS(?:[^\w\s.,:-]|[\r\n]|\Z))")
_LEADING_PADDING = re.compile(rf"(?:\s|{_BOM})*", re.ASCII)
_TRAILING_PADDING = " \t\r\n\x00\x1a\x1c"


class RawMessage(NamedTuple):
    """The bytes of one message, not yet validated."""

    payload: bytes
    wide_charset: str | None = None
    is_truncated: bool = False
    has_batch_count_mismatch: bool = False


def frame_message(content: bytes) -> bytes:
    return START_BYTE + content + END_BYTE + b"\r"


def _decode_for_splitting(payload: bytes, wide_charsets: Sequence[str]) -> tuple[str, str | None]:
    """Return `payload` as text, and the member of `wide_charsets` that decoded it, if any.

    In UTF-16 and UTF-32 the sender (MSH-3) is unreadable until decoded, so each configured wide charset is tried.
    """
    for charset in wide_charsets:
        if b"MSH" not in payload[:256]:
            try:
                text = payload.decode(charset, "surrogatepass")
            except UnicodeDecodeError:
                continue
            if "MSH" in text[:256]:
                return text, charset
    return payload.decode(_BYTE_TRANSPARENT_CODEC), None


def _split_frames(text: str) -> Iterator[tuple[str, bool]]:
    """Yield the text inside and between MLLP frames, each with whether it is a frame that lacks its end byte."""
    # Word processors also use 0x0B as a line break, so it starts a frame only before a header segment.
    unframed, *frames = re.split(rf"\x0b(?={_BOM}?[\r\n]*(?:MSH|FHS|BHS))", text) if START_BLOCK in text else [text]
    yield unframed, False
    for frame in frames:
        content, end, trailing_text = frame.partition(END_BLOCK)
        yield content, not end
        yield trailing_text, False


def _split_at_boundaries(frame: str) -> list[str]:
    # Most frames hold one message, and substring searches are faster than the pattern.
    may_have_boundary = frame.find("MSH", 1) > 0 or "HS" in frame or "BTS" in frame or "FTS" in frame
    return _BOUNDARY.split(frame) if may_have_boundary else [frame]


def _strip_padding(text: str) -> str:
    leading = _LEADING_PADDING.match(text)
    return text[leading.end() if leading else 0 :].rstrip(_TRAILING_PADDING)


def split_messages(payload: bytes, wide_charsets: Sequence[str] = ()) -> list[RawMessage]:
    """Return at least one item. A `payload` with no message is returned unchanged, to be quarantined."""
    text, wide_charset = _decode_for_splitting(payload, wide_charsets)
    if wide_charset is None and payload[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return [RawMessage(payload)]
    messages: list[RawMessage] = []
    batch_message_count = 0
    for frame, is_unterminated in _split_frames(text):
        parts = [part for part in map(_strip_padding, _split_at_boundaries(frame)) if part]
        for position, part in enumerate(parts, 1):
            if part.startswith(("FHS", "BHS", "BTS", "FTS")):
                envelope, _, part = part.replace("\n", "\r").partition("\r")
                if envelope.startswith("BTS") and messages:
                    declared_count = envelope[4:].partition(envelope[3:4] or "|")[0].strip()
                    is_mismatch = declared_count not in ("", str(batch_message_count))
                    messages[-1] = messages[-1]._replace(has_batch_count_mismatch=is_mismatch)
                batch_message_count = 0
                if not (part := _strip_padding(part)):
                    continue
            batch_message_count += 1
            # A truncated frame keeps its start byte, so that it is rejected again when replayed or forwarded.
            is_truncated = is_unterminated and position == len(parts)
            content = (START_BLOCK + part if is_truncated else part).encode(
                wide_charset or _BYTE_TRANSPARENT_CODEC, "surrogatepass"
            )
            messages.append(RawMessage(content, wide_charset, is_truncated))
    return messages or [RawMessage(payload)]
