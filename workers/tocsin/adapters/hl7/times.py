"""Parses and formats HL7 DTM and DICOM DT values, which share a format."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple

from tocsin.common.clock import HOUR_S

_TIME = re.compile(r"(\d{4})(\d\d)?(\d\d)?(\d\d)?(\d\d)?(?:(\d\d)(\.\d*)?)?\s*(?:([+-])(\d\d):?(\d\d)|(Z))?", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?!\d)")
_VALID_YEARS = range(1850, 9000)


class Timestamp(NamedTuple):
    time: float
    offset: tzinfo | None
    """The UTC offset in the text, or None if it has none."""
    flags: tuple[str, ...]
    second_occurrence: float | None = None
    """The later interpretation of a local time that a daylight saving change makes ambiguous."""

    def resolve_occurrence(self, received_at: float | None) -> float:
        """Return `second_occurrence` if it is in the hour before `received_at`, and otherwise `time`."""
        if self.second_occurrence and received_at and 0 <= received_at - self.second_occurrence < HOUR_S:
            return self.second_occurrence
        return self.time


def _match_timestamp(text: str) -> re.Match[str] | None:
    if _ISO_DATE.match(text):
        text = text[:10].replace("-", "") + text[11:].replace(":", "")
    return _TIME.fullmatch(text)


@lru_cache(maxsize=4096)
def parse_timestamp(text: str, zone: tzinfo) -> Timestamp | None:
    """Parse `text`, in `zone` unless it has a UTC offset. Return None unless it has at least a valid date."""
    match = _match_timestamp(text)
    if match is None:
        return None
    year, month, day, hour, minute, second, fraction, sign, offset_hours, offset_minutes, zulu = match.groups()
    if day is None or int(year) not in _VALID_YEARS:
        return None
    try:
        offset = UTC if zulu else None
        if sign:
            offset = timezone(timedelta(hours=int(sign + offset_hours), minutes=int(sign + offset_minutes)))
        # Some systems write midnight as hour 24 of the day before.
        days, hours = (1, 0) if hour == "24" else (0, int(hour or 0))
        local_time = datetime(
            int(year), int(month), int(day), hours, int(minute or 0), int(second or 0), tzinfo=offset or zone
        )
    except ValueError:
        return None
    local_time += timedelta(days=days, seconds=float(f"0{fraction or ''}"))
    flags = () if minute else ("hour_precision",) if hour else ("day_precision",)
    first_occurrence = local_time.timestamp()
    other_occurrence = first_occurrence if offset else local_time.replace(fold=1).timestamp()
    if other_occurrence == first_occurrence:
        return Timestamp(first_occurrence, offset, flags)
    return Timestamp(
        first_occurrence,
        None,
        (*flags, "uncertain_time"),
        other_occurrence if other_occurrence > first_occurrence else None,
    )


@lru_cache(maxsize=4096)
def parse_date(text: str) -> str | None:
    """Return YYYY, YYYY-MM or YYYY-MM-DD, at the precision of `text`, or None if it is invalid."""
    match = _match_timestamp(text)
    if match is None or parse_timestamp(f"{match[1]}{match[2] or '01'}{match[3] or '01'}", UTC) is None:
        return None
    return "-".join(part for part in match.groups()[:3] if part)


def format_timestamp(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y%m%d%H%M%S+0000")
