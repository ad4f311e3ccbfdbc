"""Detects a document's format from its content, since senders mislabel it, and converts it to plain text."""

import base64
import codecs
import re
from email.message import Message
from enum import IntEnum
from typing import NamedTuple

from tocsin.adapters.text.html import convert_html, has_html_markup
from tocsin.adapters.text.pdf import convert_pdf
from tocsin.adapters.text.rtf import RTF_START, convert_rtf, remove_hex_data
from tocsin.domain.patients.facts import UnreadReason

MAX_MARKUP_CHARACTERS = 2**21
"""Of RTF or HTML, without its pictures."""
MAX_PDF_COUNT = 10
"""In one message or resource."""
_HEADER_BYTES = 1024
_DATA_URL = re.compile(r"data:[\w/+.-]{1,60};base64,[\w+/=]+")
_META_CHARSET = re.compile(rb"<(?:meta|\?xml)[^>]+(?:charset|encoding)=[\"']?([\w-]+)", re.I)
_BASE64_GROUP = re.compile(r"[^=]+")
_BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


class DocumentFormat(IntEnum):
    """In order of preference among copies of one document."""

    PLAIN = 0
    HTML = 1
    RTF = 2
    PDF = 3
    UNKNOWN = 4


_FORMATS_BY_SUBTYPE = {
    **dict.fromkeys(("plain", "txt", "markdown"), DocumentFormat.PLAIN),
    **dict.fromkeys(("html", "htm", "xhtml", "xhtml+xml"), DocumentFormat.HTML),
    **dict.fromkeys(("rtf", "x-rtf", "richtext"), DocumentFormat.RTF),
    **dict.fromkeys(("pdf", "x-pdf"), DocumentFormat.PDF),
}


class ConvertedText(NamedTuple):
    text: str
    unread_reason: UnreadReason | None = None
    """Set if all or part of the document was not read."""


def parse_media_type(media_type: str) -> tuple[DocumentFormat, str | None]:
    """Return the format and charset of a MIME type or of a bare subtype."""
    headers = Message()
    headers["Content-Type"] = " ".join(media_type.split())
    subtype = media_type.partition(";")[0].rpartition("/")[2].strip().lower()
    return _FORMATS_BY_SUBTYPE.get(subtype, DocumentFormat.UNKNOWN), headers.get_content_charset()


def decode_base64(data: str) -> bytes:
    """Accept line breaks, missing padding and concatenated encodings. Raises ValueError."""
    groups = _BASE64_GROUP.findall("".join(data.split()))
    return b"".join(base64.b64decode(group + "=" * (-len(group) % 4), b"-_", validate=True) for group in groups)


def detect_format(content: bytes) -> DocumentFormat:
    """Return UNKNOWN unless `content` starts with the signature of a PDF, RTF or HTML document."""
    header = content[:_HEADER_BYTES].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    if header.startswith(b"%pdf-"):
        return DocumentFormat.PDF
    if header.startswith(RTF_START.encode()):
        return DocumentFormat.RTF
    is_html = header.startswith(b"<") and (b"<html" in header or b"<!doctype html" in header)
    return DocumentFormat.HTML if is_html else DocumentFormat.UNKNOWN


def convert_markup(text: str, *, is_html: bool = False) -> ConvertedText:
    """Convert the RTF or HTML in `text`. Plain text is returned unchanged."""
    is_rtf = RTF_START in text
    if not (is_rtf or is_html or has_html_markup(text)):
        return ConvertedText(text)
    text = remove_hex_data(text) if is_rtf else _DATA_URL.sub("", text)
    if len(text) > MAX_MARKUP_CHARACTERS:
        return ConvertedText("", UnreadReason.TOO_LARGE)
    try:
        plain_text = convert_rtf(text) if is_rtf else convert_html(text, is_document=is_html)
    except (ValueError, LookupError):
        return ConvertedText("", UnreadReason.DAMAGED)
    has_only_picture = not plain_text and ("\\pict" in text if is_rtf else "<img" in text.lower())
    return ConvertedText(plain_text, UnreadReason.SCANNED if has_only_picture else None)


def _decode_text(content: bytes, document_format: DocumentFormat, charset: str) -> str:
    """Raises ValueError or LookupError."""
    for byte_order_mark, codec in _BYTE_ORDER_MARKS.items():
        if content.startswith(byte_order_mark):
            return content.decode(codec)
    try:
        return content.decode(charset)
    except UnicodeDecodeError:
        if document_format is DocumentFormat.PLAIN:
            raise
    # Windows-1252 is the default of both RTF and HTML.
    declaration = _META_CHARSET.search(content[:_HEADER_BYTES])
    return content.decode(declaration[1].decode() if declaration else "cp1252", "replace")


class DocumentConverter:
    """Converts the attachments of one document. Invalid content gives a reason and raises nothing."""

    def __init__(self, max_characters: int) -> None:
        self._max_characters = max_characters
        self._pdf_count = 0

    def convert(self, content: bytes, declared_format: DocumentFormat, charset: str = "utf-8") -> ConvertedText:
        document_format = detect_format(content)
        document_format = declared_format if document_format is DocumentFormat.UNKNOWN else document_format
        if document_format is DocumentFormat.UNKNOWN or not content:
            return ConvertedText("", UnreadReason.UNSUPPORTED)
        if document_format is DocumentFormat.PDF:
            self._pdf_count += 1
            if self._pdf_count > MAX_PDF_COUNT:
                return ConvertedText("", UnreadReason.TOO_LARGE)
            text, reason = convert_pdf(content, self._max_characters)
        else:
            try:
                source = _decode_text(content, document_format, charset)
            except (ValueError, LookupError):
                return ConvertedText("", UnreadReason.DAMAGED)
            if document_format is DocumentFormat.RTF and RTF_START not in source and "\0" in source:
                return ConvertedText("", UnreadReason.DAMAGED)
            text, reason = convert_markup(source, is_html=document_format is DocumentFormat.HTML)
        if document_format is not DocumentFormat.PLAIN and len(text) > self._max_characters:
            return ConvertedText("", UnreadReason.TOO_LARGE)
        return ConvertedText(text, reason)
