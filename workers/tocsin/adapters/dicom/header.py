"""Extracts the identifiers and acquisition details from a DICOM header."""

import re
from dataclasses import dataclass
from typing import IO

from pydicom import Dataset

from tocsin.adapters.dicom.elements import get_first_item, get_text
from tocsin.adapters.dicom.parser import parse_header
from tocsin.adapters.dicom.scope import check_scope
from tocsin.adapters.hl7.times import parse_date
from tocsin.common.errors import InvalidInputError
from tocsin.config.settings import Limits
from tocsin.domain.patients.facts import Person
from tocsin_models.imaging.preprocessing import AS_STORED, Orientation

OWN_MANUFACTURER = "Tocsin"
RADIOGRAPH_MODALITIES = ("CR", "DX", "RG", "DR", "XR", "OT", "SC", "")
"""The modalities of the instances in a search result that may be radiographs."""
_AGE = re.compile(r"(\d{1,3})([DWMY]?)")
_UNITS_PER_YEAR = {"D": 365.25, "W": 52.18, "M": 12, "Y": 1, "": 1}
_TIME_TAGS = (
    ("AcquisitionDateTime", ""),
    ("AcquisitionDate", "AcquisitionTime"),
    ("ContentDate", "ContentTime"),
    ("SeriesDate", "SeriesTime"),
    ("StudyDate", "StudyTime"),
)
# A device whose clock is unset, or an anonymiser, writes 19000101 or 19700101.
_MAX_PLACEHOLDER_DATE = "19700102"
_DEFAULT_MAX_BYTES = Limits().image_bytes
# The attributes that a derived object, such as a structured report, copies from the image.
_INHERITED_KEYWORDS = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex", "ReferringPhysicianName"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "AccessionNumber"),
    *("SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID"),
)


@dataclass(frozen=True)
class Header:
    """`tocsin inspect` prints the field names as JSON keys."""

    study_uid: str
    sop_uid: str
    accession: str
    patient_id: str
    issuer: str
    issuer_uid: str
    sender: str
    acquired: str
    """The acquisition time as a DICOM DT, with the UTC offset if the header has one."""
    person: Person
    inherited: dict[str, str]
    is_own_output: bool
    view: str
    """AP, PA, or empty."""
    orientation: Orientation
    device: str
    out_of_scope: str | None
    flags: tuple[str, ...]


def _get_normalized_text(dataset: Dataset, *keywords: str) -> str:
    return re.sub(r"[\W_]+", " ", " ".join(get_text(dataset, keyword) for keyword in keywords).upper()).strip()


def _read_acquisition_time(dataset: Dataset) -> str:
    """Return the first valid date in `_TIME_TAGS`, with a time if any tag has one for that date.

    The ACR-NEMA formats 1993.02.24 and 17:58 are accepted.
    """
    timestamps = [
        date.replace(".", "") + get_text(dataset, time_tag).replace(":", "") if time_tag else date
        for date_tag, time_tag in _TIME_TAGS
        if (date := get_text(dataset, date_tag))
    ]
    timestamps = [
        timestamp
        for timestamp in timestamps
        if len(parse_date(timestamp) or "") == len("YYYY-MM-DD") and timestamp[:8] > _MAX_PLACEHOLDER_DATE
    ]
    if not timestamps:
        return ""
    same_day = (
        timestamp for timestamp in timestamps if timestamp[:8] == timestamps[0][:8] and timestamp[8:9].isdigit()
    )
    timestamp = next(same_day, timestamps[0])
    offset = get_text(dataset, "TimezoneOffsetFromUTC")
    return timestamp + offset if re.fullmatch(r"[+-]\d{4}", offset) and not re.search("[+-]", timestamp) else timestamp


def _compute_age_years(dataset: Dataset, acquired: str) -> float | None:
    birth_date = (_read_person(dataset).born or "").replace("-", "")
    if len(birth_date) == 8 and acquired and birth_date <= acquired[:8]:
        return (int(acquired[:8]) - int(birth_date)) // 10_000
    age_match = _AGE.fullmatch(get_text(dataset, "PatientAge").upper())
    # 000Y is what anonymisers and emergency registrations write for "unknown".
    if age_match and (int(age_match[1]) or age_match[2] not in ("Y", "")):
        return int(age_match[1]) / _UNITS_PER_YEAR[age_match[2]]
    return None


def _read_orientation(dataset: Dataset) -> Orientation:
    """Return the transform from PatientOrientation (row direction, column direction) to the standard L, F."""
    rows, _, columns = get_text(dataset, "PatientOrientation").upper().partition("\\")
    transpose = rows[:1] in ("H", "F")
    horizontal, vertical = (columns[:1], rows[:1]) if transpose else (rows[:1], columns[:1])
    return (
        Orientation(transpose, horizontal == "R", vertical == "H")
        if horizontal in ("L", "R") and vertical in ("H", "F")
        else AS_STORED
    )


def _read_person(dataset: Dataset) -> Person:
    name = ", ".join(filter(None, get_text(dataset, "PatientName").partition("=")[0].split("^")[:2]))
    sex = get_text(dataset, "PatientSex")
    return Person(
        name or None,
        parse_date(get_text(dataset, "PatientBirthDate").replace(".", "")),
        sex if sex in ("F", "M") else None,
    )


def extract_header(dataset: Dataset) -> Header:
    acquired = _read_acquisition_time(dataset)
    file_meta = getattr(dataset, "file_meta", Dataset())
    return Header(
        get_text(dataset, "StudyInstanceUID"),
        get_text(dataset, "SOPInstanceUID") or get_text(file_meta, "MediaStorageSOPInstanceUID"),
        get_text(dataset, "AccessionNumber"),
        get_text(dataset, "PatientID"),
        get_text(dataset, "IssuerOfPatientID"),
        get_text(get_first_item(dataset, "IssuerOfPatientIDQualifiersSequence"), "UniversalEntityID"),
        get_text(file_meta, "SourceApplicationEntityTitle"),
        acquired,
        _read_person(dataset),
        {keyword: get_text(dataset, keyword) for keyword in _INHERITED_KEYWORDS},
        get_text(dataset, "Manufacturer") == OWN_MANUFACTURER,
        next(
            (
                view
                for view in _get_normalized_text(dataset, "ViewPosition", "PatientPosition").split()
                if view in ("AP", "PA")
            ),
            "",
        ),
        _read_orientation(dataset),
        _get_normalized_text(dataset, "Manufacturer", "ManufacturerModelName", "StationName")[:60],
        *check_scope(dataset, _compute_age_years(dataset, acquired)),
    )


def read_dataset(file: IO[bytes], max_bytes: int = _DEFAULT_MAX_BYTES) -> Dataset:
    """Read the header only: pydicom returns no elements for a file that is truncated inside its pixel data.

    Raises InvalidInputError if the header is unreadable, or if a deflated `file` inflates to over `max_bytes`.
    """
    try:
        dataset = parse_header(file, max_bytes)
    except InvalidInputError:
        raise
    except Exception as error:
        raise InvalidInputError(f"not a readable DICOM file ({type(error).__name__})") from None
    if not any(keyword in dataset for keyword in ("SOPClassUID", "SOPInstanceUID", "Rows")):
        raise InvalidInputError("not a readable DICOM file: its header is missing or cut short")
    return dataset
