"""Reads the header behind a study reference, which itself names no patient."""

from tocsin.adapters.dicom.decoder_pool import read_image
from tocsin.adapters.dicom.header import Header
from tocsin.adapters.dicom.image_sources import ImageSources
from tocsin.common.errors import InvalidInputError
from tocsin.config.settings import Limits
from tocsin_schemas.events import StudyReference


def find_first_header(reference: StudyReference, sources: ImageSources, limits: Limits) -> Header | None:
    """Return None unless the first image is a DICOM file in a directory store. Nothing is downloaded."""
    try:
        return read_image(sources.list_local_files(reference)[0], limits, None).header
    except (InvalidInputError, OSError):
        return None
