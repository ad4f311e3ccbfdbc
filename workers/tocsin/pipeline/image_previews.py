"""Embeds stored chest X-rays with another model. The preview is the input, since the file may be gone."""

import io
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched

from tocsin.store.images import EmbeddingRow
from tocsin_models.imaging.client import ImageClient
from tocsin_models.imaging.embeddings import Embedding, EmbeddingSpace
from tocsin_models.imaging.preprocessing import (
    BlankImageError,
    Frame,
    Geometry,
    PreparedImage,
    decode_grayscale,
    prepare_image,
)

# Small, because a newly received image queues behind each call to the model.
_BATCH_SIZE = 8


def _prepare_preview(row: EmbeddingRow, geometry: Geometry) -> PreparedImage:
    stored_frame = Embedding.unpack(row.embedding).frame
    width, height, orientation = stored_frame.width, stored_frame.height, stored_frame.orientation
    frame = Frame(width, height, geometry.compute_source_region(width, height), orientation)
    return prepare_image(decode_grayscale(io.BytesIO(row.preview)), geometry, orientation)._replace(frame=frame)


def embed_previews(client: ImageClient, space: EmbeddingSpace, rows: Sequence[EmbeddingRow]) -> dict[str, EmbeddingRow]:
    """Return the new rows, by SHA-256. A row that is current, or whose preview is unreadable, is omitted."""
    updated_rows = {}
    for batch in batched((row for row in rows if row.model_version != space.version), _BATCH_SIZE):
        inputs = {}
        for row in batch:
            with suppress(OSError, BlankImageError):
                inputs[row] = _prepare_preview(row, space.geometry)
        for row, output in zip(inputs, client.embed_images(list(inputs.values()), space), strict=True):
            updated_rows[row.sha256] = row._replace(model_version=space.version, embedding=output.embedding.pack())
    return updated_rows
