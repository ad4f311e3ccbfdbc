"""Parses dates with times as spreadsheets write them. The order of day and month is never guessed."""

import re
from contextlib import suppress
from datetime import date, datetime
from enum import StrEnum


class DateOrder(StrEnum):
    MONTH_FIRST = "month-first"
    DAY_FIRST = "day-first"


class AmbiguousDateError(ValueError):
    """The date starts with two numbers, and no date order was given."""


_DATE_AND_TIME = re.compile(
    r"(?P<date>.+?)(?:,? (?:at )?|T)(?P<hour>\d{1,2})(?P<clock>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?"
    r"(?:(?P<meridiem>[AP])\.?M\.?)? ?(?P<offset>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?",
    re.IGNORECASE,
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_UNAMBIGUOUS_FORMATS = (
    "%Y %m %d",
    *(f"{day_and_month} {year}" for day_and_month in ("%d %b", "%d %B", "%b %d", "%B %d") for year in ("%Y", "%y")),
    *("%Y %b %d", "%Y %B %d"),
)
_FORMATS_BY_ORDER = {DateOrder.MONTH_FIRST: ("%m %d %Y", "%m %d %y"), DateOrder.DAY_FIRST: ("%d %m %Y", "%d %m %y")}


def _parse_date(text: str, order: DateOrder | None) -> date:
    fields = " ".join(re.findall(r"\d+|[a-z]+", _WEEKDAY.sub("", text.lower()))).replace("sept ", "sep ")
    formats: tuple[str, ...] = _UNAMBIGUOUS_FORMATS
    if re.fullmatch(r"\d\d? \d\d? \d\d(?:\d\d)?", fields):
        if order is None:
            raise AmbiguousDateError
        formats = _FORMATS_BY_ORDER[order]
    for date_format in formats:
        with suppress(ValueError):
            return datetime.strptime(fields, date_format).date()  # noqa: DTZ007
    raise ValueError


def parse_spreadsheet_time(text: str, order: DateOrder | None = None) -> datetime:
    """Return a naive time unless `text` has an offset. Raises ValueError, also for a date without a time.

    The error's own message may quote `text`, so do not show it.
    """
    if not (match := _DATE_AND_TIME.fullmatch(" ".join(text.split()))):
        raise ValueError
    day, hour = _parse_date(match["date"], order), int(match["hour"])
    if match["meridiem"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (match["meridiem"].upper() == "P")
    offset = re.sub("(?i)z|utc|gmt", "Z", match["offset"] or "")
    return datetime.fromisoformat(f"{day}T{hour:02}{match['clock']}{offset}")
