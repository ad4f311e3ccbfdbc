"""Reads CSV files exported from a spreadsheet."""

import csv
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from tocsin.common.errors import SetupError
from tocsin_models.common.csv_header import SAVE_AS_UTF_8, CsvHeader, find_header, format_missing_header

_MAX_CELL_CHARACTERS = 2**24


class CsvRow(dict[str, str]):
    """The cells by column name. Bytes that are not UTF-8 appear as U+FFFD."""

    undecodable_columns: frozenset[str] = frozenset()

    def check_encoding(self, *columns: str) -> None:
        """Raise ValueError if one of `columns` is not UTF-8, as in Excel's plain CSV. Other columns may be anything."""
        if not self.undecodable_columns.isdisjoint(columns):
            raise ValueError(f"the file is not valid UTF-8; {SAVE_AS_UTF_8}")


def _build_row(header: CsvHeader, cells: list[str]) -> CsvRow:
    row = CsvRow()
    for name, cell in zip(header.column_names, cells, strict=False):
        text = cell.encode(errors="surrogateescape").replace(b"\0", b"\xff").decode(errors="replace")
        if text != cell:
            row.undecodable_columns |= {name}
        row[name] = text.strip().removeprefix("'")
    return row


def read_rows(path: Path, description: str, *required_headers: Collection[str]) -> Iterator[tuple[int, CsvRow]]:
    """Yield (line number, row) for each row after the first header that contains one of `required_headers`."""
    try:
        header = find_header(path, required_headers)
    except OSError as error:
        raise SetupError(f"cannot read {description} {path}: {error.strerror}") from None
    if header is None:
        raise SetupError(format_missing_header(path, required_headers))
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        lines = islice(file, header.line_number, None)
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                line_number, row = header.line_number + reader.line_num, _build_row(header, cells)
                if any(cell.strip() for cell in cells[len(header.column_names) :]):
                    raise SetupError(
                        f"{path}, line {line_number}: it has more cells than the header; "
                        f"put a cell that contains {header.delimiter!r} in quotation marks"
                    )
                yield line_number, row
        except csv.Error as error:
            cause = (
                f"a cell is over {_MAX_CELL_CHARACTERS} characters long"
                if "field limit" in str(error)
                else "a quotation mark is out of place"
            )
            raise SetupError(f"{path}, line {header.line_number + reader.line_num}: {cause}") from None
