"""Joins a download's images with their rows, and writes the table in batches."""

import hashlib
import io
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched, compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from tocsin.common.errors import SetupError
from tocsin.tools.datasets.download import iterate_contents
from tocsin.tools.export.parquet import SPLITS, TableWriter
from tocsin_models.imaging.input_check_result import InputCheckResult
from tocsin_models.imaging.preprocessing import BlankImageError, build_display_image, build_thumbnail, decode_grayscale

Row = dict[str, Any]
"""A table's row without `image`, `width` and `height`. Its `boxes` are in fractions of the image's size."""
InputCheck = Callable[[NDArray[np.uint8]], Sequence[InputCheckResult]]
"""Classifies a batch of thumbnails."""
COUNT_NAMES = ("train", "val", "test", "not_frontal", "unreadable", "missing")
_BATCH_SIZE = 64
_COMMON_COLUMNS = {
    **dict.fromkeys(("id", "patient_id", "split", "view"), pa.string()),
    "image": pa.binary(),
    **dict.fromkeys(("width", "height"), pa.int32()),
}


class Dataset(NamedTuple):
    rows_by_file_name: Mapping[str, Row]
    columns: Mapping[str, pa.DataType]
    """Those beside the columns that every table has."""


class _ResizedImage(NamedTuple):
    jpeg: bytes
    width: int
    height: int
    thumbnail: NDArray[np.uint8]


def assign_split(patient_id: str, splits: Sequence[str] = SPLITS) -> str:
    """Depends on `patient_id` alone, so that a partial download has the same splits as a complete one."""
    return splits[int(hashlib.sha256(patient_id.encode()).hexdigest(), 16) % len(splits)]


def _resize_image(content: bytes, side_px: int) -> _ResizedImage | None:
    """Resize the short side to `side_px`, so that the resolution does not identify the source."""
    try:
        pixels = decode_grayscale(io.BytesIO(content))
        image = Image.fromarray(pixels) if pixels.dtype == np.uint8 else build_display_image(pixels)
        width, height = (round(length * side_px / min(image.size)) for length in image.size)
        image = image.resize((width, height), Image.Resampling.LANCZOS)
        thumbnail = build_thumbnail(np.asarray(image))
    except (OSError, BlankImageError, Image.DecompressionBombError):
        return None
    image.save(buffer := io.BytesIO(), "JPEG", quality=95)
    return _ResizedImage(buffer.getvalue(), width, height, thumbnail)


def _complete_row(row: Row, image: _ResizedImage) -> Row:
    scales = {"x": image.width, "y": image.height, "w": image.width, "h": image.height}
    boxes = [box | {key: box[key] * scale for key, scale in scales.items()} for box in row.get("boxes", ())]
    return row | {"image": image.jpeg, "width": image.width, "height": image.height, "boxes": boxes}


def write_table(
    dataset: Dataset, files: Sequence[Path], output_path: Path, side_px: int, check_input: InputCheck | None = None
) -> Counter[str]:
    """Return the image count under each of `COUNT_NAMES`. `output_path` appears only once it is complete."""
    counts, partial_path = Counter[str](), output_path.with_name(f"{output_path.name}.partial")
    schema = pa.schema({**_COMMON_COLUMNS, **dataset.columns})
    try:
        with TableWriter(partial_path, schema) as writer, ThreadPoolExecutor() as executor:
            for batch in batched(iterate_contents(files, dataset.rows_by_file_name.__contains__), _BATCH_SIZE):
                names, contents = zip(*batch, strict=True)
                resized = zip(names, executor.map(partial(_resize_image, side_px=side_px), contents), strict=True)
                images = {name: image for name, image in resized if image}
                counts["unreadable"] += len(batch) - len(images)
                if check_input and images:
                    results = check_input(np.stack([image.thumbnail for image in images.values()]))
                    is_frontal = [not result.rejection_reason for result in results]
                    counts["not_frontal"] += len(images) - sum(is_frontal)
                    images = dict(compress(images.items(), is_frontal))
                rows = [_complete_row(dataset.rows_by_file_name[name], image) for name, image in images.items()]
                writer.write_rows(rows)
                counts.update(row["split"] for row in rows)
        if not any(counts[split] for split in SPLITS):
            raise SetupError(f"none of the download's {len(dataset.rows_by_file_name)} images is present and usable")
        partial_path.replace(output_path)
    finally:
        partial_path.unlink(missing_ok=True)
    counts["missing"] = len(dataset.rows_by_file_name) - counts.total()
    return counts
