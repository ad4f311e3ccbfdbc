"""A finding's heat map over the image's preview, as a DICOM Secondary Capture in the image's study."""

import hashlib
import io

import numpy as np
from highdicom.sc import SCImage
from PIL import Image, ImageDraw, ImageFont
from pydicom import Dataset
from pydicom.sr.codedict import codes

from tocsin.adapters.destinations.source_image import (
    build_source_image,
    can_reference_image,
    copy_identifiers,
    derive_uid,
)
from tocsin.adapters.dicom.header import OWN_MANUFACTURER
from tocsin.domain.patients.facts import HeatMap
from tocsin.domain.records import DeliveryMetadata
from tocsin_models.imaging.heatmap import SimilarityMap, render_overlay
from tocsin_models.imaging.preprocessing import Frame
from tocsin_schemas.events import StudyEvent

_SERIES_NUMBER = 9901
_MIN_WIDTH_PX = 512
_FONT_SIZE_PX, _LINE_HEIGHT_PX, _MARGIN_PX, _PEAK_RADIUS_PX = 16, 22, 8, 16


def _render_pixels(preview: bytes, heat_map: HeatMap, caption_lines: list[str]) -> np.ndarray:
    """The caption is below the image, so that it hides no anatomy."""
    background = Image.open(io.BytesIO(preview))
    frame = Frame(heat_map.width, heat_map.height, heat_map.region)
    overlay = render_overlay(background, SimilarityMap(np.array(heat_map.grid, np.float32), frame))
    peak = (heat_map.peak[0] * overlay.width / frame.width, heat_map.peak[1] * overlay.height / frame.height)
    ImageDraw.Draw(overlay).circle(peak, _PEAK_RADIUS_PX, outline="white", width=2)
    caption_height = len(caption_lines) * _LINE_HEIGHT_PX + 2 * _MARGIN_PX
    canvas = Image.new("RGB", (max(overlay.width, _MIN_WIDTH_PX), overlay.height + caption_height))
    canvas.paste(overlay, ((canvas.width - overlay.width) // 2, 0))
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(_FONT_SIZE_PX)
    for index, line in enumerate(caption_lines):
        draw.text((_MARGIN_PX, overlay.height + _MARGIN_PX + index * _LINE_HEIGHT_PX), line, "white", font)
    return np.asarray(canvas)


def _build_source_reference(source_image: Dataset) -> Dataset:
    purpose, code = Dataset(), codes.DCM.SourceImageForImageProcessingOperation
    purpose.CodeValue, purpose.CodingSchemeDesignator, purpose.CodeMeaning = (
        code.value,
        code.scheme_designator,
        code.meaning,
    )
    reference = Dataset()
    reference.ReferencedSOPClassUID = source_image.SOPClassUID
    reference.ReferencedSOPInstanceUID = source_image.SOPInstanceUID
    reference.PurposeOfReferenceCodeSequence = [purpose]
    return reference


def _build_capture(event: StudyEvent, metadata: DeliveryMetadata, finding: str) -> Dataset:
    source_image = build_source_image(event, metadata.dicom)
    label = finding.replace("_", " ").capitalize()
    caption_lines = [
        f"{label}: score {event.findings[finding]:.2g}. The ring is its likeliest location.",
        f"{OWN_MANUFACTURER} {event.model_version}. Preliminary, and not for diagnosis.",
    ]
    pixels = _render_pixels(metadata.preview, metadata.heat_maps[finding], caption_lines)
    # A rescoring that changes neither the image nor this finding's result gives the same instance.
    content_digest = hashlib.sha256(metadata.preview + repr((caption_lines, metadata.heat_maps[finding])).encode())
    capture = SCImage(
        pixels,
        "RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "F"),
        study_instance_uid=source_image.StudyInstanceUID,
        series_instance_uid=derive_uid("heat maps", event.patient, event.study_uid),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=derive_uid(event.patient, event.study_uid, event.sop_uid, content_digest.hexdigest()),
        instance_number=list(event.findings).index(finding) + 1,
        manufacturer=OWN_MANUFACTURER,
        series_description="Tocsin heat maps (preliminary)",
        specific_character_set="ISO_IR 192",
    )
    for keyword in ("PatientSex", "PatientBirthDate", "StudyDate", "StudyTime"):
        capture[keyword] = source_image[keyword]
    copy_identifiers(capture, metadata.dicom)
    # highdicom requires an orientation, but the pixels keep that of the source image, which may state none.
    capture.PatientOrientation = []
    capture.ImageType, capture.BodyPartExamined = ["DERIVED", "SECONDARY"], "CHEST"
    capture.LossyImageCompression = "01"
    capture.DerivationDescription = " ".join(caption_lines)
    if can_reference_image(metadata.dicom):
        capture.SourceImageSequence = [_build_source_reference(source_image)]
    return capture


def build_secondary_captures(event: StudyEvent, metadata: DeliveryMetadata) -> list[Dataset]:
    """Return one for each positive finding. If the archive sends one back, its Manufacturer marks it as our own."""
    return [_build_capture(event, metadata, finding) for finding in event.positive if finding in metadata.heat_maps]
