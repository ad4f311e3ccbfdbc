"""Converts an Observation and its components to values in canonical units."""

from operator import attrgetter
from typing import NamedTuple

from tocsin.adapters.fhir.datatypes import MAX_VALUE_LENGTH, Concept, Quantity
from tocsin.adapters.fhir.resources import Component, Observation, encode_json
from tocsin.adapters.results.reader import read_result
from tocsin.adapters.results.types import CodedResult, Coding, ParsedResult
from tocsin.config.senders import SenderRegistry
from tocsin.domain.measurements.specimens import Specimen
from tocsin.domain.patients.facts import Status

STATUSES = {
    "registered": Status.PRELIMINARY,
    "partial": Status.PRELIMINARY,
    "preliminary": Status.PRELIMINARY,
    "unknown": Status.PRELIMINARY,
    "final": Status.FINAL,
    "amended": Status.CORRECTED,
    "corrected": Status.CORRECTED,
    "appended": Status.CORRECTED,
    "cancelled": Status.NOT_OBTAINED,
    "entered-in-error": Status.WITHDRAWN,
}
# Codes of data-absent-reason that say on which side of the measuring range the value lies.
_RANGE_FLAGS = {"positive-infinity": ">", "negative-infinity": "<"}
_MAX_CACHE_ENTRIES, _MAX_CACHE_KEY_BYTES = 8192, 4096
_get_content = attrgetter(*Component.__struct_fields__, "component", "method", "body_site", "device")


class _Value(NamedTuple):
    value: str | float = ""
    answers: tuple[Coding, ...] = ()
    comparator: str = ""
    units: tuple[str, ...] = ()


def read_status(status_code: str, observation: Observation) -> Status:
    status = STATUSES.get(status_code, Status.FINAL)
    # A monitor's value is preliminary until a nurse validates it. HL7 v2 sends those as R.
    return Status.UNVERIFIED if status is Status.PRELIMINARY and observation.device else status


def _read_codings(concept: Concept) -> tuple[Coding, ...]:
    text = concept.text[:MAX_VALUE_LENGTH]
    codings = tuple(Coding(item.code, item.system, item.display[:MAX_VALUE_LENGTH] or text) for item in concept.coding)
    return (*codings, Coding("", "", text)) if text and all(item.text != text for item in codings) else codings


def _format_quantities(first: Quantity, separator: str, second: Quantity) -> _Value:
    text = separator.join("" if item.value is None else str(item.value) for item in (first, second))
    return _Value(text, units=tuple(filter(None, (first.code, first.unit))))


def _read_value(item: Observation | Component) -> _Value:
    if (quantity := item.value_quantity) and quantity.value is not None:
        return _Value(quantity.value, (), quantity.comparator, tuple(filter(None, (quantity.code, quantity.unit))))
    if item.value_codeable_concept:
        return _Value(answers=_read_codings(item.value_codeable_concept))
    if item.value_integer is not None:
        return _Value(str(item.value_integer))
    if item.value_boolean is not None:
        return _Value("true" if item.value_boolean else "false")
    if item.value_ratio:
        return _format_quantities(item.value_ratio.numerator, "/", item.value_ratio.denominator)
    if item.value_range:
        low, high = item.value_range.low, item.value_range.high
        if (low.value is None) == (high.value is None):
            return _format_quantities(low, " to ", high)
        bound, comparator = (high, "<=") if low.value is None else (low, ">=")
        return _read_value(Component(value_quantity=Quantity(bound.value, comparator, bound.unit, bound.code)))
    has_other_value = item.value_sampled_data or item.value_period or item.value_date_time or item.value_time
    return _Value(item.value_string.strip()[:MAX_VALUE_LENGTH] or ("(time or waveform)" if has_other_value else ""))


def read_results(
    observation: Observation, status: Status, specimen: Specimen | None, sender: str, registry: SenderRegistry
) -> list[ParsedResult]:
    """Return the result of each component, and that of the Observation itself unless it is only their panel."""
    # Monitors repeat a few hundred distinct results, so the cache hit rate is high.
    cache = registry.get_dialect_cache(sender, "FHIR")
    key = encode_json((status, specimen, _get_content(observation)))
    if (results := cache.get(key)) is None:
        results = _read_uncached(observation, status, specimen, sender, registry)
        if len(cache) >= _MAX_CACHE_ENTRIES:
            cache.clear()
        if len(key) <= _MAX_CACHE_KEY_BYTES:
            cache[key] = results
    return results


def _read_uncached(
    observation: Observation, status: Status, specimen: Specimen | None, sender: str, registry: SenderRegistry
) -> list[ParsedResult]:
    device = observation.device.display[:MAX_VALUE_LENGTH] if observation.device else ""
    methods = (*observation.method.texts, *observation.body_site.texts, *filter(None, [device]))
    decimal_mark, results = registry.get_sender(sender).decimal_mark, []
    items: list[Observation | Component] = [observation, *observation.component]
    for item in items:
        value = _read_value(item)
        has_value = value != _Value()
        if item is observation and observation.component and not has_value:
            continue
        flags = [code for concept in item.interpretation for code in concept.codes]
        if item.data_absent_reason:
            flags += filter(None, map(_RANGE_FLAGS.get, item.data_absent_reason.codes))
        is_absent = not has_value and status is not Status.WITHDRAWN
        result = CodedResult(
            sender,
            _read_codings(item.code),
            *value,
            flags=tuple(flags),
            specimen=specimen,
            methods=methods if item is observation else (*methods, *observation.code.texts),
            status=Status.NOT_OBTAINED if is_absent and status is not Status.CORRECTED else status,
        )
        results.append(read_result(result, registry.code_map, decimal_mark))
    return results
