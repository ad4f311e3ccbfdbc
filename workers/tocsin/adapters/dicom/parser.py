"""Parses a DICOM header in bounded memory. `dcmread` inflates a deflated file whole, even for its header."""

import io
import zlib
from typing import IO, Any

from pydicom import Dataset, filereader
from pydicom.uid import DeflatedExplicitVRLittleEndian

from tocsin.common.errors import InvalidInputError

# Deflate expands data up to 1,032 times, so one chunk inflates to 17 MB at most.
_DEFLATED_CHUNK_BYTES = 2**14
_MAX_INFLATED_HEADER_BYTES = 2**25
# pydicom reads one to three times for each element, and builds 700 bytes of objects for an empty 8-byte item.
_MAX_READ_COUNT = 200_000
_PIXEL_DATA_TAGS = (0x7FE00008, 0x7FE00009, 0x7FE00010)


class _CountingReader:
    def __init__(self, file: IO[bytes]) -> None:
        self.seek, self.tell, self._read = file.seek, file.tell, file.read
        self.read_count = 0

    def read(self, size: int = -1) -> bytes:
        self.read_count += 1
        if self.read_count > _MAX_READ_COUNT:
            raise InvalidInputError("the DICOM header has too many elements")
        return self._read(size)


def _inflate_prefix(file: IO[bytes], max_bytes: int) -> io.BytesIO:
    """Check the size of the whole stream, and return its first `_MAX_INFLATED_HEADER_BYTES`."""
    inflater, prefix, byte_count = zlib.decompressobj(-zlib.MAX_WBITS), io.BytesIO(), 0
    while not inflater.eof and (chunk := file.read(_DEFLATED_CHUNK_BYTES)):
        inflated = inflater.decompress(chunk)
        prefix.write(inflated[: _MAX_INFLATED_HEADER_BYTES - prefix.tell()])
        if (byte_count := byte_count + len(inflated)) > max_bytes:
            raise InvalidInputError(f"the file is over {max_bytes} bytes long when inflated (limits.image_bytes)")
    prefix.seek(0)
    return prefix


def _parse_deflated(file: IO[bytes], max_bytes: int) -> Dataset:
    reader: Any = _CountingReader(_inflate_prefix(file, max_bytes))
    dataset = filereader.read_dataset(
        reader, is_implicit_VR=False, is_little_endian=True, stop_when=lambda tag, *_: tag in _PIXEL_DATA_TAGS
    )
    if reader.tell() >= _MAX_INFLATED_HEADER_BYTES:
        raise InvalidInputError(f"the DICOM header is over {_MAX_INFLATED_HEADER_BYTES} bytes long when inflated")
    return dataset


def parse_header(file: IO[bytes], max_bytes: int) -> Dataset:
    """Return the elements before the pixel data. Raises InvalidInputError if `file` inflates to over `max_bytes`."""
    reader: Any = _CountingReader(file)
    # The same three calls as `dcmread`, so that both find the same transfer syntax and stream offset.
    filereader.read_preamble(reader, force=True)
    file_meta = filereader._read_file_meta_info(reader)
    filereader._read_command_set_elements(reader)
    if file_meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
        dataset = _parse_deflated(file, max_bytes)
        dataset.file_meta = file_meta
        return dataset
    reader.seek(0)
    return filereader.dcmread(reader, force=True, stop_before_pixels=True)
