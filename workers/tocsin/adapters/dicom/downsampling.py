"""Downsamples large images by powers of two, with identical results for every lossless transfer syntax."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset
from pydicom.encaps import get_frame
from pydicom.pixels.utils import get_j2k_parameters, pixel_array
from pydicom.uid import JPEG2000, JPEG2000Lossless

from tocsin.adapters.dicom.padding import find_padding, read_padding_range

_JPEG_2000_SYNTAXES = (JPEG2000, JPEG2000Lossless)


def decode_reduced_jpeg_2000(dataset: Dataset, level_count: int) -> NDArray[Any] | None:
    """Decode without the `level_count` finest resolution levels. Return None for an unsupported codestream."""
    frame, step = get_frame(dataset.PixelData, 0, number_of_frames=1), 1 << level_count
    parameters = get_j2k_parameters(frame)
    if dataset.PixelRepresentation or parameters.get("is_signed") or parameters.get("precision") != dataset.BitsStored:
        return None
    with suppress(OSError), Image.open(io.BytesIO(frame), formats=["JPEG2000"]) as image:
        if image.mode == "I;16" and image.size == (dataset.Columns, dataset.Rows):
            # Pillow rounds the reduced size to the nearest integer, whereas JPEG 2000 rounds it up.
            image._size = (-(-image.width // step) * step, -(-image.height // step) * step)
            image.reduce = level_count  # type: ignore[assignment, method-assign]
            image.load()
            return np.asarray(np.asarray(image) >> (16 - dataset.BitsStored))
    return None


def _downsample_rows(rows: NDArray[Any]) -> NDArray[Any]:
    """Halve the row count with the low-pass filter of JPEG 2000's reversible 5/3 wavelet, mirroring the edges."""
    even, odd = rows[::2].astype(np.int32), rows[1::2]
    detail, update, interior_count = np.empty_like(even[: len(odd)]), np.empty_like(even), len(even) - 1
    np.add(even[:-1], even[1:], out=detail[:interior_count])
    detail[interior_count:] = 2 * even[-1]
    detail >>= 1
    np.subtract(odd, detail, out=detail)
    np.add(detail[:-1], detail[1:], out=update[1 : len(odd)])
    update[0], update[len(odd) :] = 2 * detail[0], 2 * detail[-1]
    update += 2
    update >>= 2
    even += update
    return even


def _downsample_image(stored: NDArray[Any], level_count: int, dataset: Dataset) -> NDArray[Any]:
    downsampled = stored
    for _ in range(level_count):
        downsampled = _downsample_rows(_downsample_rows(downsampled).T).T
    min_value = -(2 ** (dataset.BitsStored - 1)) * dataset.PixelRepresentation
    return downsampled.clip(min_value, min_value + 2**dataset.BitsStored - 1).astype(stored.dtype, "C")


def decode_stored_values(dataset: Dataset, min_side: int | None) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """Decode the pixel data, halving a grayscale image while its shorter side remains at least `min_side`.

    Also returns a mask of the padding, if there is any. An 8-bit image is not downsampled, because the rounding would
    change its scores.
    """
    is_grayscale = str(dataset.get("PhotometricInterpretation")).startswith("MONOCHROME")
    level_count = 0
    if min_side and is_grayscale and 8 < dataset.BitsStored <= 16:
        level_count = max(0, int(min(dataset.Rows, dataset.Columns) // min_side).bit_length() - 1)
    padding_range = read_padding_range(dataset) if is_grayscale else None
    # Downsampling blends padding into its neighbours, so padding is found at full resolution.
    can_reduce = level_count and not padding_range and dataset.file_meta.TransferSyntaxUID in _JPEG_2000_SYNTAXES
    if can_reduce and (reduced := decode_reduced_jpeg_2000(dataset, level_count)) is not None:
        return reduced, None
    stored = pixel_array(dataset)
    if stored.ndim != 2:
        return stored, None
    if (padding := find_padding(stored, padding_range) if padding_range else None) is not None:
        stored = np.where(padding, stored.dtype.type(stored.mean(where=~padding)), stored)
        padding = padding[:: 1 << level_count, :: 1 << level_count]
    return _downsample_image(stored, level_count, dataset) if level_count else stored, padding
