"""Dates the notes of a record that was read from files, and resolves `--since` against them."""

import re
from contextlib import suppress
from datetime import datetime, time
from pathlib import Path
from zoneinfo import ZoneInfo

from tocsin.common.errors import SetupError
from tocsin.pipeline.digests.patient_record import PatientRecord
from tocsin_schemas.records import Note

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_TIME = r"(?:(?:[T_ -]|,? at |, )?(?P<hour>\d\d?)[:-]?(?P<minute>\d\d)(?::?\d\d)?(?: ?(?P<meridiem>[ap])m\b)?)?"
# 05/04/2026 is not read, because the order of its day and month is unknown.
_DATE_PATTERNS = [
    re.compile(rf"(?<!\d){pattern}{_TIME}", re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}[-/]?(?P<month>\d\d)[-/]?(?P<day>\d\d)",
        rf"(?P<day>\d\d?)[ -]{_MONTH}[ -]{_YEAR}",
        rf"{_MONTH} (?P<day>\d\d?),? {_YEAR}",
    )
]
_DATE_LABEL = re.compile(r"\W*(?:(?:note |service )?date(?: of service|/time)?|dos|written|signed) ?:", re.IGNORECASE)
_OTHER_DATE = re.compile(r"birth|born|dob|admit|admission date|mrn|\bid\b|\.\s*$", re.IGNORECASE)
_MAX_HEADER_LINES, _MAX_HEADER_CHARACTERS, _MAX_TITLE_WORDS = 8, 1000, 10


def _parse_date(text: str, timezone: ZoneInfo) -> datetime | None:
    for match in filter(None, (pattern.search(text) for pattern in _DATE_PATTERNS)):
        month = int(match["month"]) if match["month"].isdigit() else _MONTHS.index(match["month"].lower()) + 1
        hour = int(match["hour"] or 0)
        if meridiem := match["meridiem"]:
            hour = hour % 12 + 12 * (meridiem.lower() == "p")
        with suppress(ValueError):
            return datetime(
                int(match["year"]), month, int(match["day"]), hour, int(match["minute"] or 0), tzinfo=timezone
            )
    return None


def _find_note_date(note: Note, timezone: ZoneInfo) -> datetime | None:
    """Return the date in the file name, or on a "Date:" line of the header, or in the title."""
    lines = note.text[:_MAX_HEADER_CHARACTERS].strip().splitlines()[:_MAX_HEADER_LINES]
    titles = [line for line in lines[:1] if len(line.split()) <= _MAX_TITLE_WORDS and not _OTHER_DATE.search(line)]
    texts = (Path(note.name).name, *filter(_DATE_LABEL.match, lines), *titles)
    return next(filter(None, (_parse_date(text, timezone) for text in texts)), None)


def add_note_dates(record: PatientRecord, timezone: ZoneInfo) -> PatientRecord:
    dates = [_find_note_date(note, timezone) for _, note in record.notes]
    # If one note of a day has no time, all times of that day are dropped, so its notes stay in name order.
    untimed_days = {date.date(): date for date in dates if date and date.time() == time.min}
    notes = [
        (index, note.model_copy(update={"written": date and untimed_days.get(date.date(), date)}))
        for (index, note), date in zip(record.notes, dates, strict=True)
    ]
    return record._replace(notes=notes)


def parse_since_time(text: str, timezone: ZoneInfo) -> float:
    try:
        since = datetime.fromisoformat(text)
    except ValueError:
        raise SetupError("--since takes a time such as 2026-05-04T13:30, or the name of a note") from None
    return (since if since.tzinfo else since.replace(tzinfo=timezone)).timestamp()


def find_cutoff_index(record: PatientRecord, since: str, timezone: ZoneInfo) -> float:
    """Return the index of the note named `since`, or of the last that is dated no later, or else -1."""
    paths = [Path(note.name) for _, note in record.notes]
    if matching_indexes := [index for index, path in enumerate(paths) if since in (str(path), path.name, path.stem)]:
        return matching_indexes[-1]
    cutoff_time = parse_since_time(since, timezone)
    dates = [date for _, note in record.notes if (date := _find_note_date(note, timezone))]
    if len(dates) < len(paths):
        raise SetupError("a file has no date in its name, as in 2026-05-04.txt; give --since a note's name instead")
    return max((index for index, date in enumerate(dates) if date.timestamp() <= cutoff_time), default=-1)
