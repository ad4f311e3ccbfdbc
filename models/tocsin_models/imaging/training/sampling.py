"""Selects the images to train on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tocsin_models.common.errors import ModelInputError
from tocsin_models.imaging.dataset import TableImage, read_images
from tocsin_models.imaging.training.targets import compute_sampling_weights


def _subsample_images(images: list[TableImage], max_count: int | None, seed: int) -> list[TableImage]:
    if max_count is None or len(images) <= max_count:
        return images
    indices = np.random.default_rng(seed).choice(len(images), max_count, False, compute_sampling_weights(images))
    return [images[index] for index in sorted(indices)]


def read_training_images(
    tables: Sequence[Path], split: str, max_count: int | None = None, seed: int = 0
) -> list[TableImage]:
    """Return the frontal images whose labels are consistent. `max_count` applies to each kind of supervision."""
    images = [image for image in read_images(tables, split) if not (image.has_conflicting_labels or image.is_lateral)]
    if not images:
        raise ModelInputError(f"every image of the split {split} is lateral, or has labels that its boxes contradict")
    groups = (
        [image for image in images if (image.findings is None) is is_unlabelled] for is_unlabelled in (False, True)
    )
    return [image for group in groups for image in _subsample_images(group, max_count, seed)]
