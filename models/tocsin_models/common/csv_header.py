"""Finds the header row and the delimiter of a CSV file that a spreadsheet or a program wrote."""

import csv
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

SAVE_AS_UTF_8 = 'save it as "CSV UTF-8"'
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 100
_MAX_LINE_CHARACTERS = 2**16


class CsvHeader(NamedTuple):
    delimiter: str
    line_number: int
    column_names: list[str]


def normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def find_header(path: Path, expected_headers: Iterable[Collection[str]]) -> CsvHeader | None:
    """Return the first line that has all columns of one of `expected_headers`, after any title. Raises OSError."""
    expected_names = [set(map(normalize_name, columns)) for columns in expected_headers]
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = iter(lambda: file.readline(_MAX_LINE_CHARACTERS), "")
        for line_number, line in enumerate(islice(lines, _MAX_HEADER_LINE), 1):
            for delimiter in _DELIMITERS:
                with suppress(csv.Error):
                    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                    column_names = list(map(normalize_name, cells))
                    if any(names <= set(column_names) for names in expected_names):
                        return CsvHeader(delimiter, line_number, column_names)
    return None


def format_missing_header(path: Path, expected_headers: Iterable[Collection[str]]) -> str:
    columns = ", or ".join(" and ".join(names) for names in expected_headers)
    return f"{path} has no header row with the columns {columns}; {SAVE_AS_UTF_8}"
