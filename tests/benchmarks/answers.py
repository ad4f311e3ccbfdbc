"""The accuracy cost of the fast paths: half precision, and 2x downsampling of large images."""

import io
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset
from sklearn.metrics import roc_auc_score

from tests.benchmarks.rows import DATA_DIRECTORY, Row, compare_with_limit
from tocsin.adapters.dicom.pixels import read_grayscale
from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
from tocsin.adapters.inference.local import LocalInference
from tocsin.config.settings import Settings
from tocsin_models.common.config import ModelSources
from tocsin_models.imaging.dataset import TableImage, read_images
from tocsin_models.imaging.preprocessing import Geometry, PreparedImage, prepare_image

_UPSCALE_FACTOR, _BIT_DEPTH = 3, 12


def _preprocess_image(image: TableImage, geometry: Geometry, *, is_downsampled: bool) -> PreparedImage:
    """Upscale the image to a detector's size and bit depth first: the labelled ones are too small to downsample."""
    original = Image.fromarray(image.decode_pixels() * np.float32(2 ** (_BIT_DEPTH - 8)))
    upscaled = np.asarray(
        original.resize((_UPSCALE_FACTOR * original.width, _UPSCALE_FACTOR * original.height), Image.Resampling.LANCZOS)
    )
    pixels = upscaled.round().clip(0, 2**_BIT_DEPTH - 1).astype(np.uint16)
    dataset, file = Dataset(), io.BytesIO()
    dataset.set_pixel_data(pixels, "MONOCHROME2", _BIT_DEPTH)
    dataset.save_as(file)
    decoded = read_grayscale(io.BytesIO(file.getvalue()), min(pixels.shape) // 2 if is_downsampled else None)
    return prepare_image(decoded, geometry, size=(dataset.Columns, dataset.Rows))


def run_benchmark(_: object, split: str = "test") -> Iterator[Row]:
    images, rules = (
        read_images([DATA_DIRECTORY / "imaging" / f"nih_{split}.parquet"], split),
        Settings().policy.findings,
    )
    labels = [[name in (image.findings or ()) for name in rules] for image in images]

    def score_images(sources: ModelSources, *, is_downsampled: bool) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Return each finding's AUROC, and each image's threshold decisions."""
        client = create_image_client(LocalInference(sources))
        scorer = FindingScorer(client, rules)
        space = scorer.prompts.space
        model_inputs = [_preprocess_image(image, space.geometry, is_downsampled=is_downsampled) for image in images]
        scores = np.array(
            [[*scorer.compute_scores(output.embedding).values()] for output in client.embed_images(model_inputs, space)]
        )
        return roc_auc_score(labels, scores, average=None), scores >= [*map(scorer.get_threshold, rules)]

    float32_sources, default_sources = ModelSources(precision="float32"), ModelSources()
    reference_aurocs, reference_decisions = score_images(float32_sources, is_downsampled=False)
    for name, sources, is_downsampled in (
        ("half precision", default_sources, False),
        ("downsampling", float32_sources, True),
        ("both", default_sources, True),
    ):
        aurocs, decisions = score_images(sources, is_downsampled=is_downsampled)
        agreement, auroc_change = float((decisions == reference_decisions).mean()), aurocs - reference_aurocs
        yield Row(
            f"{name}: fraction of alert decisions unchanged", agreement, target=0.99, is_target_met=agreement >= 0.99
        )
        yield compare_with_limit(f"{name}: change in mean AUROC", abs(float(auroc_change.mean())), 0.005)
        yield compare_with_limit(
            f"{name}: largest change in a finding's AUROC", float(np.abs(auroc_change).max()), 0.005
        )
