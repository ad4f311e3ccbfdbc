"""The patient and study attributes that a derived DICOM object inherits from its source image."""

import re
from collections.abc import Mapping

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.uid import UID, SecondaryCaptureImageStorage

from tocsin.adapters.dicom.scope import RADIOGRAPH_CLASSES
from tocsin.adapters.hl7.times import parse_date
from tocsin.domain.records import compute_stable_id
from tocsin_schemas.events import StudyEvent

_VERBATIM_KEYWORDS = (
    *("PatientName", "PatientID", "IssuerOfPatientID"),
    *("AccessionNumber", "StudyID", "ReferringPhysicianName"),
)
_UID_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
_SEX_CODES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O", "OTHER": "O"}
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?(?!\d)", re.ASCII)


def derive_uid(*parts: object) -> UID:
    """Deterministic, so that the archive stores one copy after a resend."""
    return UID(f"2.25.{int(compute_stable_id(*parts), 16)}")


def _set_unvalidated(dataset: Dataset, keyword: str, value: str) -> None:
    dataset.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))


def _parse_dicom_date(text: str) -> str:
    date = (parse_date(re.sub("[./-]", "", text)) or "").replace("-", "")
    return date if len(date) == len("YYYYMMDD") and date >= "1000" else ""


def _parse_dicom_time(text: str) -> str:
    time_match = _TIME.match(text.replace(":", ""))
    return time_match[0] if time_match else ""


def can_reference_image(attributes: Mapping[str, str]) -> bool:
    """DCMTK refuses a whole report that references an invalid UID or an unknown SOP class."""
    return attributes.get("SOPClassUID") in (*RADIOGRAPH_CLASSES, SecondaryCaptureImageStorage) and all(
        UID(attributes.get(keyword, ""), config.IGNORE).is_valid for keyword in _UID_KEYWORDS
    )


def build_source_image(event: StudyEvent, attributes: Mapping[str, str]) -> Dataset:
    """Return the image's attributes in a form that highdicom accepts. An invalid date, time or sex is left empty."""
    image, can_reference = Dataset(), can_reference_image(attributes)
    image.SpecificCharacterSet = "ISO_IR 192"
    for keyword in _VERBATIM_KEYWORDS:
        setattr(image, keyword, "")
    image.PatientSex = _SEX_CODES.get(attributes.get("PatientSex", "").upper(), "")
    image.PatientBirthDate = _parse_dicom_date(attributes.get("PatientBirthDate", ""))
    image.StudyDate = _parse_dicom_date(attributes.get("StudyDate", ""))
    image.StudyTime = _parse_dicom_time(attributes.get("StudyTime", ""))
    image.SOPClassUID = attributes["SOPClassUID"] if can_reference else SecondaryCaptureImageStorage
    for keyword in _UID_KEYWORDS:
        setattr(image, keyword, attributes[keyword] if can_reference else derive_uid(keyword, event.id))
    return image


def copy_identifiers(derived: Dataset, attributes: Mapping[str, str]) -> None:
    """Copy the image's identifiers even if they are invalid: the archive files `derived` by comparing them."""
    for keyword in _VERBATIM_KEYWORDS:
        _set_unvalidated(derived, keyword, attributes.get(keyword, ""))
    if study_uid := attributes.get("StudyInstanceUID"):
        _set_unvalidated(derived, "StudyInstanceUID", study_uid.encode("ascii", "replace").decode())
