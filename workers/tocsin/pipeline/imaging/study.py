"""The state of one study reference while the imaging stage processes it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tocsin.adapters.dicom.decoder_pool import DecodedImage
from tocsin.adapters.dicom.header import Header
from tocsin.adapters.inference.imaging import Findings
from tocsin.store.work_queue import WorkItem
from tocsin_models.imaging.embeddings import Embedding
from tocsin_schemas.events import StudyReference


class ImageResult(NamedTuple):
    findings: Findings
    flags: tuple[str, ...]
    model_version: str
    embedding: Embedding


@dataclass
class Study:
    item: WorkItem
    reference: StudyReference
    images: list[DecodedImage] = field(default_factory=list)
    results: dict[str, ImageResult] = field(default_factory=dict)
    """Keyed by the SHA-256 of the image file."""
    retry_reason: str | None = None
    quarantine_reason: str | None = None

    def get_source(self, header: Header) -> str:
        """Return the name of the sender whose settings apply to `header`."""
        return self.reference.source or header.sender
