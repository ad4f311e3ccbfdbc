"""Extracts the content of a WADO-RS `multipart/related` response."""

import secrets
from email.errors import CloseBoundaryNotFoundDefect
from email.parser import BytesParser

from tocsin.common.errors import UnavailableError

_WINDOW_BYTES = 2**13


def _elide_content(body: bytes, boundary: str, placeholder: bytes) -> tuple[bytes, memoryview]:
    """Return `body` with the bulk of its first part replaced by `placeholder`, and the bytes that were replaced.

    `BytesParser` builds a string for each line, and about one 12-bit pixel in eight contains a CR or LF byte. The
    replaced range contains no boundary, so the parser finds the same structure in at most two `_WINDOW_BYTES`.
    """
    delimiter = f"--{boundary}".encode()
    second_delimiter_index = body.find(b"\n" + delimiter, body.find(delimiter) + 1)
    end = len(body) if second_delimiter_index < 0 else second_delimiter_index - len(b"\r")
    if end <= _WINDOW_BYTES:
        return body[: 2 * _WINDOW_BYTES], memoryview(b"")
    return body[:_WINDOW_BYTES] + placeholder + body[end : end + _WINDOW_BYTES], memoryview(body)[_WINDOW_BYTES:end]


def extract_first_part(body: bytes, content_type: str) -> bytes:
    """Return the first part of `body` byte for byte, or all of `body` if `content_type` names no boundary.

    Raises UnavailableError if no boundary follows the first part.
    """
    parser, headers = BytesParser(), f"Content-Type: {content_type}\r\n\r\n".encode()
    if (boundary := parser.parsebytes(headers, headersonly=True).get_boundary()) is None:
        return body
    placeholder = secrets.token_hex().encode()
    envelope, elided = _elide_content(body, boundary, placeholder)
    # Not `parser.parse`, which translates line endings.
    message = parser.parsebytes(headers + envelope)
    _, *parts = message.walk()
    if any(isinstance(defect, CloseBoundaryNotFoundDefect) for defect in message.defects):
        del parts[-1:]
    for part in parts:
        # HTTP does not use this header, and `get_payload` would apply it to the envelope instead of the content.
        del part["Content-Transfer-Encoding"]
    if not parts or not isinstance(content := parts[0].get_payload(decode=True), bytes):
        raise UnavailableError("the DICOMweb server's answer was cut short")
    return bytes(elided).join(content.split(placeholder))
