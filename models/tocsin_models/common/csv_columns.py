"""Converts the text cells of a CSV column to the type that the column has in Parquet."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from enum import Enum, auto
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tocsin_models.common.spreadsheet_times import AmbiguousDateError, parse_spreadsheet_time

_MISSING_VALUES = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", r"\n"])
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)
_NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_ROUNDED_IDENTIFIER_PATTERN = r"^\d([.,]\d+)?E\+\d\d$"
_SERIAL_DATE_RANGE = (36_526, 51_136)
"""The years 2000 to 2039 in Excel's day numbers."""
_QUOTED_ITEM = re.compile(r"'([^'\\]*)'|\"([^\"\\]*)\"")


class ColumnType(Enum):
    TEXT = auto()
    """Without surrounding whitespace. The default."""
    VERBATIM = auto()
    IDENTIFIER = auto()
    NUMBER = auto()
    INTEGER = auto()
    BOOLEAN = auto()
    TIME = auto()
    """Timestamps, or numbers of hours."""
    LIST = auto()
    """Texts separated by `|`, or in brackets and quotes. An empty cell is an empty list."""
    LABELS = auto()
    """As LIST, but an empty cell is null in a row that has a `report`."""
    RECORDS = auto()
    """A JSON array of objects. A list of texts stands for objects that have only an `id`."""
    FILE = auto()
    """A path, relative to the table, that is replaced by the file's bytes."""


class InvalidCellError(Exception):
    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


def _reject_cells(is_invalid: pa.Array, reason: str) -> None:
    if (index := pc.index(is_invalid, True).as_py()) >= 0:
        raise InvalidCellError(index, reason)


def _convert_distinct_cells(cells: pa.Array, convert: Callable[[str], Any]) -> pa.Array:
    """`convert` raises ValueError with a reason that does not quote the cell."""
    encoded, values = pc.dictionary_encode(cells), []
    for text in encoded.dictionary.to_pylist():
        try:
            values.append(convert(text))
        except ValueError as error:
            raise InvalidCellError(pc.index(cells, text).as_py(), str(error)) from None
    try:
        return pa.array(values).take(encoded.indices)
    except pa.ArrowException:
        raise InvalidCellError(0, "starts a column whose values differ in type") from None


def _mask_missing(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), _MISSING_VALUES), None, cells)


def _convert_numbers(cells: pa.Array, has_decimal_comma: bool) -> pa.Array:
    cells = _mask_missing(cells)
    if has_decimal_comma and pc.any(pc.match_substring(cells, ",")).as_py():
        _reject_cells(pc.match_substring(cells, "."), "has a point in a column of decimal commas")
        cells = pc.replace_substring(cells, ",", ".")
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        _reject_cells(pc.invert(pc.match_substring_regex(cells, _NUMBER_PATTERN)), "is not a number, such as 1234.5")
        raise


def _convert_times(cells: pa.Array, has_decimal_comma: bool) -> pa.Array:
    cells = _mask_missing(cells)
    if not pc.any(pc.match_substring_regex(cells, r"\d[-/: ]|\d\.\d+\.|[a-z]{3}")).as_py():
        hours = _convert_numbers(cells, has_decimal_comma)
        is_serial = pc.and_(pc.greater(hours, _SERIAL_DATE_RANGE[0]), pc.less(hours, _SERIAL_DATE_RANGE[1]))
        if pc.all(is_serial).as_py():
            _reject_cells(is_serial, "looks like a spreadsheet's serial date; write it as 2026-05-04 13:30")
        return hours
    for timezone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.timestamp("us", timezone))
    offset_states = set[bool]()

    def parse_time(text: str) -> Any:
        try:
            time = parse_spreadsheet_time(text)
        except AmbiguousDateError:
            raise ValueError("may have its day or its month first; write it as 2026-05-04 13:30") from None
        except ValueError:
            raise ValueError("is not a date and time, such as 2026-05-04 13:30") from None
        offset_states.add(time.tzinfo is None)
        if len(offset_states) > 1:
            raise ValueError("must have a UTC offset if and only if the other times have one")
        return time.astimezone(UTC) if time.tzinfo else time

    return _convert_distinct_cells(cells, parse_time)


def _parse_boolean(text: str) -> bool:
    if (value := _BOOLEANS.get(text.lower())) is None:
        raise ValueError("is not true or false")
    return value


def parse_list(text: str) -> list[Any]:
    """Parse a JSON array, a Python or NumPy list of quoted texts, or texts separated by `|`."""
    if text.startswith("[") and text.endswith("]"):
        with suppress(json.JSONDecodeError, RecursionError):
            return list(json.loads(text))
        if not _QUOTED_ITEM.sub("", text[1:-1]).strip(", \r\n"):
            return ["".join(groups) for groups in _QUOTED_ITEM.findall(text)]
        if text[1:].lstrip().startswith(("'", '"', "{")):
            raise ValueError("is not valid JSON")
    return [item.strip() for item in text.split("|") if item.strip()]


def _parse_texts(text: str) -> list[str]:
    items = parse_list(text)
    if not all(isinstance(item, str) for item in items):
        raise ValueError("is not a list of texts")
    return items


def _parse_records(text: str) -> list[Any]:
    return [item if isinstance(item, dict) else {"id": item} for item in parse_list(text)]


def _read_file(directory: Path, text: str) -> bytes:
    try:
        return (directory / text).read_bytes()
    except (OSError, ValueError):
        raise ValueError("is not the path of a readable file, relative to the table") from None


def convert_column(table: pa.Table, name: str, column_type: ColumnType, path: Path, delimiter: str) -> pa.Array:
    """Return the column `name` of `table`, which was read from `path` as text. Raises InvalidCellError."""
    verbatim_cells, has_decimal_comma = table[name].combine_chunks(), delimiter == ";"
    cells = pc.utf8_trim_whitespace(verbatim_cells)
    match column_type:
        case ColumnType.VERBATIM:
            return verbatim_cells
        case ColumnType.NUMBER:
            return _convert_numbers(cells, has_decimal_comma)
        case ColumnType.INTEGER:
            numbers = _convert_numbers(cells, has_decimal_comma)
            is_invalid = pc.or_(pc.not_equal(numbers, pc.floor(numbers)), pc.greater(pc.abs(numbers), 2**53))
            _reject_cells(is_invalid, "is not a whole number")
            return numbers.cast(pa.int64())
        case ColumnType.BOOLEAN:
            return _convert_distinct_cells(_mask_missing(cells), _parse_boolean)
        case ColumnType.TIME:
            return _convert_times(cells, has_decimal_comma)
        case ColumnType.LABELS if "report" in table.column_names:
            has_report = pc.not_equal(pc.utf8_trim_whitespace(table["report"].combine_chunks()), "")
            cells = pc.if_else(pc.and_(pc.equal(cells, ""), has_report), None, cells)
            return _convert_distinct_cells(cells, _parse_texts)
        case ColumnType.LIST | ColumnType.LABELS:
            return _convert_distinct_cells(cells, _parse_texts)
        case ColumnType.RECORDS:
            return _convert_distinct_cells(cells, _parse_records)
        case ColumnType.FILE:
            return _convert_distinct_cells(cells, lambda text: _read_file(path.parent, text))
        case ColumnType.IDENTIFIER:
            reason = "was rounded by a spreadsheet; format the column as text and export it again"
            _reject_cells(pc.match_substring_regex(cells, _ROUNDED_IDENTIFIER_PATTERN), reason)
    return pc.if_else(pc.equal(cells, ""), None, cells)
