"""Reads the tables used for training and evaluation, from Parquet or CSV."""

from collections.abc import Collection, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tocsin_models.common.csv_columns import ColumnType
from tocsin_models.common.csv_header import find_header
from tocsin_models.common.csv_table import read_csv_table
from tocsin_models.common.errors import ModelInputError

ColumnTypes = Mapping[str, ColumnType]
"""How to convert the columns of a CSV file. Any other column is text."""


def _is_parquet(path: Path) -> bool:
    if path.suffix.lower() == ".parquet":
        return True
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _read_parquet_columns(path: Path) -> set[str]:
    try:
        return set(pq.read_schema(path).names)
    except pa.ArrowInvalid:
        raise ModelInputError(f"{path} is not a Parquet table") from None


def has_columns(path: Path, columns: Collection[str]) -> bool:
    return set(columns) <= _read_parquet_columns(path) if _is_parquet(path) else bool(find_header(path, [columns]))


def _read_rows(path: Path, required_columns: Collection[str], column_types: ColumnTypes, split: str | None) -> pa.Table:
    if not _is_parquet(path):
        return read_csv_table(path, required_columns, column_types, split)
    if missing_columns := sorted(set(required_columns) - _read_parquet_columns(path)):
        raise ModelInputError(f"{path} has no column {', '.join(missing_columns)}")
    return pq.read_table(path, filters=None if split is None else [("split", "=", split)])


def read_split(
    path: Path, split: str, required_columns: Collection[str], column_types: ColumnTypes | None = None
) -> pa.Table:
    return _read_rows(path, ["split", *required_columns], column_types or {}, split)


def read_table(path: Path, required_columns: Collection[str], column_types: ColumnTypes | None = None) -> pa.Table:
    return _read_rows(path, required_columns, column_types or {}, None)
