"""Describes a sender's clock error and its remedy, for the board and `doctor`."""

from typing import NamedTuple

from tocsin.common.clock import HOUR_S

WARNING_OFFSET_S = 300
_TIME_ZONE_STEP_S = HOUR_S / 2
_TIME_ZONE_TOLERANCE_S = 120
_MAX_TIME_ZONE_DIFFERENCE_S = 26 * HOUR_S


class ClockWarning(NamedTuple):
    detail: str
    remedy: str


def _format_offset(offset_s: float) -> str:
    hours, minutes = divmod(round(abs(offset_s) / 60), 60)
    duration = " ".join(f"{count} {unit}" for count, unit in ((hours, "h"), (minutes, "min")) if count)
    return f"{duration} {'behind' if offset_s < 0 else 'ahead'}"


def _is_time_zone_difference(offset_s: float) -> bool:
    step_count = round(offset_s / _TIME_ZONE_STEP_S)
    is_step_multiple = abs(offset_s - step_count * _TIME_ZONE_STEP_S) <= _TIME_ZONE_TOLERANCE_S
    return is_step_multiple and abs(offset_s) <= _MAX_TIME_ZONE_DIFFERENCE_S


def build_clock_warning(
    sender: str, message_offset_s: float, bus_offset_s: float, has_future_values: bool
) -> ClockWarning | None:
    details, remedies = [], []
    timezone_remedy = (
        f"Set `timezone`, or `sources.{sender}.timezone`, to the zone of its times, and restart the workers."
    )
    if abs(message_offset_s) > WARNING_OFFSET_S:
        details.append(f"The clock of {sender} is {_format_offset(message_offset_s)}.")
        remedies.append(
            timezone_remedy if _is_time_zone_difference(message_offset_s) else "Correct the sender's clock."
        )
    elif has_future_values:
        remedies.append(f"Check OBR-7 and OBX-14. {timezone_remedy}")
    if has_future_values:
        details.append(f"Values from {sender} are dated in the future, and are dropped.")
        remedies.append("Then recover the dropped values with `tocsin reprocess`.")
        if message_offset_s > WARNING_OFFSET_S and not _is_time_zone_difference(message_offset_s):
            remedies.append("Run it with `limits.clock_skew_s` above the offset.")
    if abs(bus_offset_s) > WARNING_OFFSET_S:
        details.append(f"The bus timestamps of {sender} are {_format_offset(bus_offset_s)}.")
        remedies.append("Correct the producer's clock. If it is correct, intake is lagging: add a worker.")
    return ClockWarning(" ".join(details), " ".join(remedies)) if details else None
