"""Finds the pixels that pad an image to its stored size (PS3.3 C.7.5.1.1.2)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from tocsin.adapters.dicom.elements import get_value

_MIN_GAP_FRACTION = 0.02


def read_padding_range(dataset: Dataset) -> tuple[int, int] | None:
    """Return the lowest and highest padding value as stored pixel values, or None if there is none."""
    limits = []
    for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"):
        if isinstance(value := get_value(dataset, keyword), bytes) and len(value) == 2:
            value = int.from_bytes(value, "little")
        if not isinstance(value, int):
            break
        # Devices confuse US with SS, so -2000 may be written as 63536.
        value_count = 2**dataset.BitsStored
        min_value = -value_count // 2 if dataset.get("PixelRepresentation") else 0
        limits.append((value - min_value) % value_count + min_value)
    return (min(limits), max(limits)) if limits else None


def _keep_end_runs(flags: Any) -> NDArray[np.bool_]:
    return np.asarray(np.logical_and.accumulate(flags) | np.logical_and.accumulate(flags[::-1])[::-1])


def find_padding(stored: NDArray[Any], padding_range: tuple[int, int]) -> NDArray[np.bool_] | None:
    """Return a mask of the padding, or None if there is no padding or nothing else."""
    low, high = padding_range
    mask: NDArray[np.bool_] = (stored >= low) & (stored <= high)
    if not mask.any() or mask.all():
        return None
    image_values = stored[~mask]
    min_value, max_value = int(image_values.min()), int(image_values.max())
    if max(low - max_value, min_value - high) <= max(1, _MIN_GAP_FRACTION * (max_value - min_value)):
        # Saturated anatomy can have this value too, so only whole rows and columns at the edges are padding.
        mask = _keep_end_runs(mask.all(axis=0)) | _keep_end_runs(mask.all(axis=1))[:, None]
    return mask if mask.any() else None
