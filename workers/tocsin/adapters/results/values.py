"""Reads the value of a result whose measurement is known: a number, an answer, or a critical flag in their place."""

from typing import NamedTuple

from tocsin.adapters.results.types import CodedResult
from tocsin.domain.measurements.answers import ANSWER_MEASUREMENTS, read_answer
from tocsin.domain.measurements.doses import build_rate_flags, parse_dose_unit
from tocsin.domain.measurements.interpretations import (
    CRITICAL_FLAGS,
    NOMINAL_VALUE,
    NOMINAL_VALUES,
    OUT_OF_RANGE,
    Direction,
    find_critical_direction,
    find_range_direction,
)
from tocsin.domain.measurements.numbers import parse_number
from tocsin.domain.measurements.units import InvalidValueError, convert_to_canonical, find_conversion
from tocsin_schemas.vocabulary import INFUSIONS, Measure

_COMPARATORS: dict[Direction, str] = {"low": "<", "high": ">"}


class Value(NamedTuple):
    amount: float
    comparator: str = ""
    flags: tuple[str, ...] = ()


def _select_unit(measure: Measure, result: CodedResult, default_unit: str) -> str:
    for unit in result.units:
        if unit and find_conversion(measure.name, unit):
            return unit
    return default_unit or next(filter(None, result.units), "")


def _read_answer(measure: Measure, result: CodedResult) -> Value | None:
    for text in result.value_texts:
        if answer := read_answer(measure.name, text):
            if not measure.is_possible(answer.value):
                raise InvalidValueError("impossible_value")
            return Value(float(answer.value), result.comparator, answer.flags)
    # Sites number the ACVPU levels differently, and a local answer code is not a quantity.
    if measure.name == "acvpu" or (measure.labels and str(result.value) not in ("0", "1", "0.0", "1.0")):
        raise InvalidValueError("unknown_answer")
    return None


def _parse_amount(measure: Measure, result: CodedResult, decimal_mark: str | None) -> tuple[float, str]:
    if not isinstance(result.value, str):
        return float(result.value), result.comparator
    try:
        amount, comparator = parse_number(next(iter(result.value_texts), ""), decimal_mark)
    except InvalidValueError:
        if measure.unit == "{score}":
            raise InvalidValueError("unknown_answer") from None
        raise
    return amount, comparator or result.comparator


def _read_quantity(measure: Measure, result: CodedResult, default_unit: str, decimal_mark: str | None) -> Value:
    amount, comparator = _parse_amount(measure, result, decimal_mark)
    unit = _select_unit(measure, result, default_unit)
    return Value(convert_to_canonical(measure, amount, unit), comparator, () if unit else ("unit_inferred",))


def _get_nominal_value(name: str, direction: Direction | None) -> float | None:
    nominal_values = NOMINAL_VALUES.get(name)
    if not nominal_values or not direction:
        return None
    return nominal_values.low if direction == "low" else nominal_values.high


def _find_impossible_bound(
    measure: Measure, result: CodedResult, default_unit: str, decimal_mark: str | None
) -> Direction | None:
    """A result such as pH <6.0 is a bound outside the possible range, and so is beyond the measuring range."""
    amount, comparator = _parse_amount(measure, result, decimal_mark)
    if not (conversion := find_conversion(measure.name, _select_unit(measure, result, default_unit) or measure.unit)):
        return None
    amount = amount * conversion[0] + conversion[1]
    if "<" in comparator and 0 < amount < measure.min_value:
        return "low"
    return "high" if ">" in comparator and amount > measure.max_value else None


def _read_lab_value(measure: Measure, result: CodedResult, default_unit: str, decimal_mark: str | None) -> Value:
    range_direction = find_range_direction(result.flags, result.value_texts)
    try:
        value = _read_quantity(measure, result, default_unit, decimal_mark)
    except InvalidValueError as error:
        if str(error) == "impossible_value":
            range_direction = range_direction or _find_impossible_bound(measure, result, default_unit, decimal_mark)
        direction = range_direction or find_critical_direction(measure.name, result.flags, None)
        if not direction or (amount := _get_nominal_value(measure.name, direction)) is None:
            raise InvalidValueError(OUT_OF_RANGE if range_direction else str(error)) from None
        flags = (CRITICAL_FLAGS[direction], NOMINAL_VALUE, *([OUT_OF_RANGE] if range_direction else []))
        return Value(float(amount), _COMPARATORS[direction], flags)
    direction = find_critical_direction(measure.name, result.flags, value.amount)
    if range_direction:
        value = Value(value.amount, value.comparator or _COMPARATORS[range_direction], (*value.flags, OUT_OF_RANGE))
        if _get_nominal_value(measure.name, range_direction) is not None:
            direction = direction or range_direction
    return value._replace(flags=(*value.flags, CRITICAL_FLAGS[direction])) if direction else value


def _read_rate(measure: Measure, result: CodedResult, default_unit: str, decimal_mark: str | None) -> Value:
    amount, _ = _parse_amount(measure, result, decimal_mark)
    unit = next(filter(None, map(parse_dose_unit, filter(None, (*result.units, default_unit)))), None)
    return Value(amount, flags=build_rate_flags(measure.name, amount, unit))


def read_activity(measure: Measure, result: CodedResult, decimal_mark: str | None) -> Value:
    """Return 1 if the result is a flow or volume above zero, and otherwise 0."""
    return Value(float(_parse_amount(measure, result, decimal_mark)[0] > 0))


def read_value(measure: Measure, result: CodedResult, default_unit: str, decimal_mark: str | None) -> Value:
    """Return the value in the canonical unit of `measure`. Raises InvalidValueError if there is no usable one."""
    if measure.name in INFUSIONS:
        return _read_rate(measure, result, default_unit, decimal_mark)
    if measure.is_lab:
        return _read_lab_value(measure, result, default_unit, decimal_mark)
    answer = _read_answer(measure, result) if measure.name in ANSWER_MEASUREMENTS else None
    return answer or _read_quantity(measure, result, default_unit, decimal_mark)
