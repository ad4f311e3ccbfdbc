"""Reads one patient's record from a note file, a phenopacket, or a directory of notes."""

import re
from pathlib import Path

import msgspec
from msgspec import Struct

from tocsin.adapters.text.conversion import DocumentConverter, DocumentFormat, detect_format, parse_media_type
from tocsin.common.errors import InvalidInputError
from tocsin.common.files import find_files
from tocsin.domain.patients.facts import UnreadReason
from tocsin.pipeline.digests.patient_record import PatientRecord
from tocsin_schemas.records import MAX_RECORD_CHARACTERS, Note

_MAX_RECORD_BYTES = 4 * MAX_RECORD_CHARACTERS


class _Term(Struct):
    id: str


class _Feature(Struct):
    type: _Term
    excluded: bool = False


class _Phenopacket(Struct, rename="camel"):
    phenotypic_features: list[_Feature]


def _read_text(path: Path) -> str:
    declared_format = parse_media_type(path.suffix.removeprefix("."))[0]
    is_plain = declared_format in (DocumentFormat.PLAIN, DocumentFormat.UNKNOWN)
    with path.open("rb") as file:
        content = file.read(_MAX_RECORD_BYTES)
    if is_plain and not content:
        return ""
    converter = DocumentConverter(MAX_RECORD_CHARACTERS)
    text, reason = converter.convert(content, DocumentFormat.PLAIN if is_plain else declared_format)
    if (
        is_plain
        and detect_format(content) is DocumentFormat.UNKNOWN
        and (reason is UnreadReason.DAMAGED or "\0" in text)
    ):
        raise InvalidInputError(f"{path} is not UTF-8 text; save it as plain text in UTF-8, or as PDF, RTF or HTML")
    if reason:
        raise InvalidInputError(f"{path} {reason.description}; save its text as plain text in UTF-8")
    return text


def _read_note(path: Path) -> Note:
    text = _read_text(path)
    if path.suffix.lower() != ".json":
        return Note(name=str(path), text=text)
    try:
        features = msgspec.json.decode(text, type=_Phenopacket).phenotypic_features
    except msgspec.DecodeError:
        raise InvalidInputError(f"{path} is not a phenopacket with phenotypicFeatures") from None
    observed, excluded = (
        [feature.type.id for feature in features if feature.excluded is is_excluded] for is_excluded in (False, True)
    )
    return Note(name=str(path), observed=observed, excluded=excluded)


def _build_natural_sort_key(path: Path) -> list[list[tuple[int, str]]]:
    """Compare runs of digits numerically, so that note 10 sorts after note 9."""
    return [
        [(int(digits or -1), suffix) for digits, suffix in re.findall(r"([0-9]*)([^0-9]*)", part.lower())]
        for part in path.parts
    ]


def read_record(path: Path) -> PatientRecord:
    """Each note's time is its index in natural sort order. Raises InvalidInputError."""
    files = sorted(find_files([path]), key=_build_natural_sort_key)
    if sum(note_path.stat().st_size for note_path in files) > _MAX_RECORD_BYTES:
        raise InvalidInputError(f"{path} exceeds the limit of {MAX_RECORD_CHARACTERS:,} characters per record")
    return PatientRecord([(index, _read_note(note_path)) for index, note_path in enumerate(files)], [], [], None)
