"""The code map: a CSV file that maps a site's local observation codes to measures."""

import csv
import hashlib
import io
import re
import time
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from tocsin.common.csv_reader import read_rows
from tocsin.common.errors import SetupError
from tocsin.domain.measurements.answers import read_answer
from tocsin.domain.measurements.codes import BLOOD_PRESSURE, find_term
from tocsin.domain.measurements.doses import parse_dose_unit
from tocsin.domain.measurements.methods import SATURATION
from tocsin.domain.measurements.numbers import parse_number
from tocsin.domain.measurements.units import InvalidValueError, find_conversion
from tocsin_schemas.vocabulary import INFUSIONS, MEASURES

IGNORE = "ignore"
REPORT = "report"
COLUMNS: tuple[str, ...] = ("source", "code", "system", "text", "unit_sent", "count", "maps_to", "unit")
COLUMNS += ("suggestion", "sub_id", "value_sent", "maps_to_value", "problem", "examples")

# Cells that Excel would evaluate as a formula, or convert to a number or a date.
_NEEDS_TEXT_PREFIX = re.compile(
    r"[=+\-@'\t\r].*|0\d+|\d{12,}|[\d.,]*\d[eE][+-]?\d+|\d+[.,:/-][\d.,:/-]*|TRUE|FALSE", re.I | re.S
)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_AUTOCONVERTED = re.compile(rf"\d(?:[.,]\d+)?E\+\d+|\d\d?-{_MONTH}|{_MONTH}-\d\d|\d\d?[./]\d\d?[./]\d{{4}}", re.I)


class LocalCode(NamedTuple):
    source: str
    code: str
    system: str
    text: str
    unit: str


class CodeMapping(NamedTuple):
    name: str
    unit: str
    """The default unit, used if OBX-6 is empty or unrecognized."""
    method: str = ""
    """From the LOINC code in `maps_to`."""
    value: float | None = None
    """In the canonical unit. It replaces the value that was sent."""


class _Selector(NamedTuple):
    """The results of one code that a row applies to. An empty field is a wildcard."""

    sub_id: str
    value_sent: str


@lru_cache(maxsize=1024)
def _normalize_name(name: str) -> str:
    """Normalize a source or system name, ignoring case and outer full stops. Codes are matched exactly."""
    return unicodedata.normalize("NFKC", name).upper().strip(" .")


def _normalize_value(value: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", value).casefold().split())


def _escape_cell(cell: str) -> str:
    return f"'{cell}" if _NEEDS_TEXT_PREFIX.fullmatch(cell) or _AUTOCONVERTED.fullmatch(cell) else cell


def _parse_replacement(row: Mapping[str, str], name: str) -> float | None:
    text = row.get("maps_to_value", "")
    if not text:
        return None
    if not row.get("value_sent") or name not in MEASURES:
        raise ValueError("maps_to_value needs a value_sent, and a single measurement in maps_to")
    measure = MEASURES[name]
    answer = read_answer(name, text)
    try:
        value = answer.value if answer else parse_number(text, None)[0]
    except InvalidValueError:
        value = None
    if value is None or not measure.is_possible(value):
        expected = ", ".join(measure.labels) or f"a number from {measure.min_value:g} to {measure.max_value:g}"
        raise ValueError(f"the maps_to_value {text} is not a value of {name}; expected {expected}")
    return float(value)


def _is_valid_unit(name: str, unit: str) -> bool:
    return bool(parse_dose_unit(unit) if name in INFUSIONS else find_conversion(name, unit))


def _parse_mapping(row: Mapping[str, str]) -> CodeMapping:
    """Validate one CSV row. Raises ValueError, with a message that names the invalid column or value."""
    for column in ("source", "code", "system", "maps_to", "unit", "sub_id", "value_sent"):
        if "\ufffd" in row.get(column, ""):
            raise ValueError(f'the {column} is not valid UTF-8; save the file as "CSV UTF-8"')
    for column in ("code", "maps_to", "sub_id", "value_sent"):
        if _AUTOCONVERTED.fullmatch(row.get(column, "")):
            raise ValueError(
                f"a spreadsheet turned the {column} into {row[column]}; format the column as text and retype it"
            )
    if not row.get("code"):
        raise ValueError("the code is empty")
    target, unit = row["maps_to"], row.get("unit", "")
    term = find_term(target, "LOINC")
    name = term.measure if term else re.sub(r"[\s-]+", "_", target.lower())
    if name not in (*MEASURES, BLOOD_PRESSURE, IGNORE, REPORT):
        raise ValueError(
            f"{target} is not {IGNORE}, {REPORT}, a LOINC code that Tocsin knows, or one of {', '.join(MEASURES)}"
        )
    unit_measure = "systolic_bp" if name == BLOOD_PRESSURE else name
    if unit and unit_measure in MEASURES and not _is_valid_unit(unit_measure, unit):
        raise ValueError(f"{unit} is not a unit of {name}")
    method = term.method if term and term.method != SATURATION else ""
    return CodeMapping(name, unit, method, _parse_replacement(row, name))


class CodeMap:
    def __init__(self, path: Path | None) -> None:
        self.loaded_at = time.time()
        self.rows: list[dict[str, str]] = []
        """The completed rows of the file."""
        self._mappings: dict[tuple[str, str, str], dict[_Selector, CodeMapping]] = {}
        self._texts: dict[tuple[str, str, str], str] = {}
        for line, row in read_rows(path, "the code map", ("code", "maps_to")) if path else ():
            if not row.get("maps_to") or row["maps_to"].lower() in ("maps_to", "maps to"):
                continue
            key = _normalize_name(row.get("source", "")), row.get("code", ""), _normalize_name(row.get("system", ""))
            selector = _Selector(*(_normalize_value(row.get(column, "")) for column in _Selector._fields))
            try:
                mapping = _parse_mapping(row)
                if self._mappings.setdefault(key, {}).setdefault(selector, mapping) != mapping:
                    raise ValueError(f"an earlier line maps the code {key[1]} differently")
            except ValueError as error:
                raise SetupError(f"{path}, line {line}: {error}") from None
            self._texts[key] = row.get("text", "")
            self.rows.append(row)

    def __bool__(self) -> bool:
        return bool(self._mappings)

    @property
    def version(self) -> str | None:
        """A digest of the mappings. None if there are none."""
        return hashlib.sha256(repr((self._mappings, self._texts)).encode()).hexdigest()[:12] if self else None

    def _list_keys(self, source: str, code: str, system: str, text: str) -> list[tuple[str, str, str]]:
        """Return the keys that apply to `code` and have a mapping, most specific first."""
        keys = [
            (source_key, code, system_key)
            for source_key in (_normalize_name(source), "")
            for system_key in (_normalize_name(system), "")
        ]
        if text and code.startswith("0") and code.isdigit():
            # Excel drops leading zeros. 007 and 7 may be different codes, so `text` must match as well.
            unpadded_keys = [(source_key, code.lstrip("0") or "0", system_key) for source_key, _, system_key in keys]
            keys += [key for key in unpadded_keys if self._texts.get(key) == text]
        return [key for key in keys if key in self._mappings]

    def has_code(self, source: str, code: str, system: str, text: str) -> bool:
        """Whether a row names `code`, if only for one sub-id or value."""
        return bool(self._list_keys(source, code, system, text))

    def find_mapping(
        self, source: str, code: str, system: str, text: str, sub_id: str, values: Sequence[str]
    ) -> CodeMapping | None:
        """Return the most specific mapping for `code`. `values` are the forms of the result's value."""
        candidates = (
            self._mappings[key].get(_Selector(_normalize_value(sub_id_key), _normalize_value(value)))
            for key in self._list_keys(source, code, system, text)
            for value in (*values, "")
            for sub_id_key in (sub_id, "")
        )
        return next(filter(None, candidates), None)

    def build_draft_csv(self, new_rows: Iterable[Mapping[str, str]]) -> bytes:
        """Return a CSV file with the existing rows, then `new_rows`."""
        cells = ([_escape_cell(row.get(column, "")) for column in COLUMNS] for row in (*self.rows, *new_rows))
        buffer = io.StringIO()
        csv.writer(buffer).writerows([COLUMNS, *cells])
        return buffer.getvalue().encode("utf-8-sig")
