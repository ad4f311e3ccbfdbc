import random

import pytest

from tocsin.adapters.dicom.multipart import _WINDOW_BYTES, extract_first_part
from tocsin.common.errors import UnavailableError

CONTENT_TYPE = 'multipart/related; type="application/dicom"; boundary="a b"'
PART_HEADER = b"--a b\r\nContent-Type: application/dicom\r\n\r\n"
CLOSING_BOUNDARY = b"\r\n--a b--\r\n"
# With each alignment of the closing boundary against the end of the parsed window.
SIZES = [0, 1, *range(_WINDOW_BYTES - len(PART_HEADER) - 15, _WINDOW_BYTES - len(PART_HEADER) + 5), 100_000]


def build_content(size):
    return bytes(random.Random(size).choices(b"\r\n\r\n-\x00\x0b\x0c\x1c\x85\xffa", k=size))


@pytest.mark.parametrize("suffix", [b"", b"\r", b"\n", b"\r\n"])
@pytest.mark.parametrize("trailer", [b"", b"\r\n" + PART_HEADER + bytes(100_000)], ids=["one part", "two parts"])
def test_first_part_is_returned_byte_for_byte(suffix, trailer):
    for size in SIZES:
        content = build_content(size) + suffix
        assert extract_first_part(PART_HEADER + content + trailer + CLOSING_BOUNDARY, CONTENT_TYPE) == content


@pytest.mark.parametrize("header", [b"--a b\r\n\r\n", b"preamble\r\n" + PART_HEADER, b"--a b \r\nA: 1\r\n 2\r\n\r\n"])
def test_preamble_and_part_headers_are_skipped(header):
    content = build_content(100_000)
    assert extract_first_part(header + content + CLOSING_BOUNDARY, CONTENT_TYPE) == content


@pytest.mark.parametrize("header", [b"", PART_HEADER])
def test_truncated_body_is_a_transient_error(header):
    for size in SIZES:
        with pytest.raises(UnavailableError):
            extract_first_part(header + build_content(size), CONTENT_TYPE)


@pytest.mark.parametrize("content_type", ["application/dicom", ""])
def test_body_without_a_boundary_is_returned_unchanged(content_type):
    assert extract_first_part(b"\r\n--content", content_type) == b"\r\n--content"
