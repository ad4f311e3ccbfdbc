"""A site's ground truth for reports, exports and backtests: one patient, condition and onset time per CSV row."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tocsin.common.csv_reader import read_rows
from tocsin.common.errors import SetupError
from tocsin_models.common.csv_header import normalize_name
from tocsin_models.common.spreadsheet_times import AmbiguousDateError, DateOrder, parse_spreadsheet_time

DEATH = "death"
_COLUMNS = ("patient", "condition", "onset")
_MAX_QUOTED_CHARACTERS = 64


class Onset(NamedTuple):
    patient: str
    condition: str
    time: float


class OnsetCounts(NamedTuple):
    """What became of the rows of the outcomes file. The commands print the field names as JSON keys."""

    rows: int
    used: int
    outside_period: int
    unknown_patient: int
    duplicate: int

    def format_message(self) -> str:
        return (
            f"Used {self.used} of {self.rows} outcome rows. Omitted: {self.unknown_patient} of patients not in the "
            f"database, {self.outside_period} outside the period, {self.duplicate} duplicates."
        )


def _parse_onset_time(text: str, timezone: ZoneInfo, date_order: DateOrder | None) -> float:
    try:
        time = parse_spreadsheet_time(text, date_order)
    except AmbiguousDateError:
        raise ValueError(
            "the order of the onset's day and month is ambiguous; "
            f"give --date-order {' or --date-order '.join(DateOrder)}, or write it as 2026-05-04 13:30"
        ) from None
    except ValueError:
        order_note = f" with --date-order {date_order}" if date_order else ""
        raise ValueError(f"the onset is not a valid date and time{order_note}; write it as 2026-05-04 13:30") from None
    return (time if time.tzinfo else time.replace(tzinfo=timezone)).timestamp()


def _find_condition(text: str, conditions_by_spelling: dict[str, str]) -> str:
    if condition := conditions_by_spelling.get(spelling := normalize_name(text)):
        return condition
    if close_matches := difflib.get_close_matches(spelling[:_MAX_QUOTED_CHARACTERS], conditions_by_spelling, 1):
        advice = f"did you mean {conditions_by_spelling[close_matches[0]]}?"
    else:
        advice = f"the conditions are {', '.join(sorted({*conditions_by_spelling.values()}))}."
    raise ValueError(
        f"unknown condition {text[:_MAX_QUOTED_CHARACTERS]!r}; {advice} Declare a site's own with --outcome NAME"
    )


def read_onsets(
    path: Path, timezone: ZoneInfo, conditions: Collection[str], date_order: DateOrder | None = None
) -> Iterator[Onset]:
    """Raises SetupError for the first invalid row, which includes one whose condition is not in `conditions`."""
    conditions_by_spelling = {normalize_name(condition): condition for condition in sorted(conditions)}
    conditions_by_spelling |= dict.fromkeys((DEATH, "mortality"), DEATH)
    for line_number, row in read_rows(path, "the outcomes", _COLUMNS):
        patient, condition, onset = (row.get(name, "") for name in _COLUMNS)
        if not any((patient, condition, onset)) or onset.lower() == "onset":
            continue
        try:
            row.check_encoding(*_COLUMNS)
            if "/" not in patient or not condition:
                raise ValueError("the row needs a patient, written AUTHORITY/ID, and a condition")
            yield Onset(
                patient,
                _find_condition(condition, conditions_by_spelling),
                _parse_onset_time(onset, timezone, date_order),
            )
        except ValueError as error:
            raise SetupError(f"{path}, line {line_number}: {error}") from None


def _fold_authority(patient: str) -> tuple[str, str]:
    authority, _, identifier = patient.partition("/")
    return authority.strip().casefold(), identifier.strip()


def match_onsets(
    onsets: Sequence[Onset], surviving_ids: Mapping[str, str], since: float, until: float
) -> tuple[list[Onset], OnsetCounts]:
    """Return the period's onsets under their surviving ids. An authority may be in another case, if that is unique."""
    keys_by_spelling = defaultdict(list)
    for patient in surviving_ids:
        keys_by_spelling[_fold_authority(patient)].append(patient)
    period_onsets, matched_onsets = [onset for onset in onsets if since <= onset.time < until], []
    for onset in period_onsets:
        keys = [onset.patient] if onset.patient in surviving_ids else keys_by_spelling[_fold_authority(onset.patient)]
        if len(keys) == 1:
            matched_onsets.append(onset._replace(patient=surviving_ids[keys[0]]))
    distinct_onsets = sorted(set(matched_onsets))
    return distinct_onsets, OnsetCounts(
        rows=len(onsets),
        used=len(distinct_onsets),
        outside_period=len(onsets) - len(period_onsets),
        unknown_patient=len(period_onsets) - len(matched_onsets),
        duplicate=len(matched_onsets) - len(distinct_onsets),
    )
