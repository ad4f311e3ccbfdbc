"""Extracts the text of an attachment."""

from tocsin.adapters.fhir.datatypes import Attachment
from tocsin.adapters.hl7.tokenizer import replace_unstorable
from tocsin.adapters.text.conversion import (
    ConvertedText,
    DocumentConverter,
    DocumentFormat,
    decode_base64,
    parse_media_type,
)
from tocsin.domain.patients.facts import UnreadReason

_NON_TEXT_TYPES = ("image/", "audio/", "video/", "application/dicom")


def get_format(attachment: Attachment) -> DocumentFormat:
    """A missing content type is `text/plain`."""
    return parse_media_type(attachment.content_type or "text/plain")[0]


def may_have_text(attachment: Attachment) -> bool:
    return not attachment.content_type.lower().startswith(_NON_TEXT_TYPES)


def get_size(attachment: Attachment) -> int:
    return len(attachment.data.rstrip("=")) * 3 // 4 or attachment.size


def read_text(attachment: Attachment, converter: DocumentConverter) -> ConvertedText:
    try:
        content = decode_base64(attachment.data)
    except ValueError:
        return ConvertedText("", UnreadReason.DAMAGED)
    charset = parse_media_type(attachment.content_type)[1] or "utf-8"
    text, reason = converter.convert(content, get_format(attachment), charset)
    return ConvertedText(replace_unstorable("\n".join(text.splitlines())), reason)
