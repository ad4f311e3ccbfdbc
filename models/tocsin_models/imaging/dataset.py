"""Reads images with labels or reports from Parquet or CSV tables. docs/training.md lists the columns."""

import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tocsin_models.common.csv_columns import ColumnType
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.parquet import read_split
from tocsin_models.imaging.language.labels import extract_report_label
from tocsin_models.imaging.language.locations import Area, Box
from tocsin_models.imaging.preprocessing import decode_grayscale

_COLUMN_TYPES = {
    "image": ColumnType.FILE,
    "patient_id": ColumnType.IDENTIFIER,
    **dict.fromkeys(("boxes", "lung_boxes"), ColumnType.RECORDS),
    **dict.fromkeys(("width", "height", "source_pixels"), ColumnType.INTEGER),
}


@dataclass(frozen=True)
class TableImage:
    encoded_image: bytes
    findings: frozenset[str] | None
    """None if the image is unlabelled, and empty if it is normal."""
    report: str | None = None
    boxes: tuple[Box, ...] = ()
    lungs: tuple[Area, ...] = ()
    view: str = ""
    patient: str = ""
    name: str = ""
    is_read_as_normal: bool = False
    """A radiologist read the image as normal, whatever `findings` lists."""
    source_side_px: int | None = None
    """The size of the copy that the table was built from."""

    @property
    def is_lateral(self) -> bool:
        """`view` holds two letters: of "lateral", or of DICOM's LL and RL."""
        return self.view in ("LA", "LL", "RL")

    @property
    def boxed_findings(self) -> frozenset[str]:
        return frozenset(box.phrase for box in self.boxes)

    @property
    def has_conflicting_labels(self) -> bool:
        """Whether a radiologist's reading or box contradicts `findings` on whether the image is normal."""
        return self.findings is not None and (self.is_read_as_normal if self.findings else bool(self.boxes))

    def get_label(self, finding: str, prompts: Collection[str] = ()) -> bool | None:
        """Without `findings`, the label is read from the report."""
        if self.findings is not None:
            return finding in self.findings
        return extract_report_label(self.report, finding, prompts) if self.report else None

    def decode_pixels(self) -> NDArray[Any]:
        try:
            return decode_grayscale(io.BytesIO(self.encoded_image))
        except OSError:
            raise ModelInputError("the column image holds a value that is not a complete PNG or JPEG") from None


def normalize_label(label: str) -> str:
    return label.strip().lower().replace("_", " ")


def _parse_area(box: dict[str, Any], row: dict[str, Any]) -> Area:
    if not all(isinstance(box.get(key), int | float) for key in "xywh"):
        raise ModelInputError("each box needs the numbers x, y, w and h")
    if not (width := row.get("width")) or not (height := row.get("height")):
        raise ModelInputError("a table with boxes needs the columns width and height")
    return Area(box["x"] / width, box["y"] / height, (box["x"] + box["w"]) / width, (box["y"] + box["h"]) / height)


def _parse_row(row: dict[str, Any], fallback_id: str, label_column: str) -> TableImage:
    labels = row.get(label_column)
    if labels is not None and not isinstance(labels, list):
        raise ModelInputError(f"the column {label_column} must hold lists of text")
    return TableImage(
        row["image"],
        None if labels is None else frozenset(map(normalize_label, labels)) - {"no finding"},
        (row.get("report") or "").strip() or None,
        tuple(Box(normalize_label(box["label"]), _parse_area(box, row)) for box in row.get("boxes") or ()),
        tuple(_parse_area(box, row) for box in row.get("lung_boxes") or ()),
        (row.get("view") or "")[:2].upper(),
        str(row.get("patient_id") or fallback_id),
        str(row.get("id") or fallback_id),
        row.get("rsna_label") == "Normal",
        row.get("source_pixels"),
    )


def read_images(tables: Sequence[Path], split: str, label_column: str | None = None) -> list[TableImage]:
    """`label_column` must exist if it is given. The default, `labels`, is optional."""
    required_columns = ["image", label_column] if label_column else ["image"]
    column_types = _COLUMN_TYPES | {label_column or "labels": ColumnType.LABELS}
    images = [
        _parse_row(row, f"{table.stem}-{split}-{index}", label_column or "labels")
        for table in tables
        for index, row in enumerate(read_split(table, split, required_columns, column_types).to_pylist())
    ]
    if not images:
        raise ModelInputError(f"no image has the split {split}")
    return images
