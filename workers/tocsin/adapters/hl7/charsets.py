"""Decodes a message with the charset in MSH-18, or else its sender's `charset`. There is no auto-detection."""

import re

from tocsin.adapters.hl7.framing import RawMessage
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import SenderRegistry

# HL7 table 0211, where Python's name for the character set differs.
_CODECS = {
    **{f"8859/{part}": f"iso-8859-{part}" for part in (*range(1, 10), 15)},
    "UNICODE UTF-8": "utf-8",
    "GB 18030-2000": "gb18030",
    "BIG-5": "big5",
    "KS X 1001": "euc_kr",
    "ISO IR6": "ascii",
    "ISO IR87": "iso2022_jp",
    "ISO IR159": "iso2022_jp_2",
}
# These values identify no encoding: a header that parsed as ASCII cannot be UTF-16 or UTF-32.
_UNSPECIFIED_CHARSETS = ("", '""', "UNICODE", "UNICODE UTF-16", "UNICODE UTF-32")
# Non-standard MSH-18 values that are accepted. An allowlist, because some Python codecs are not charsets.
_CHARSET_ALIAS = re.compile(
    r"UTF-?8|(US-)?ASCII|ISO[-_]?8859[-_]\d\d?|(WINDOWS-|CP)125\d|LATIN-?\d|GB\w+|BIG5|EUC-\w\w|SHIFT_JIS"
)
_FIRST_LINE = re.compile(rb"[^\r\n]*")


def _split_header(payload: bytes) -> list[str]:
    line = _FIRST_LINE.match(payload)
    header = line[0].decode("latin-1") if line else ""
    return header.split(header[3:4] or "|") + [""] * 18


def decode_message(raw_message: RawMessage, registry: SenderRegistry) -> tuple[str, str]:
    """Return the decoded text and the codec name. Raises InvalidInputError if decoding fails."""
    payload = raw_message.payload
    if raw_message.wide_charset:
        return payload.decode(raw_message.wide_charset, "surrogatepass"), raw_message.wide_charset
    if not payload.startswith(b"MSH") or len(payload) < 8:
        if b"MSH" in payload[:64].replace(b"\x00", b"") and b"\x00" in payload[:8]:
            raise InvalidInputError('the message looks like UTF-16; set charset = "utf-16" for its source')
        raise InvalidInputError("not an HL7 v2 message: it does not start with an MSH segment")
    fields = _split_header(payload)
    # ISO 2022 senders leave the first repetition of MSH-18 empty and put the charset in the last.
    declared_charset = fields[17].rpartition(fields[1][1:2] or "~")[2].strip().upper()
    if declared_charset in _UNSPECIFIED_CHARSETS:
        codec = registry.get_sender(fields[2].partition(fields[1][:1] or "^")[0].strip()).charset
        hint = "set the charset setting of its source to what the sender uses, such as cp1252"
    else:
        codec = _CODECS.get(declared_charset) or (
            declared_charset if _CHARSET_ALIAS.fullmatch(declared_charset) else "unknown"
        )
        hint = "MSH-18 overrides the charset setting, so correct it or leave it empty"
    try:
        return payload.decode(codec, "surrogatepass"), codec
    except UnicodeError as error:
        raise InvalidInputError(f"byte {getattr(error, 'start', 0)} is not valid {codec}; {hint}") from None
    except LookupError:
        # A header with misaligned fields has an arbitrary MSH-18. An ASCII payload needs no charset.
        if payload.isascii():
            return payload.decode("ascii"), "ascii"
        raise InvalidInputError(f"MSH-18 names no known character set; {hint}") from None
