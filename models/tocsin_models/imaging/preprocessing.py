"""Converts a grayscale image of any size and bit depth to a network's input, for training and serving."""

import io
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tocsin_schemas.tensors import THUMBNAIL_PX

_PREVIEW_PX = 640
Region = tuple[float, float, float, float]


class BlankImageError(ValueError):
    """Every pixel has the same value."""


class Geometry(Struct, frozen=True):
    """How a model's published preprocessing resizes an image to its input size."""

    side: int
    fit: Literal["squash", "crop", "pad"] = "squash"
    resize: int | None = None
    """For `crop`: the length of the shorter edge before cropping."""
    resample: int = Image.Resampling.BILINEAR
    stretch_first: bool = True
    """Normalize the pixel values to 8 bits before resizing, instead of after."""

    def compute_resized_size(self, width: float, height: float) -> tuple[int, int]:
        if self.fit == "squash":
            return self.side, self.side
        length, select_edge = (self.resize or self.side, min) if self.fit == "crop" else (self.side, max)
        return max(1, int(length * width // select_edge(width, height))), max(
            1, int(length * height // select_edge(width, height))
        )

    def compute_crop_window(self, width: float, height: float) -> tuple[int, int, int, int]:
        """Return the input's bounds in the resized image. With padding, they extend outside it."""
        left, top = (
            round((length - self.side) / 2) if self.fit == "crop" else -((self.side - length) // 2)
            for length in self.compute_resized_size(width, height)
        )
        return left, top, left + self.side, top + self.side

    def compute_source_region(self, width: int, height: int) -> Region:
        """Return the input's bounds in source pixel coordinates."""
        if self.fit == "crop":
            side = self.side * min(width, height) // (self.resize or self.side)
            return (width - side) // 2, (height - side) // 2, (width + side) // 2, (height + side) // 2
        left, top, right, bottom = self.compute_crop_window(width, height)
        resized = self.compute_resized_size(width, height)
        x_scale, y_scale = width / resized[0], height / resized[1]
        return left * x_scale, top * y_scale, right * x_scale, bottom * y_scale


class Orientation(Struct, frozen=True, array_like=True):
    """The transform from stored pixels to the standard display: head up, and the patient's left on the right."""

    transpose: bool = False
    mirror: bool = False
    flip_vertical: bool = False

    def apply(self, stored: NDArray[Any]) -> NDArray[Any]:
        return (stored.T if self.transpose else stored)[:: -1 if self.flip_vertical else 1, :: -1 if self.mirror else 1]

    def undo(self, displayed: NDArray[Any]) -> NDArray[Any]:
        flipped = displayed[:: -1 if self.flip_vertical else 1, :: -1 if self.mirror else 1]
        return flipped.T if self.transpose else flipped

    def transform_region(self, region: Region, displayed: NDArray[Any]) -> Region:
        """Map `region` from stored coordinates to those of `displayed`."""
        left, top, right, bottom = (region[1], region[0], region[3], region[2]) if self.transpose else region
        height, width = displayed.shape
        left, right = (width - right, width - left) if self.mirror else (left, right)
        top, bottom = (height - bottom, height - top) if self.flip_vertical else (top, bottom)
        return left, top, right, bottom


AS_STORED = Orientation()


class Frame(Struct, frozen=True, array_like=True):
    """The position of a model's input in the source file's pixel coordinates."""

    width: int
    height: int
    region: Region
    orientation: Orientation = AS_STORED


class PreparedImage(NamedTuple):
    pixels: NDArray[np.uint8]
    thumbnail: NDArray[np.uint8]
    """For the input check, which is the same for every model."""
    frame: Frame


def _normalize_to_uint8(values: NDArray[Any], *, rounding: float = 0.5) -> NDArray[np.uint8]:
    minimum, maximum = float(values.min()), float(values.max())
    if not maximum > minimum:
        raise BlankImageError
    if values.dtype == np.uint8 and (minimum, maximum) == (0, 255):
        return values
    return np.asarray((values - np.float32(minimum)) / np.float32(maximum - minimum) * 255 + rounding, dtype=np.uint8)


def _to_pil_image(pixels: NDArray[Any]) -> Image.Image:
    return Image.fromarray(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32, copy=False))


def build_model_input(
    pixels: NDArray[Any], geometry: Geometry, source_region: Region | None = None
) -> NDArray[np.uint8]:
    """Resize `pixels`, in which bone must be bright. `source_region` bounds the image if it does not fill them."""
    image = _to_pil_image(_normalize_to_uint8(pixels, rounding=0) if geometry.stretch_first else pixels)
    size = (source_region[2] - source_region[0], source_region[3] - source_region[1]) if source_region else image.size
    resized = np.asarray(
        image.resize(geometry.compute_resized_size(*size), geometry.resample, source_region).crop(
            geometry.compute_crop_window(*size)
        )
    )
    return resized if geometry.stretch_first else _normalize_to_uint8(resized)


def build_thumbnail(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    return _normalize_to_uint8(
        np.asarray(_to_pil_image(pixels).resize((THUMBNAIL_PX, THUMBNAIL_PX), Image.Resampling.BOX))
    )


def prepare_image(
    stored: NDArray[Any], geometry: Geometry, orientation: Orientation = AS_STORED, size: tuple[int, int] | None = None
) -> PreparedImage:
    """`size` is the file's width and height, if `stored` was downsampled."""
    width, height = size or stored.shape[::-1]
    displayed, source_region, downsampling_factor = orientation.apply(stored), None, round(width / stored.shape[1])
    thumbnail = build_thumbnail(displayed)
    if downsampling_factor > 1:
        # A downsampled pixel is aligned with the first source pixel of its block, not the centre. The offset would
        # change the scores.
        start, displayed = (1 - 1 / downsampling_factor) / 2, orientation.apply(np.pad(stored, (0, 1), "edge"))
        source_region = orientation.transform_region(
            (start, start, start + width / downsampling_factor, start + height / downsampling_factor), displayed
        )
    frame = Frame(width, height, geometry.compute_source_region(width, height), orientation)
    return PreparedImage(build_model_input(displayed, geometry, source_region), thumbnail, frame)


def encode_preview(pixels: NDArray[Any]) -> bytes:
    """Return a small JPEG in the stored orientation, for heat map overlays, training and re-embedding."""
    image = _to_pil_image(pixels)
    image.thumbnail((_PREVIEW_PX, _PREVIEW_PX), Image.Resampling.BILINEAR, reducing_gap=1.5)
    buffer = io.BytesIO()
    Image.fromarray(_normalize_to_uint8(np.asarray(image))).save(buffer, "JPEG", quality=88)
    return buffer.getvalue()


def build_display_image(pixels: NDArray[Any]) -> Image.Image:
    return Image.fromarray(_normalize_to_uint8(pixels))


def convert_to_grayscale(image: Image.Image) -> NDArray[Any]:
    """Apply the EXIF orientation and convert to grayscale. 16-bit images stay so, since Pillow would clip them."""
    oriented = ImageOps.exif_transpose(image)
    return np.asarray(oriented if oriented.mode.startswith(("I", "F")) else oriented.convert("L"))


def decode_grayscale(file: IO[bytes]) -> NDArray[Any]:
    with Image.open(file, formats=("PNG", "JPEG")) as image:
        return convert_to_grayscale(image)
