"""Decides from a header whether an image is an adult's frontal chest X-ray. The reasons are stored and published."""

from collections.abc import Iterator

from pydicom import Dataset
from pydicom.uid import (
    ComputedRadiographyImageStorage,
    DigitalXRayImageStorageForPresentation,
    DigitalXRayImageStorageForProcessing,
    SecondaryCaptureImageStorage,
)

from tocsin.adapters.dicom.anatomy import NOT_A_CHEST, BodyPart, find_body_parts, is_frontal_view
from tocsin.adapters.dicom.elements import get_first_item, get_text, get_value
from tocsin_schemas.vocabulary import MIN_ADULT_AGE_YEARS

NOT_AN_IMAGE, NOT_A_RADIOGRAPH = "not an image", "not a radiograph (Modality)"
OTHER_PART_OF_CHEST_STUDY = "another body part in a study that includes the chest"
WORKLIST_EXCLUSION_REASONS = (NOT_AN_IMAGE, NOT_A_RADIOGRAPH)
RADIOGRAPH_CLASSES = (
    ComputedRadiographyImageStorage,
    DigitalXRayImageStorageForPresentation,
    DigitalXRayImageStorageForProcessing,
)
_RADIOGRAPH_MODALITIES = frozenset(("CR", "DX", "RG", "DR", "XR"))
_OTHER_MODALITIES = frozenset(("CT", "MR", "US", "NM", "PT", "MG", "IO", "PX", "BMD"))
_IMAGE_DESCRIPTION_KEYWORDS = ("SeriesDescription", "AcquisitionDeviceProcessingDescription", "ProtocolName")
_STUDY_DESCRIPTION_KEYWORDS = ("StudyDescription", "RequestedProcedureDescription", "PerformedProcedureStepDescription")


def get_sop_class(dataset: Dataset) -> str:
    file_meta = getattr(dataset, "file_meta", Dataset())
    return get_text(dataset, "SOPClassUID") or get_text(file_meta, "MediaStorageSOPClassUID")


def is_radiograph(dataset: Dataset) -> bool:
    """A Modality that decides nothing, such as OT, is decided by the SOP class."""
    modalities, sop_class = set(get_text(dataset, "Modality").upper().split("\\")) - {""}, get_sop_class(dataset)
    if modalities & (_RADIOGRAPH_MODALITIES | _OTHER_MODALITIES):
        return not modalities & _OTHER_MODALITIES
    if sop_class in (SecondaryCaptureImageStorage, ""):
        # A digitized film has a view, and a scanned form or a screenshot has none.
        return not modalities or bool(get_text(dataset, "ViewPosition"))
    return sop_class in RADIOGRAPH_CLASSES


def _get_code_meaning(dataset: Dataset, keyword: str) -> str:
    return get_text(get_first_item(dataset, keyword), "CodeMeaning")


def _find_image_body_parts(dataset: Dataset) -> set[BodyPart]:
    descriptions = (get_text(dataset, keyword) for keyword in _IMAGE_DESCRIPTION_KEYWORDS)
    return set().union(*map(find_body_parts, descriptions))


def _find_study_body_parts(dataset: Dataset) -> set[BodyPart]:
    request = get_first_item(dataset, "RequestAttributesSequence")
    descriptions = (
        *(get_text(dataset, keyword) for keyword in _STUDY_DESCRIPTION_KEYWORDS),
        _get_code_meaning(dataset, "ProcedureCodeSequence"),
        get_text(request, "RequestedProcedureDescription"),
        get_text(request, "ScheduledProcedureStepDescription"),
    )
    return set().union(*map(find_body_parts, descriptions))


def _check_body_part(dataset: Dataset) -> tuple[str | None, bool]:
    """Return the reason not to score the image, if any, and whether the header clearly says that it is a chest."""
    stated_parts = find_body_parts(get_text(dataset, "BodyPartExamined"), is_body_part_field=True) or find_body_parts(
        _get_code_meaning(dataset, "AnatomicRegionSequence")
    )
    if BodyPart.CHEST in stated_parts:
        return None, True
    image_parts, study_parts = _find_image_body_parts(dataset), _find_study_body_parts(dataset)
    specific_parts = stated_parts or image_parts or study_parts
    if specific_parts != {BodyPart.OTHER}:
        return None, BodyPart.CHEST in specific_parts
    described_parts = image_parts | study_parts
    if BodyPart.CHEST in described_parts and BodyPart.OTHER not in described_parts:
        # BodyPartExamined comes from the protocol last chosen on the console, so it is the likelier to be wrong.
        return None, False
    return NOT_A_CHEST if described_parts <= {BodyPart.OTHER} else OTHER_PART_OF_CHEST_STUDY, False


def _iterate_view_statements(dataset: Dataset) -> Iterator[bool | None]:
    """Yield whether each attribute says that the view is frontal, from the most reliable to the least."""
    for view in (get_text(dataset, "ViewPosition"), _get_code_meaning(dataset, "ViewCodeSequence")):
        yield is_frontal_view(view, is_view_field=True)
    for keyword in ("PatientPosition", "SeriesDescription", "AcquisitionDeviceProcessingDescription"):
        yield is_frontal_view(get_text(dataset, keyword))
    directions = {direction[:1] for direction in get_text(dataset, "PatientOrientation").upper().split("\\")}
    yield True if directions & {"L", "R"} else False if directions & {"A", "P"} else None
    for keyword in ("ProtocolName", "StudyDescription"):
        # These may describe the examination, so "chest PA" does not show that this image is frontal.
        yield False if is_frontal_view(get_text(dataset, keyword)) is False else None


def _is_for_processing(dataset: Dataset) -> bool:
    intent = get_text(dataset, "PresentationIntentType").upper()
    return "PROCESSING" in intent or get_sop_class(dataset) == DigitalXRayImageStorageForProcessing


def check_scope(dataset: Dataset, age_years: float | None) -> tuple[str | None, tuple[str, ...]]:
    """Return the reason not to score the image, or else None and a flag for each thing that the header leaves open."""
    body_part_reason, is_chest = _check_body_part(dataset)
    is_frontal = next((statement for statement in _iterate_view_statements(dataset) if statement is not None), None)
    exclusions = (
        (not get_value(dataset, "Rows"), NOT_AN_IMAGE),
        (not is_radiograph(dataset), NOT_A_RADIOGRAPH),
        (body_part_reason, body_part_reason),
        (get_text(dataset, "NumberOfFrames") not in ("", "0", "1"), "a multi-frame image"),
        (is_frontal is False, "not a frontal view"),
        (age_years is not None and age_years < MIN_ADULT_AGE_YEARS, "not an adult"),
        (_is_for_processing(dataset), "a raw image (FOR PROCESSING)"),
    )
    if reason := next((reason for is_excluded, reason in exclusions if is_excluded), None):
        return reason, ()
    flags = {"age_unknown": age_years is None, "view_unknown": is_frontal is None, "body_part_unknown": not is_chest}
    return None, tuple(flag for flag, is_set in flags.items() if is_set)
