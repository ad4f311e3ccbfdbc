"""Parses numeric values, with comparators, decimal commas and digit grouping."""

import re

from tocsin.domain.measurements.units import InvalidValueError

_NUMBER = re.compile(r"(<=|>=|<|>|=|≤|≥)?\s*([+-]?[\d.,]{1,32})([eE][+-]?\d{1,2})?", re.ASCII)
_GROUPED_DIGITS = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+") for mark in ".,"}
_COMPARATORS = {None: "", "=": "", "≤": "<=", "≥": ">="}


def _detect_decimal_mark(digits: str, configured_mark: str | None) -> str:
    if "," in digits and "." in digits:
        return max(",.", key=digits.rfind)
    if _GROUPED_DIGITS[","].fullmatch(digits):
        if configured_mark is None and digits.count(",") == 1:
            raise InvalidValueError("ambiguous_number")
        return configured_mark or "."
    if _GROUPED_DIGITS["."].fullmatch(digits):
        return configured_mark or "."
    return "," if "," in digits else "."


def parse_number(text: str, decimal_mark: str | None) -> tuple[float, str]:
    """Return the value and its comparator (empty if none). Raises InvalidValueError if `text` is not a number."""
    match = _NUMBER.fullmatch(text)
    if match is None:
        raise InvalidValueError("not_a_number")
    comparator, digits, exponent = match.groups()
    if "," in digits or decimal_mark == ",":
        mark = _detect_decimal_mark(digits, decimal_mark)
        group_separator = "." if mark == "," else ","
        integer_part, _, fraction = digits.partition(mark)
        if group_separator in integer_part and not _GROUPED_DIGITS[group_separator].fullmatch(integer_part):
            raise InvalidValueError("not_a_number")
        digits = f"{integer_part.replace(group_separator, '')}.{fraction}"
    try:
        return float(digits + (exponent or "")), _COMPARATORS.get(comparator, comparator)
    except ValueError:
        raise InvalidValueError("not_a_number") from None
