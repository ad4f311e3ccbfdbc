"""Reads a result's interpretation flags (OBX-8), and the texts that an analyser sends in place of a number."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

Direction = Literal["low", "high"]

CRITICAL_FLAGS: dict[Direction, str] = {"low": "critical_low", "high": "critical_high"}
OUT_OF_RANGE = "out_of_range"
"""The observation flag of a result beyond the analyser's measuring range."""
NOMINAL_VALUE = "nominal_value"
"""The observation flag of a critical result that came without a usable number."""

# Philips and blood gas analysers send "?". The others are IHE PCD's measurement statuses.
_INVALID_FLAGS = frozenset(("?", "INV", "INVALID", "QUES", "NAV", "TEST", "DEMO", "CAL"))
_CRITICAL_DIRECTIONS: dict[str, Direction] = {
    **dict.fromkeys(("LL", "LLL", "CL", "LP", "L!", "CRITICAL LOW", "LOW PANIC"), "low"),
    **dict.fromkeys(("HH", "HHH", "CH", "HP", "H!", "CRITICAL HIGH", "HIGH PANIC"), "high"),
}
_UNDIRECTED_CRITICAL_FLAGS = frozenset(("AA", "CRIT", "CRITICAL", "PANIC"))
_RANGE = r"(?:the )?(?:(?:measuring|measurement|reportable|linear|test|assay|analytical|instrument) )?(?:range|limit)"
_OUT_OF_RANGE_TEXTS: dict[Direction, re.Pattern[str]] = {
    "low": re.compile(rf"(?:(?:cr|rr|too|critical|out of range)\W*)?low?!?|<+|(?:<|below|under) ?{_RANGE}", re.I),
    "high": re.compile(rf"(?:(?:cr|rr|too|critical|out of range)\W*)?hi(?:gh)?!?|>+|(?:>|above|over) ?{_RANGE}", re.I),
}


class NominalValues(NamedTuple):
    """Stand-ins for a missing number, near the ends of bedside analysers' ranges. None where no harm is implied."""

    low: float | None
    high: float | None


NOMINAL_VALUES = {
    name: NominalValues(low, high)
    for name, low, high in (
        ("glucose", 20, 500),
        ("potassium", 2, 8),
        ("sodium", 110, 170),
        ("chloride", 70, 140),
        ("bicarbonate", 5, 45),
        ("base_excess", -25, 25),
        ("ph", 6.8, 7.7),
        ("paco2", 15, 100),
        ("pvco2", 15, 100),
        ("pao2", 30, None),
        ("sao2", 60, None),
        ("lactate", None, 12),
        ("calcium", 5, 15),
        ("ionized_calcium", 0.5, 2),
        ("magnesium", 0.7, 6),
        ("phosphate", 0.8, 12),
        ("creatinine", None, 10),
        ("urea_nitrogen", None, 100),
        ("albumin", 1, None),
        ("bilirubin", None, 20),
        ("hemoglobin", 5, 22),
        ("hematocrit", 15, 65),
        ("wbc", 0.5, 100),
        ("platelets", 10, 1000),
        ("fibrinogen", 60, None),
        ("inr", None, 7),
        ("ptt", None, 120),
        ("troponin_i", None, 20),
        ("troponin_t", None, 2),
    )
}


def is_flagged_invalid(flags: Collection[str]) -> bool:
    return not _INVALID_FLAGS.isdisjoint(flags)


def find_range_direction(flags: Collection[str], texts: Collection[str]) -> Direction | None:
    """Return the end of the measuring range that the result is beyond, by its `flags` or the `texts` of its value."""
    for direction, pattern in _OUT_OF_RANGE_TEXTS.items():
        if ("<" if direction == "low" else ">") in flags or any(map(pattern.fullmatch, texts)):
            return direction
    return None


def find_critical_direction(name: str, flags: Collection[str], value: float | None) -> Direction | None:
    """Return the direction in which the laboratory has flagged the result as critical."""
    if direction := next(filter(None, map(_CRITICAL_DIRECTIONS.get, flags)), None):
        return direction
    if value is None or _UNDIRECTED_CRITICAL_FLAGS.isdisjoint(flags):
        return None
    low, high = NOMINAL_VALUES.get(name, (None, None))
    if low is None or high is None:
        return "high" if low is None else "low"
    midpoint = (low * high) ** 0.5 if low > 0 else (low + high) / 2
    return "low" if value < midpoint else "high"
