"""Converts OBX segments to observations in canonical units."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from tocsin.adapters.hl7.context import ParseContext
from tocsin.adapters.hl7.times import Timestamp
from tocsin.adapters.hl7.tokenizer import MAX_VALUE_LENGTH, Message, Segment
from tocsin.adapters.results.reader import read_result
from tocsin.adapters.results.types import CodedResult, Coding, Notice, ParsedResult, UnreadResult
from tocsin.common.clock import DAY_S
from tocsin.config.code_map import LocalCode
from tocsin.domain.measurements.specimens import Specimen
from tocsin.domain.patients.facts import Observation, Status

_NUMERIC_TEXT = re.compile(r"[<>=^ ]*[+-]?[\d.,]+(?: ?\^?/\^? ?[\d.,]+)? *")
_CODED_TYPES = ("CE", "CWE", "CNE", "CF")
_MAX_REPETITIONS = 20


class ObservationRequest(NamedTuple):
    """The OBR fields that its OBX segments inherit."""

    order_number: str
    time: Timestamp | None
    issued_at: float
    status: Status | None


def is_numeric(obx: Segment) -> bool:
    return len(obx) > 5 and (obx[2] in ("NM", "SN") or (obx[2] in ("ST", "") and bool(_NUMERIC_TEXT.fullmatch(obx[5]))))


def _read_repetitions(message: Message, obx: Segment, field: int) -> list[list[str]]:
    repetitions = message.get_repetitions(obx, field)[:_MAX_REPETITIONS]
    return [repetition.split(message.delimiters.component) for repetition in repetitions]


def _read_codings(message: Message, obx: Segment, field: int) -> tuple[Coding, ...]:
    """Return the primary and the alternate coding of each repetition of `field`."""
    triplets = (
        [message.get_component(components, first_component + offset)[:MAX_VALUE_LENGTH] for offset in range(3)]
        for components in _read_repetitions(message, obx, field)
        for first_component in (1, 4)
    )
    return tuple(Coding(code, system, text) for code, text, system in triplets if code or text)


def _read_value_text(message: Message, obx: Segment) -> str:
    """Return OBX-5, with the components of a structured numeric (`>^200`, `^90^/^55`) joined by spaces."""
    components = message.get_components(obx, 5)
    if len(components) == 1:
        return message.get_component(components)
    return " ".join(message.get_component(components, position) for position in range(1, 5)).strip()


def _read_units(message: Message, obx: Segment) -> tuple[str, ...]:
    """The first component may be a local code, or half of a unit with an unescaped caret such as 10^9/L."""
    components = message.get_components(obx, 6)
    code, text, alternate_code, alternate_text = (
        message.get_component(components, item)[:MAX_VALUE_LENGTH] for item in (1, 2, 4, 5)
    )
    if code.endswith("10") and text[:1].isdigit():
        return (f"{code}^{text}",)
    return tuple(filter(None, (code, text, alternate_code, alternate_text)))


def _read_status(context: ParseContext, obx: Segment, order_status: Status | None) -> Status:
    status = context.read_status(obx, 11) or order_status or Status.FINAL
    return Status.CORRECTED if status is Status.FINAL and order_status is Status.CORRECTED else status


def _read_valueless_result(
    context: ParseContext, obx: Segment, order_status: Status | None, specimen: Specimen | None
) -> CodedResult:
    message = context.message
    methods = (coding for field in (17, 20) for coding in _read_codings(message, obx, field))
    return CodedResult(
        source=context.source,
        codings=_read_codings(message, obx, 3),
        units=_read_units(message, obx),
        sub_id=message.get_value(obx, 4),
        flags=tuple(message.get_component(components) for components in _read_repetitions(message, obx, 8)),
        specimen=specimen,
        methods=tuple(coding.text or coding.code for coding in methods),
        status=_read_status(context, obx, order_status),
    )


def _add_value(message: Message, obx: Segment, result: CodedResult) -> CodedResult:
    if message.get_value(obx, 2).upper() in _CODED_TYPES:
        return replace(result, answers=_read_codings(message, obx, 5))
    return replace(result, value=_read_value_text(message, obx))


def parse_obx_segments(
    context: ParseContext, segments: list[Segment], order_status: Status | None, specimen: Specimen | None = None
) -> list[ParsedResult]:
    """Bedside monitors repeat a few hundred distinct results, so they are cached with and without their value."""
    results, get_cached = [], context.cache.get
    for obx in segments:
        fields = obx[2:] if len(obx) <= 12 else obx[2:12] + obx[17:21:3]
        key = ("OBX", order_status, specimen, *fields)
        if (parsed := get_cached(key)) is None:
            valueless_key = ("valueless OBX", order_status, specimen, *fields[:3], *fields[4:])
            valueless_result = get_cached(valueless_key) or context.cache_value(
                valueless_key, _read_valueless_result(context, obx, order_status, specimen)
            )
            result = _add_value(context.message, obx, valueless_result)
            parsed = read_result(result, context.registry.code_map, context.sender.decimal_mark)
            context.cache_value(key, parsed)
        results.append(parsed)
    return results


def resolve_time(context: ParseContext, obx: Segment, request: ObservationRequest) -> tuple[float, tuple[str, ...]]:
    obx_time = context.read_timestamp(obx, 14)
    if obx_time:
        is_date_of_request = (
            "day_precision" in obx_time.flags and request.time and 0 <= request.time.time - obx_time.time < DAY_S
        )
        if not is_date_of_request:
            return obx_time.time, obx_time.flags
    fallback_flags = ("time_assumed",) if obx_time is None and context.message.get_value(obx, 14) else ()
    if request.time:
        return request.time.time, request.time.flags + fallback_flags
    return context.sent_at, ("time_assumed",)


def record_unread(context: ParseContext, obx: Segment, reason: str, measure: str = "") -> None:
    code, text, system = (context.message.get_value(obx, 3, component) for component in (1, 2, 3))
    local_code = LocalCode(context.source, code or text, system, text, context.message.get_value(obx, 6))
    context.notices.append(Notice(reason, measure))
    context.unmapped.append(UnreadResult(local_code, "", "", reason, measure))


def build_observations(
    context: ParseContext, results: Iterable[tuple[Segment, ParsedResult]], request: ObservationRequest
) -> list[Observation]:
    """Return the observations of each parsed OBX in `results`, and record its notices in `context`."""
    observations: list[Observation] = []
    order_number, order_time, issued_at, _ = request
    max_time = context.max_time
    for obx, parsed in results:
        if parsed.values:
            if order_time and (len(obx) <= 14 or not obx[14]):
                time, flags = order_time.time, order_time.flags
            else:
                time, flags = resolve_time(context, obx, request)
            if time > max_time:
                record_unread(context, obx, "future_time", parsed.values[0].name)
                continue
            observations += parsed.build_observations(time, issued_at, order_number, flags)
        if parsed.notices:
            context.notices += parsed.notices
            context.unmapped += parsed.unread
    return observations
