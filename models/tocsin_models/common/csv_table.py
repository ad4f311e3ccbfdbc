"""Reads a CSV file into the Arrow table that its Parquet equivalent gives."""

from collections.abc import Collection, Mapping
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tocsin_models.common.csv_columns import ColumnType, InvalidCellError, convert_column
from tocsin_models.common.csv_header import SAVE_AS_UTF_8, CsvHeader, find_header, format_missing_header, normalize_name
from tocsin_models.common.errors import ModelInputError

_BLOCK_BYTES = 2**24
_TAIL_BYTES = 256


def _read_cells(path: Path, header: CsvHeader) -> pa.Table:
    """Return every row after the header, as text, in columns named by their index."""
    names, invalid_row_numbers = [str(index) for index in range(len(header.column_names))], []

    def record_invalid_row(row: csv.InvalidRow) -> str:
        invalid_row_numbers.append(row.number)
        return "error" if row.text.strip(f"{header.delimiter} \x1a") else "skip"

    try:
        return csv.read_csv(
            path,
            csv.ReadOptions(
                use_threads=False, block_size=_BLOCK_BYTES, skip_rows=header.line_number, column_names=names
            ),
            csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=record_invalid_row,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        # Arrow's messages quote the row.
        if "UTF8" in str(error):
            raise ModelInputError(f"{path} is not valid UTF-8; {SAVE_AS_UTF_8}") from None
        if not invalid_row_numbers:
            raise ModelInputError(f"{path} has no rows, or has an unclosed quotation mark") from None
        raise ModelInputError(
            f"{path}, row {invalid_row_numbers[-1]}: it does not have the header's {len(names)} cells"
        ) from None


def _has_unclosed_quote(path: Path, cells: pa.Table) -> bool:
    """Arrow reads the rest of the file into a last cell whose quotation mark is never closed."""
    if not cells.num_rows or "\n" not in cells.columns[-1][-1].as_py():
        return False
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return not file.read().rstrip().endswith(b'"')


def _find_data_rows(cells: pa.Table, header: CsvHeader, required_names: Collection[str]) -> pa.ChunkedArray:
    """Return a mask without blank rows, and without the repeated headers of concatenated files."""
    is_blank = reduce(pc.and_, (pc.equal(pc.utf8_trim_whitespace(column), "") for column in cells.columns))
    is_header = reduce(
        pc.and_,
        (
            pc.match_substring_regex(column, rf"^\W*{name.replace('_', '[ _-]+')}\s*$", ignore_case=True)
            for name, column in zip(header.column_names, cells.columns, strict=True)
            if name in required_names and name.replace("_", "").isalnum()
        ),
    )
    return pc.invert(pc.or_(is_blank, is_header))


def read_csv_table(
    path: Path, required_columns: Collection[str], column_types: Mapping[str, ColumnType], split: str | None
) -> pa.Table:
    """Read the rows of `split`, or all rows. Columns take the spelling that the arguments have, or else lower case."""
    if (header := find_header(path, [required_columns])) is None:
        raise ModelInputError(format_missing_header(path, [required_columns]))
    spellings = {normalize_name(name): name for name in (*required_columns, *column_types)}
    if duplicates := [name for name in spellings if header.column_names.count(name) > 1]:
        raise ModelInputError(f"{path} has the column {duplicates[0]} twice")
    cells = _read_cells(path, header)
    if _has_unclosed_quote(path, cells):
        raise ModelInputError(f"{path}, row {header.line_number + cells.num_rows}: a quotation mark is not closed")
    is_selected = _find_data_rows(cells, header, set(map(normalize_name, required_columns)))
    table = pa.table(
        {spellings.get(name, name): column for name, column in zip(header.column_names, cells.columns, strict=True)}
    )
    if split is not None:
        splits = pc.utf8_lower(pc.utf8_trim_whitespace(table["split"]))
        is_selected = pc.and_(is_selected, pc.equal(splits, split.lower()))
    table, columns = table.filter(is_selected), {}
    for name in table.column_names:
        try:
            columns[name] = convert_column(table, name, column_types.get(name, ColumnType.TEXT), path, header.delimiter)
        except InvalidCellError as error:
            row_number = header.line_number + 1 + np.flatnonzero(is_selected.to_numpy())[error.index]
            raise ModelInputError(f"{path}, row {row_number}: {name} {error}") from None
    return pa.table(columns)
