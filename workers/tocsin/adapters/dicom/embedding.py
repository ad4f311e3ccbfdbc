"""Embeds decoded images. Where a header states both polarities, the input check decides between them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tocsin.adapters.dicom.decoder_pool import DecodedImage
from tocsin_models.imaging.client import ImageClient
from tocsin_models.imaging.embeddings import Embedding, EmbeddingSpace
from tocsin_models.imaging.input_check_result import InputCheckResult


class CheckedImage(NamedTuple):
    image: DecodedImage
    """Its `error` is the input check's reason, if that refused it."""
    embedding: Embedding | None = None
    """None if the image must not be scored."""
    flags: tuple[str, ...] = ()
    is_inverse: bool = False
    """True if `image` has the opposite polarity to its PhotometricInterpretation."""


def embed_decoded_images(
    images: Sequence[DecodedImage], client: ImageClient, space: EmbeddingSpace
) -> list[CheckedImage]:
    """Return one result for each of `images`. Makes a second request only for images whose inverse is needed."""
    outputs = iter(client.embed_images([image.prepared for image in images if image.prepared], space))
    results, inverses = [], {}
    for index, image in enumerate(images):
        if not image.prepared:
            results.append(CheckedImage(image))
            continue
        embedding, input_check = next(outputs)
        reason = input_check.rejection_reason
        results.append(CheckedImage(replace(image, error=reason), None if reason else embedding, input_check.flags))
        if input_check is InputCheckResult.INVERTED and image.inverse:
            inverses[index] = image.inverse
    if inverses:
        for index, result in zip(inverses, embed_decoded_images(list(inverses.values()), client, space), strict=True):
            results[index] = result._replace(is_inverse=True)
    return results
