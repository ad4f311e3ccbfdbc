"""Decodes image files in subprocesses, because decoding holds the GIL and a corrupt file can crash a decoder."""

import faulthandler
import gc
import hashlib
import io
import os
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset

from tocsin.adapters.dicom.header import Header, extract_header, read_dataset
from tocsin.adapters.dicom.pixels import has_conflicting_polarity, read_grayscale
from tocsin.common.errors import InvalidInputError
from tocsin.common.subprocesses import create_process_pool, initialize_subprocess
from tocsin.config.settings import Limits
from tocsin_models.common.malloc_tuning import raise_mmap_threshold
from tocsin_models.imaging.preprocessing import (
    BlankImageError,
    Geometry,
    PreparedImage,
    convert_to_grayscale,
    encode_preview,
    prepare_image,
)

_RASTER_MAGIC = (b"\x89PNG", b"\xff\xd8\xff")
_DECODE_TIMEOUT_S = 60
_MIN_SIDE_PX = 560
"""Large enough for the preview. A 1,024-pixel image, the size of the training images, is not downsampled."""


@dataclass(frozen=True)
class DecodedImage:
    sha256: str = ""
    header: Header | None = None
    """None for a PNG or JPEG, and for a file that is not DICOM at all."""
    prepared: PreparedImage | None = None
    preview: bytes = b""
    error: str | None = None
    inverse: "DecodedImage | None" = None
    """The image in the opposite polarity, if the header states both."""

    @property
    def flags(self) -> tuple[str, ...]:
        return self.header.flags if self.header else ("age_unknown", "view_unknown", "body_part_unknown")


def _check_pixel_count(pixel_count: int, limits: Limits) -> None:
    if pixel_count > limits.image_pixels:
        raise InvalidInputError(f"the image has more than {limits.image_pixels} pixels (limits.image_pixels)")


def _is_png_or_jpeg(content: bytes) -> bool:
    return content.startswith(_RASTER_MAGIC) and content[128:132] != b"DICM"


def decode_full_resolution(content: bytes, limits: Limits, *, invert: bool = False) -> NDArray[Any]:
    if not _is_png_or_jpeg(content):
        dataset = read_dataset(io.BytesIO(content), limits.image_bytes)
        _check_pixel_count(dataset.Rows * dataset.Columns, limits)
        return read_grayscale(io.BytesIO(content), invert=invert)
    with Image.open(io.BytesIO(content), formats=("PNG", "JPEG")) as raster:
        _check_pixel_count(raster.width * raster.height, limits)
        return convert_to_grayscale(raster)


def _prepare_dicom(
    image: DecodedImage, content: bytes, dataset: Dataset, geometry: Geometry, *, invert: bool
) -> DecodedImage:
    assert image.header
    grayscale = read_grayscale(io.BytesIO(content), max(_MIN_SIDE_PX, geometry.resize or geometry.side), invert=invert)
    prepared = prepare_image(grayscale, geometry, image.header.orientation, (dataset.Columns, dataset.Rows))
    return replace(image, prepared=prepared, preview=encode_preview(grayscale))


def read_image(path: Path, limits: Limits, geometry: Geometry | None) -> DecodedImage:
    """Read and preprocess the image at `path`. If `geometry` is None, read only its header.

    Raises OSError only if the file cannot be read. Invalid content is reported in `DecodedImage.error`.
    """
    if path.stat().st_size > limits.image_bytes:
        return DecodedImage(error=f"the file is over {limits.image_bytes} bytes long (limits.image_bytes)")
    content = path.read_bytes()
    image = DecodedImage(hashlib.sha256(content).hexdigest())
    try:
        if not _is_png_or_jpeg(content):
            dataset = read_dataset(io.BytesIO(content), limits.image_bytes)
            header = extract_header(dataset)
            image = replace(image, header=header, error=header.out_of_scope)
            if geometry and not image.error:
                _check_pixel_count(dataset.Rows * dataset.Columns, limits)
        if image.error or not geometry:
            return image
        if image.header:
            prepare = partial(_prepare_dicom, image, content, dataset, geometry)
            inverse = prepare(invert=True) if has_conflicting_polarity(dataset) else None
            return replace(prepare(invert=False), inverse=inverse)
        prepared = prepare_image(grayscale := decode_full_resolution(content, limits), geometry)
        return replace(image, prepared=prepared, preview=encode_preview(grayscale))
    except InvalidInputError as error:
        return replace(image, error=str(error))
    except BlankImageError:
        return replace(image, error="the image is blank")
    except Exception as error:
        return replace(image, error=f"the pixel data is missing, cut short or undecodable ({type(error).__name__})")


def _initialize_decoder() -> None:
    if os.name == "posix":
        os.nice(10)
    raise_mmap_threshold()
    # Images mostly arrive one at a time, and OpenJPEG can decode one on several threads.
    os.environ.setdefault("OPJ_NUM_THREADS", str(min(4, os.cpu_count() or 1)))
    initialize_subprocess()
    # Otherwise the process spends a fifth of a second collecting its modules at exit, and its parent waits.
    gc.freeze()


def _decode_with_timeout(path: Path, limits: Limits, geometry: Geometry) -> DecodedImage:
    faulthandler.dump_traceback_later(_DECODE_TIMEOUT_S, exit=True)
    try:
        return read_image(path, limits, geometry)
    finally:
        faulthandler.cancel_dump_traceback_later()


class DecoderPool:
    def __init__(self, limits: Limits, processes: int) -> None:
        self._limits = limits
        self._process_count = processes
        self._pool: ProcessPoolExecutor | None = None

    def start(self) -> ProcessPoolExecutor:
        """Start the pool if necessary. An early call overlaps its one-second startup with model loading."""
        if self._pool is None:
            self._pool = create_process_pool(self._process_count, _initialize_decoder)
            self._pool.submit(_is_png_or_jpeg, b"")
        return self._pool

    def _submit_decode(self, path: Path, geometry: Geometry) -> Future[DecodedImage]:
        try:
            return self.start().submit(_decode_with_timeout, path, self._limits, geometry)
        except BrokenProcessPool:
            self.close()
            return self._submit_decode(path, geometry)

    def read_images(self, paths: Sequence[Path], geometry: Geometry) -> list[DecodedImage | OSError]:
        futures = [self._submit_decode(path, geometry) for path in paths]
        return [
            self._get_result(path, geometry, future, is_retry=False)
            for path, future in zip(paths, futures, strict=True)
        ]

    def _get_result(
        self, path: Path, geometry: Geometry, future: Future[DecodedImage], *, is_retry: bool
    ) -> DecodedImage | OSError:
        try:
            try:
                return future.result()
            except BrokenProcessPool:
                # A crash fails every pending future, so each image is retried alone to identify the cause.
                if not is_retry:
                    return self._get_result(path, geometry, self._submit_decode(path, geometry), is_retry=True)
                return replace(read_image(path, self._limits, None), error="the image crashed or hung its decoder")
        except OSError as error:
            return error

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None
