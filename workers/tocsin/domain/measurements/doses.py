"""Units of doses and infusion rates. A rate keeps the unit that it was charted in, as no weight may be known yet."""

import re
from functools import lru_cache
from typing import NamedTuple

from tocsin.domain.measurements.units import InvalidValueError, normalize_unit
from tocsin_schemas.vocabulary import MEASURES

UNIT_FLAG_PREFIX = "unit:"
"""Precedes the unit, in the observation flag of an infusion rate."""
DURATION_FLAG_PREFIX = "duration_s:"
"""Precedes the seconds from the start to the end, in the observation flag of an infusion that states its end."""
DEFAULT_WEIGHT_KG = 70

# The base unit of each amount unit, and its size in that base unit.
_AMOUNTS = {
    **{unit: ("ug", size) for unit, size in (("ng", 1e-3), ("ug", 1), ("mg", 1e3), ("g", 1e6))},
    "U": ("U", 1),
    "mU": ("U", 1e-3),
    "mL": ("mL", 1),
    "L": ("mL", 1e3),
}
_AMOUNT_PATTERNS = {
    "ug": "ug|mcg|mics?",
    "U": r"i?u|ie|ui|(?:intl?)?units?|unit\(s\)",
    "mU": "m(?:i?u|(?:intl?)?units?)",
    "mL": "mls?|cc",
    "L": "l",
    **{unit: unit for unit in ("ng", "mg", "g")},
}
_MINUTES = {"min": 1, "h": 60, "d": 1440}
_PERIOD_SPELLINGS = {"min": "min", "m": "min", "h": "h", "hr": "h", "hour": "h", "d": "d", "day": "d", "24h": "d"}
_CONCENTRATION = re.compile(
    r"(?<![\d.,])(\d{1,3}(?:,\d{3})+|\d{1,6}(?:[.,]\d{1,3})?) ?([mn]?g|mcg|[uµμ]g|units?|iu)\b"
    r" ?(?:/|in |per ) ?(\d{1,4}(?:\.\d{1,3})?)? ?ml\b",
    re.I,
)


class DoseUnit(NamedTuple):
    amount: str
    is_per_kg: bool = False
    period: str = ""
    """Empty for a single dose."""

    def __str__(self) -> str:
        return "/".join(filter(None, (self.amount, "kg" * self.is_per_kg, self.period)))


class Dose(NamedTuple):
    value: float
    unit: DoseUnit


@lru_cache(maxsize=1024)
def parse_dose_unit(text: str) -> DoseUnit | None:
    """Read spellings such as `mcg/kg/min`, `ug/(kg.min)`, `ug.kg-1.min-1`, `units/hr` and MDC's codes."""
    spelling = re.sub(r"\^?-1|\((?=kg|min|h)|(?<!\(s)\)", "", normalize_unit(text))
    amount_text, *divisors = re.split(r"[/.*]", spelling.rstrip("."))
    amount = next((unit for unit, pattern in _AMOUNT_PATTERNS.items() if re.fullmatch(pattern, amount_text)), None)
    periods = [_PERIOD_SPELLINGS.get(divisor, "") for divisor in divisors if divisor != "kg"]
    if amount is None or len(periods) > 1 or not all(periods):
        return None
    return DoseUnit(amount, "kg" in divisors, "".join(periods))


def build_concentration(amount: float, amount_unit: str, volume_ml: float) -> Dose | None:
    """Return the amount of drug in one mL."""
    unit = parse_dose_unit(amount_unit)
    is_valid = unit and unit == DoseUnit(unit.amount) and _AMOUNTS[unit.amount][0] != "mL"
    return Dose(amount / volume_ml, unit) if unit and is_valid and amount > 0 and volume_ml > 0 else None


def parse_concentration(amount: float, unit: str) -> Dose | None:
    amount_unit, _, volume_unit = normalize_unit(unit).partition("/")
    return build_concentration(amount, amount_unit, {"ml": 1, "l": 1000}.get(volume_unit, 0))


def find_concentration(product_name: str) -> Dose | None:
    """Read a name such as "norepinephrine 4 mg/250 mL". None if it has no concentration, or two that differ."""
    concentrations = [
        build_concentration(float(re.sub(r"(?<!^0),(?=\d{3})", "", amount).replace(",", ".")), unit, float(volume or 1))
        for amount, unit, volume in _CONCENTRATION.findall(product_name)
    ]
    sizes = {round(item.value * _AMOUNTS[item.unit.amount][1], 1) for item in concentrations if item}
    return concentrations[0] if len(sizes) == 1 else None


def apply_concentration(rate: Dose, concentration: Dose | None) -> Dose:
    """Convert a volume rate to a dose rate. Any other `rate` is returned unchanged."""
    base_unit, size = _AMOUNTS[rate.unit.amount]
    if base_unit != "mL" or concentration is None:
        return rate
    return Dose(round(rate.value * size * concentration.value, 6), rate.unit._replace(amount=concentration.unit.amount))


def integrate_rate(dose: Dose, duration_s: float) -> Dose:
    """Return the amount that a rate gives in `duration_s`. A `dose` that is no rate is returned unchanged."""
    if not dose.unit.period:
        return dose
    return Dose(round(dose.value * duration_s / 60 / _MINUTES[dose.unit.period], 6), dose.unit._replace(period=""))


def convert_rate(name: str, value: float, unit: str, weight_kg: float) -> float | None:
    """Return the rate in the canonical unit of the infusion `name`. None for a volume rate or an incompatible unit."""
    source, target = parse_dose_unit(unit), parse_dose_unit(MEASURES[name].unit)
    if not (source and target and source.period) or _AMOUNTS[source.amount][0] != _AMOUNTS[target.amount][0]:
        return None
    amount_ratio = _AMOUNTS[source.amount][1] / _AMOUNTS[target.amount][1]
    period_ratio = _MINUTES[target.period] / _MINUTES[source.period]
    return float(value * amount_ratio * period_ratio * weight_kg ** (source.is_per_kg - target.is_per_kg))


def build_rate_flags(name: str, value: float, unit: DoseUnit | None) -> tuple[str, ...]:
    """Return the observation flags of an infusion rate. Raises InvalidValueError for an unusable unit or value."""
    if value == 0:
        return ()
    if unit is None or not unit.period:
        raise InvalidValueError("unknown_unit")
    rate = convert_rate(name, value, str(unit), DEFAULT_WEIGHT_KG)
    if rate is None and _AMOUNTS[unit.amount][0] != "mL":
        raise InvalidValueError("unknown_unit")
    if value < 0 or not MEASURES[name].is_possible(rate or 0):
        raise InvalidValueError("impossible_value")
    return (f"{UNIT_FLAG_PREFIX}{unit}",)
