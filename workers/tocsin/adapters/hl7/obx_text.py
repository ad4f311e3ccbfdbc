"""Reassembles the text and attachments that a sender has split over several OBX segments."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from tocsin.adapters.hl7.tokenizer import Message, Segment
from tocsin.adapters.text.conversion import DocumentFormat, decode_base64, detect_format, parse_media_type
from tocsin.adapters.text.html import has_html_markup
from tocsin.adapters.text.rtf import RTF_START

_ENCODINGS = ("BASE64", "B64", "HEX", "A")
_SIGNATURE_CHARACTERS = 64
_ENCODED_CHUNK = re.compile(r"[\w+/=\s-]*")
_RTF_BRACE = re.compile(r"\\[\\{}]|[{}]")
# A line break after one of these delimits it. Any other control word at the end of a value may have been cut.
_RTF_FINAL_WORD = re.compile(r"\\(?:pard?|line|tab|cell|row|plain|ulnone|bullet)\Z")
_RTF_WORD_SUFFIX = re.compile(r"[dx](?![a-z])")
_MIN_CHUNK_CHARACTERS = 200
_MIN_SHORT_CHUNK_COUNT = 5


class Attachment(NamedTuple):
    data: str
    encoding: str
    declared_format: DocumentFormat
    charset: str | None

    def decode(self, message_charset: str) -> bytes:
        """Raises ValueError."""
        if self.encoding == "A":
            return self.data.encode(message_charset)
        return bytes.fromhex(self.data) if self.encoding == "HEX" else decode_base64(self.data)


class _Chunk(NamedTuple):
    raw: str
    attachment: Attachment | None
    """None for text."""
    is_document_start: bool


def _has_signature(attachment: Attachment) -> bool:
    prefix = attachment._replace(data="".join(attachment.data[: 2 * _SIGNATURE_CHARACTERS].split()))
    try:
        content = prefix._replace(data=prefix.data[:_SIGNATURE_CHARACTERS]).decode("utf-8")
    except ValueError:
        return False
    return detect_format(content) is not DocumentFormat.UNKNOWN


def _parse_encapsulated(message: Message, raw: str) -> Attachment:
    """The encoding is ED.4, but senders omit or add components before it."""
    delimiters = message.delimiters
    components = raw.split(delimiters.component)
    names = [name.strip().upper() for name in components[:5]]
    index = next((index for index in (3, 2, 1, 4) if index < len(names) and names[index] in _ENCODINGS), None)
    encoding = names[index] if index else "A" if len(components) > 1 else "BASE64"
    index = index or (3 if len(components) > 1 else -1)
    data_type, subtype = (message.get_component(["", "", *components[: max(index, 0)]][-2:], part) for part in (1, 2))
    declared_format, charset = parse_media_type(subtype or data_type)
    if not subtype and data_type.upper().startswith(("TEXT", "TX")) and declared_format is DocumentFormat.UNKNOWN:
        declared_format = DocumentFormat.PLAIN
    data = components[index + 1 :]
    if encoding == "A":
        return Attachment(delimiters.component.join(data), encoding, declared_format, None)
    return Attachment(delimiters.unescape("".join(data[:1])), encoding, declared_format, charset)


def _unescape_text(message: Message, raw: str) -> str:
    # In RTF whose backslashes are not escaped, this is a no-break space and not a repetition.
    return message.get_text(["", raw.replace("\\~", " ") if RTF_START in raw else raw], 1)


def _read_chunks(message: Message, obx: Segment) -> Iterator[_Chunk]:
    raw, delimiters = "".join(obx[5:6]), message.delimiters
    value_type = message.get_value(obx, 2).upper()
    if value_type in ("CE", "CWE"):
        raw = "".join(message.get_components(obx, 5)[1:2])
    if value_type == "ED" or f"{delimiters.component}BASE64{delimiters.component}" in raw[:80].upper():
        is_encoded = _parse_encapsulated(message, raw[:200]).encoding != "A"
        for repetition in raw.split(delimiters.repeat) if is_encoded else [raw]:
            attachment = _parse_encapsulated(message, repetition)
            if is_encoded:
                yield _Chunk(repetition, attachment, _has_signature(attachment))
            elif attachment.declared_format < DocumentFormat.PDF:
                yield _Chunk(attachment.data, None, False)
            else:
                yield _Chunk(repetition, attachment._replace(data=_unescape_text(message, attachment.data)), True)
    elif _has_signature(attachment := Attachment(raw, "BASE64", DocumentFormat.UNKNOWN, None)):
        yield _Chunk(raw, attachment._replace(data=_unescape_text(message, raw)), True)
    else:
        yield _Chunk(raw, None, False)


def _has_fixed_size(chunks: list[str]) -> bool:
    """Return whether `chunks` were cut at one length, and so possibly inside words."""
    size = len(chunks[0])
    is_coincidence = size < _MIN_CHUNK_CHARACTERS and len(chunks) < _MIN_SHORT_CHUNK_COUNT
    is_padded = any(chunk.endswith("  ") for chunk in chunks)
    is_uniform = all(len(chunk) == size for chunk in chunks[:-1]) and len(chunks[-1]) <= size
    return is_uniform and not is_coincidence and not is_padded and not all(map(_ends_line, chunks[:-1]))


def _ends_line(chunk: str) -> bool:
    return chunk.endswith((".", ":", ">")) or not chunk


def _join_rtf_chunks(message: Message, chunks: list[str]) -> str:
    """Line breaks mean nothing inside an RTF document, and separate the plain text around it."""
    fragments, depth, previous = [], 0, ""
    for chunk in chunks:
        ends_word = _RTF_FINAL_WORD.search(previous[-10:]) and not _RTF_WORD_SUFFIX.match(chunk)
        fragments += ["\n" if previous and (not depth or ends_word) else "", chunk]
        braces = _RTF_BRACE.findall(_unescape_text(message, chunk))
        depth, previous = max(0, depth + braces.count("{") - braces.count("}")), chunk or previous
    return "".join(fragments)


def _join_text(message: Message, chunks: list[str]) -> str:
    if len(chunks) > 1 and any("rtf" in chunk and RTF_START in _unescape_text(message, chunk) for chunk in chunks):
        return _unescape_text(
            message, "".join(chunks) if _has_fixed_size(chunks) else _join_rtf_chunks(message, chunks)
        )
    # Two lines of plain text of which the first is longer are not evidence of a fixed size.
    if len(chunks) > 1 and _has_fixed_size(chunks) and (len(chunks) > 2 or has_html_markup("".join(chunks))):
        return _unescape_text(message, "".join(chunks))
    return "\n".join(_unescape_text(message, chunk) for chunk in chunks)


def _continues_attachment(first: _Chunk, previous: _Chunk, chunk: _Chunk) -> bool:
    assert first.attachment
    if chunk.is_document_start or first.attachment.encoding == "A":
        return False
    if not chunk.attachment:
        # Encoded data in a text OBX has no spaces.
        is_inline = first.raw.startswith(first.attachment.data[:8])
        return is_inline and " " not in chunk.raw.strip() and bool(_ENCODED_CHUNK.fullmatch(chunk.raw))
    if chunk.attachment.declared_format not in (first.attachment.declared_format, DocumentFormat.UNKNOWN):
        return False
    has_header = not chunk.raw.startswith(chunk.attachment.data[:8])
    if has_header and chunk.attachment[1:] != first.attachment[1:]:
        return False
    if first.is_document_start or not has_header:
        return True
    # Plain text is sent either as one encoded line for each OBX, or as one encoding that is cut into pieces.
    data = previous.attachment.data if previous.attachment else ""
    is_cut = len(data) % 4 > 0 or (len(data) >= _MIN_CHUNK_CHARACTERS and len(data) >= len(chunk.attachment.data))
    return is_cut and not data.endswith("=") and first.attachment.declared_format is not DocumentFormat.UNKNOWN


def read_contents(message: Message, obx_segments: list[Segment]) -> Iterator[str | Attachment]:
    """Yield each run of text, with any markup, and each attachment in `obx_segments`."""
    groups: list[list[_Chunk]] = []
    for chunk in (chunk for obx in obx_segments for chunk in _read_chunks(message, obx)):
        if groups and groups[-1][0].attachment and _continues_attachment(groups[-1][0], groups[-1][-1], chunk):
            groups[-1].append(chunk)
        else:
            groups.append([chunk])
    for is_text, run in groupby(groups, lambda group: group[0].attachment is None):
        if is_text:
            yield _join_text(message, [group[0].raw for group in run])
            continue
        for group in run:
            assert group[0].attachment
            data = "".join(chunk.attachment.data if chunk.attachment else chunk.raw for chunk in group)
            yield group[0].attachment._replace(data=data)
