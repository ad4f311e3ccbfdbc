"""Reads the labels, boxes and split lists of NIH ChestX-ray14."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import defaultdict
from collections.abc import Sequence, Set
from pathlib import Path

import pyarrow as pa

from tocsin.common.csv_reader import read_rows
from tocsin.common.errors import SetupError
from tocsin.tools.datasets.table import Dataset, Row, assign_split

_BOX_IMAGE_SIDE_PX = 1024
# The header "Bbox [x,y,w,h]" is not quoted, so it is four column names.
_BOX_COLUMNS = {"x": "bbox_[x", "y": "y", "w": "w", "h": "h]"}
_LABEL_COLUMNS = ("image_index", "finding_labels", "patient_id", "view_position")
_TRAIN_VAL_SPLITS = ("train",) * 7 + ("val",)
_COLUMNS = {
    "labels": pa.list_(pa.string()),
    "boxes": pa.list_(pa.struct({"label": pa.string(), **dict.fromkeys("xywh", pa.float64())})),
}


def _find_file(files: Sequence[Path], pattern: str) -> Path | None:
    """Of several matches, the last by name: Data_Entry_2017_v2020.csv corrects Data_Entry_2017.csv."""
    return max(
        (file for file in files if file.match(pattern, case_sensitive=False)), key=lambda file: file.name, default=None
    )


def _read_boxes(path: Path) -> dict[str, list[Row]]:
    boxes = defaultdict(list)
    for line_number, row in read_rows(path, "the boxes", ("image_index", "finding_label", *_BOX_COLUMNS.values())):
        try:
            box = {key: float(row[column]) / _BOX_IMAGE_SIDE_PX for key, column in _BOX_COLUMNS.items()}
        except (KeyError, ValueError):
            raise SetupError(f"{path}, line {line_number}: a box needs the numbers x, y, w and h") from None
        label = "Infiltration" if row["finding_label"] == "Infiltrate" else row["finding_label"]
        boxes[row["image_index"]].append({"label": label, **box})
    return boxes


def _read_test_names(path: Path, image_names: Set[str]) -> set[str]:
    content = path.read_bytes()
    encoding = "utf-16" if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"
    if not (names := image_names & set(content.decode(encoding, "replace").split())):
        raise SetupError(f"{path} names no image of the labels file")
    return set(names)


def read_nih_dataset(files: Sequence[Path]) -> Dataset:
    """The patients of test_list.txt are `test`. The others are those of train_val_list.txt, and an eighth are `val`."""
    if not (labels_path := _find_file(files, "Data_Entry_2017*.csv")):
        raise SetupError("the download has no Data_Entry_2017_v2020.csv or Data_Entry_2017.csv")
    boxes = _read_boxes(boxes_path) if (boxes_path := _find_file(files, "BBox_List_2017*.csv")) else {}
    rows: dict[str, Row] = {}
    for line_number, row in read_rows(labels_path, "the labels", _LABEL_COLUMNS):
        name, labels, patient_id, view = (row.get(column, "") for column in _LABEL_COLUMNS)
        if not (name and labels and patient_id):
            raise SetupError(f"{labels_path}, line {line_number}: Image Index, Finding Labels or Patient ID is empty")
        rows[name] = {
            "id": name.removesuffix(".png"),
            "patient_id": patient_id.zfill(8),
            "view": view,
            "labels": [label for label in labels.split("|") if label != "No Finding"],
            "boxes": boxes.get(name, ()),
        }
    test_list_path = _find_file(files, "test_list.txt")
    test_names = _read_test_names(test_list_path, rows.keys()) if test_list_path else set()
    test_patient_ids = {rows[name]["patient_id"] for name in test_names}
    for table_row in rows.values():
        patient_id = table_row["patient_id"]
        if not test_names:
            table_row["split"] = assign_split(patient_id)
        else:
            table_row["split"] = (
                "test" if patient_id in test_patient_ids else assign_split(patient_id, _TRAIN_VAL_SPLITS)
            )
    return Dataset(rows, _COLUMNS)
