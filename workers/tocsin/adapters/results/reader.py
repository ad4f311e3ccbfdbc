"""Converts one coded result to values in canonical units."""

import re
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from tocsin.adapters.results.types import (
    METHOD_ASSUMED,
    UNMAPPED_CODE,
    CodedResult,
    Coding,
    Notice,
    ParsedResult,
    ParsedValue,
    UnreadResult,
)
from tocsin.adapters.results.values import Value, read_activity, read_value
from tocsin.config.code_map import IGNORE, REPORT, CodeMap, LocalCode
from tocsin.domain.measurements.codes import BLOOD_PRESSURE, find_term
from tocsin.domain.measurements.doses import parse_dose_unit
from tocsin.domain.measurements.drugs import find_drug
from tocsin.domain.measurements.interpretations import find_range_direction, is_flagged_invalid
from tocsin.domain.measurements.methods import AMOUNT, INVASIVE, PLEURAL, SATURATION, SKIN, detect_method, get_rank
from tocsin.domain.measurements.specimens import Specimen, classify_specimen
from tocsin.domain.measurements.units import InvalidValueError
from tocsin.domain.patients.facts import Status
from tocsin_schemas.vocabulary import INFUSIONS, MEASURES

_MAX_UNREAD_TEXT_LENGTH = 100
_VESSELS = (Specimen.VENOUS, Specimen.CAPILLARY, Specimen.ARTERIAL)
_GASES = ("ph", "paco2", "pao2", "sao2", "base_excess")
# The skin is colder than the core, so a skin probe can show fever but not hypothermia.
_MAX_UNINFORMATIVE_SKIN_CEL = 36.05
_PRESSURE_SUB_IDS = {
    name: re.compile(rf"(?:.*[\W_])?(?:{pattern})(?:[\W_].*)?", re.I)
    for name, pattern in {
        "systolic_bp": r"s|sys|syst\w*|sbp",
        "diastolic_bp": r"d|dia|dias\w*|dbp",
        "mean_bp": r"m|mean|map|mbp",
    }.items()
}
_PRESSURE_CODE_SUFFIXES = {"systolic_bp": "systolic", "diastolic_bp": "diastolic", "mean_bp": "mean"}
_RASS_NAME = re.compile(r"(?:rass|richmond\W+(?:agitation\W+sedation|ras) scale(?: \(rass\))?)(?: score)?", re.I)
_LIMIT_NAME = re.compile(r"\b(?:max|limit|goal|target|order|equivalent|urine)", re.I)
_MEAN_AFTER_DIASTOLIC = re.compile(r"([^/(]*?)\s*(?:[/(]\s*([^/()]*?)\s*\)?)?")


class _Target(NamedTuple):
    name: str
    coding: Coding
    method: str = ""
    unit: str = ""
    """The code map's default, used if the result's unit is empty or unrecognized."""
    value: float | None = None
    """The code map's replacement for the result's value."""


def _find_target(result: CodedResult, code_map: CodeMap) -> _Target | None:
    """The code map takes precedence, so that a site can override a misused standard code."""
    for coding in result.codings if code_map else ():
        local_code = (result.source, coding.code or coding.text, coding.system, coding.text)
        if mapping := code_map.find_mapping(*local_code, result.sub_id, result.value_texts):
            return _Target(mapping.name, coding, mapping.method, mapping.unit, mapping.value)
    return _find_standard_target(result.codings) or _find_named_target(result.codings, result.units)


@lru_cache(maxsize=4096)
def _find_named_target(codings: tuple[Coding, ...], units: tuple[str, ...]) -> _Target | None:
    """RASS and infusion rates have no LOINC code. A drug's name counts only with a rate per minute or hour."""
    is_rate = any((unit := parse_dose_unit(text)) and unit.period in ("min", "h") for text in units if text)
    for coding in codings:
        if _RASS_NAME.fullmatch(coding.text or coding.code):
            return _Target("rass", coding)
        if is_rate and (name := find_drug(*coding)) in INFUSIONS and not _LIMIT_NAME.search(coding.text):
            return _Target(name, coding)
    return None


@lru_cache(maxsize=4096)
def _find_standard_target(codings: tuple[Coding, ...]) -> _Target | None:
    targets = [_Target(term.measure, coding, term.method) for coding in codings if (term := find_term(*coding))]
    if not targets:
        return None
    # FHIR's vital signs profile puts a general code beside the specific one. The first code identifies the result.
    first = targets[0]
    if first.method == SATURATION and (specific := [item for item in targets if item.name == "spo2"]):
        return specific[0]._replace(coding=first.coding)
    methods = (target.method for target in targets if target.name == first.name and target.method)
    return first._replace(method=next(methods, ""))


def _resolve_specimen(target: _Target, stated: Specimen | None) -> Specimen | None:
    """A venous or capillary specimen overrides an arterial code, as analysers send one code for every sample."""
    if stated is Specimen.OTHER:
        return stated
    has_named_specimen = target.name in _GASES and target.method != SATURATION
    candidates = [stated, target.method, classify_specimen(target.coding.text) if has_named_specimen else None]
    return next((vessel for vessel in _VESSELS if vessel in candidates), stated)


@lru_cache(maxsize=4096)
def _resolve_method(
    target: _Target, stated_specimen: Specimen | None, descriptions: tuple[str, ...]
) -> tuple[_Target, str | None]:
    """Return `target` as its specimen and method refine it, and the reason that its value is unusable, if any."""
    if not MEASURES[target.name].is_lab:
        method = target.method or detect_method(target.name, (target.coding.code, *descriptions))
        return target._replace(name="pleural_drain_output" if method == PLEURAL else target.name, method=method), None
    specimen = _resolve_specimen(target, stated_specimen)
    if specimen is Specimen.OTHER:
        return target, "not_blood"
    if target.method == SATURATION and specimen is None:
        return target._replace(name="spo2"), None
    if target.name in ("pao2", "sao2") and specimen in (Specimen.VENOUS, Specimen.CAPILLARY):
        return target, "not_arterial"
    name = "pvco2" if target.name == "paco2" and specimen is Specimen.VENOUS else target.name
    has_vessel_method = specimen in _VESSELS and target.method != "derived"
    return target._replace(name=name, method=str(specimen) if has_vessel_method else target.method), None


def _split_pressures(result: CodedResult) -> dict[str, CodedResult]:
    """Return a result for each pressure in `120/80`, `120/80 (93)` or `120/80/93`, or for the one in the sub-id."""
    text = str(result.value)
    systolic, slash, remainder = text.partition("/")
    for name, pattern in () if slash else _PRESSURE_SUB_IDS.items():
        if pattern.fullmatch(result.sub_id):
            return {name: result}
    if not text and result.status not in (Status.WITHDRAWN, Status.MADE_FINAL):
        return {}
    match = _MEAN_AFTER_DIASTOLIC.fullmatch(remainder[:_MAX_UNREAD_TEXT_LENGTH].strip())
    diastolic, mean = match.groups() if match else (remainder, None)
    texts = {"systolic_bp": systolic.strip() if slash else "", "diastolic_bp": diastolic}
    if mean or result.status is Status.WITHDRAWN:
        texts["mean_bp"] = mean or ""
    return {name: replace(result, value=value) for name, value in texts.items()}


def _build_unread_result(result: CodedResult, coding: Coding, reason: str, measure: str = "") -> UnreadResult:
    unit = next(filter(None, result.units), "")
    code = LocalCode(result.source, coding.code or coding.text, coding.system, coding.text, unit)
    return UnreadResult(
        code, result.sub_id, next(iter(result.value_texts), "")[:_MAX_UNREAD_TEXT_LENGTH], reason, measure
    )


def _has_value(target: _Target, result: CodedResult) -> bool:
    if result.status is Status.NOT_OBTAINED:
        # Some analysers give a result beyond their range the status "cannot be obtained".
        return MEASURES[target.name].is_lab and bool(find_range_direction(result.flags, result.value_texts))
    return result.status not in (Status.MADE_FINAL, Status.WITHDRAWN)


def _read_usable_value(target: _Target, result: CodedResult, decimal_mark: str | None) -> Value:
    if is_flagged_invalid(result.flags):
        raise InvalidValueError("flagged_invalid")
    if target.value is not None:
        return Value(target.value)
    if target.method == AMOUNT:
        return read_activity(MEASURES[target.name], result, decimal_mark)
    value = read_value(MEASURES[target.name], result, target.unit, decimal_mark)
    if target.method == INVASIVE and value.amount:
        return Value(MEASURES[target.name].max_value)
    if target.method == SKIN and value.amount < _MAX_UNINFORMATIVE_SKIN_CEL:
        raise InvalidValueError("skin_temperature")
    is_method_assumed = target.method == SATURATION and target.name == "spo2"
    return value._replace(flags=(*value.flags, METHOD_ASSUMED)) if is_method_assumed else value


def _read_part(target: _Target, code: str, result: CodedResult, decimal_mark: str | None) -> ParsedResult:
    """An unusable value still gives a version, with the value None, because it may supersede a valid one."""
    descriptions = (*[coding.text for coding in result.codings], result.sub_id, *result.methods)
    target, reason = _resolve_method(target, result.specimen, descriptions)
    if not _has_value(target, result):
        return ParsedResult(True, (ParsedValue(target.name, None, result.status, code, result.sub_id),))
    try:
        if reason:
            raise InvalidValueError(reason)
        amount, comparator, flags = _read_usable_value(target, result, decimal_mark)
    except InvalidValueError as error:
        status = Status.WITHDRAWN if result.status is Status.CORRECTED else Status.NOT_OBTAINED
        unread = _build_unread_result(result, target.coding, str(error), target.name)
        version = ParsedValue(target.name, None, status, code, result.sub_id)
        return ParsedResult(True, (version,), (Notice(str(error), target.name),), (unread,))
    status = Status.FINAL if result.status is Status.NOT_OBTAINED else result.status
    rank = get_rank(target.name, target.method)
    return ParsedResult(True, (ParsedValue(target.name, amount, status, code, result.sub_id, comparator, flags, rank),))


def read_result(result: CodedResult, code_map: CodeMap, decimal_mark: str | None = None) -> ParsedResult:
    """Return the values of `result`, and a notice for each that is unusable. The output depends only on the inputs."""
    target = _find_target(result, code_map)
    if target is None:
        if not result.value_texts:
            return ParsedResult(False)
        coding = next((coding for coding in result.codings if coding.code or coding.text), Coding(""))
        return ParsedResult(False, (), (Notice(UNMAPPED_CODE),), (_build_unread_result(result, coding, UNMAPPED_CODE),))
    if target.name in (IGNORE, REPORT):
        return ParsedResult(target.name == IGNORE, is_report_text=target.name == REPORT)
    if any(result.flags):
        result = replace(result, flags=tuple(flag.upper() for flag in result.flags))
    if result.status is Status.MADE_FINAL and result.value_texts:
        result = replace(result, status=Status.FINAL)
    code = target.coding.code or target.coding.text
    if target.name != BLOOD_PRESSURE:
        parsed = _read_part(target, code, result, decimal_mark)
        return replace(parsed, depends_on_specimen=True) if MEASURES[target.name].is_lab else parsed
    parts = [
        _read_part(target._replace(name=name), f"{code}/{_PRESSURE_CODE_SUFFIXES[name]}", part, decimal_mark)
        for name, part in _split_pressures(result).items()
    ]
    unread = [
        _build_unread_result(result, target.coding, notice.reason, target.name)
        for part in parts
        for notice in part.notices
    ]
    return ParsedResult(
        True,
        tuple(value for part in parts for value in part.values),
        tuple(notice for part in parts for notice in part.notices),
        tuple(unread[:1]),
    )
