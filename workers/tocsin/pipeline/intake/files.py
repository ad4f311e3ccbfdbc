"""Detects the format of input files, and parses them into inputs."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Literal

from tocsin.adapters.dicom.references import build_study_reference
from tocsin.adapters.fhir.entries import is_fhir
from tocsin.adapters.hl7.framing import split_messages
from tocsin.adapters.hl7.times import parse_timestamp
from tocsin.common.clock import FileArrivalTime
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import SenderRegistry
from tocsin.pipeline.intake.fhir import create_index, read_fhir_files
from tocsin.pipeline.intake.parsing import Origin, ParsedInput, format_path, parse_raw_message, parse_reference
from tocsin.store.database import Database

FileFormat = Literal["dicom", "fhir", "hl7"]

_GZIP_MAGIC = b"\x1f\x8b"
_HL7_SEARCH_BYTES = 4096


def is_dicom(path: Path) -> bool:
    if not path.is_file():
        return False  # A pipe can be read only once, and a DICOM file is read twice.
    with path.open("rb") as file:
        prefix = file.read(132)
    # Without a preamble, a data set opens with a tag of group 2 or 8.
    return (
        prefix[128:] == b"DICM"
        or prefix[:2] in (b"\x02\x00", b"\x08\x00", b"\x00\x08")
        or path.suffix.lower() == ".dcm"
    )


def _read_image_input(path: Path, origin: Origin, arrival: FileArrivalTime, senders: SenderRegistry) -> ParsedInput:
    from tocsin.adapters.dicom.header import extract_header, read_dataset  # Lazy: pydicom is slow to import.

    reference = build_study_reference(path)
    try:
        with path.open("rb") as file:
            header = extract_header(read_dataset(file, senders.limits.image_bytes))
    except InvalidInputError as error:
        return ParsedInput("study", origin, reference, arrival.get_arrival_time(None), "quarantined", str(error))
    acquisition_time = parse_timestamp(header.acquired, senders.get_sender(header.sender).timezone)
    return parse_reference(
        reference, origin, arrival.get_arrival_time(acquisition_time.time if acquisition_time else None)
    )


def _read_content(path: Path) -> bytes:
    content = path.read_bytes()
    if content.startswith(_GZIP_MAGIC):
        # Bulk exports are often compressed. A damaged archive stays as it is, and is quarantined.
        with suppress(OSError, EOFError, zlib.error):
            return gzip.decompress(content)
    return content


def _read_files(files: Iterable[Path]) -> Iterator[tuple[FileFormat, Path, bytes]]:
    file_format: FileFormat = "hl7"
    for path in files:
        if is_dicom(path):
            yield (file_format := "dicom"), path, b""
            continue
        content = _read_content(path)
        if ".ndjson" in path.suffixes and not content.strip():
            continue  # An export has an empty file for a type with no resources.
        # A stray file must not split an export into runs, each of which is put in order of time separately.
        is_stray = file_format == "fhir" and b"MSH" not in content[:_HL7_SEARCH_BYTES].replace(b"\0", b"")
        yield (file_format := "fhir" if is_stray or is_fhir(content) else "hl7"), path, content


def group_files(files: Iterable[Path]) -> Iterator[tuple[FileFormat, Iterator[tuple[Path, bytes]]]]:
    """Yield each run of consecutive files of one format, as their paths and contents. DICOM files are not read."""
    for file_format, run in groupby(_read_files(files), key=lambda file: file[0]):
        yield file_format, (file[1:] for file in run)


def read_inputs(
    files: Iterable[Path], senders: SenderRegistry, database: Database | None = None
) -> Iterator[ParsedInput]:
    """With `database`, FHIR references also resolve to the resources that it has stored."""
    arrival, resource_index = FileArrivalTime(), create_index(database)
    for file_format, run in group_files(files):
        if file_format == "fhir":
            yield from read_fhir_files(run, resource_index, arrival, senders)
            continue
        for path, content in run:
            origin = Origin(format_path(path), is_bus=False)
            if file_format == "dicom":
                yield _read_image_input(path, origin, arrival, senders)
                continue
            for index, raw_message in enumerate(split_messages(content, senders.wide_charsets)):
                yield parse_raw_message(raw_message, origin.with_index(index), arrival, senders)
