"""Reads timestamped events into an hourly cohort, with the same binning as the risk stage."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tocsin_models.common.csv_columns import ColumnType
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.parquet import read_split, read_table
from tocsin_models.common.progress import STDERR
from tocsin_models.risk.cohort import Cohort, Head, Ints, build_demographic_groups
from tocsin_models.risk.features import Floats
from tocsin_models.risk.labels import OUTCOME_RULES, find_onsets
from tocsin_schemas.tensors import IMAGE_PREFIX, PERSON_COLUMNS
from tocsin_schemas.vocabulary import MEASURES

NOTE_EVENT = "note"
_MAX_STAY_HOURS = 24 * 366
_COLUMN_TYPES = {
    "stay_id": ColumnType.IDENTIFIER,
    "patient_id": ColumnType.IDENTIFIER,
    "time": ColumnType.TIME,
    "followed_until": ColumnType.TIME,
    "value": ColumnType.NUMBER,
}


class HourlyGrid(NamedTuple):
    columns: list[str]
    values: Floats
    starts: Ints
    first_hours: NDArray[Any]


def bin_events(
    stays: Ints, hours: NDArray[Any], names: pa.Array, values: NDArray[Any], last_hour: int | None = None
) -> HourlyGrid:
    """Assign each event to the hour that ends at or after it. `stays` holds zero-based indices without gaps."""
    encoded = pc.dictionary_encode(names.fill_null(""))
    distinct_names, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    columns = [name for name in (*MEASURES, *PERSON_COLUMNS) if name in distinct_names]
    columns += sorted(name for name in distinct_names if name.startswith(IMAGE_PREFIX))
    column = np.array([columns.index(name) if name in columns else -1 for name in distinct_names])[codes]
    ranges = np.array(
        [
            (measure.min_value, measure.max_value) if (measure := MEASURES.get(name)) else (0, np.inf)
            for name in distinct_names
        ]
    )[codes]
    is_usable = (column >= 0) & (values >= ranges[:, 0]) & (values <= ranges[:, 1])
    is_demographic = np.isin(distinct_names, PERSON_COLUMNS)[codes]
    is_timed = (is_usable & ~is_demographic) | np.equal(distinct_names, NOTE_EVENT)[codes]
    stay_count, hour = int(stays.max()) + 1, np.ceil(hours - 1e-9).astype(np.int64)
    first_hours = np.full(stay_count, hour.max())
    last_hours = np.full(stay_count, hour.min() if last_hour is None else last_hour)
    np.minimum.at(first_hours, stays[is_timed], hour[is_timed])
    np.maximum.at(last_hours, stays[is_timed], hour[is_timed])
    if (lengths := np.maximum(last_hours - first_hours + 1, 1)).max() > _MAX_STAY_HOURS:
        raise ModelInputError(f"a stay spans more than {_MAX_STAY_HOURS} hours; give each admission its own stay_id")
    starts = np.r_[0, np.cumsum(lengths)]
    rows = starts[stays] + np.where(is_demographic, 0, hour - first_hours[stays])
    cells, size = (rows * len(columns) + column)[is_usable], starts[-1] * len(columns)
    totals, counts = (
        np.bincount(cells, weights, size).reshape(starts[-1], -1) for weights in (values[is_usable], None)
    )
    is_additive = [name in MEASURES and MEASURES[name].is_additive for name in columns]
    grid = np.where(counts > 0, totals / np.where(is_additive, 1, counts.clip(1)), np.nan).astype(np.float32)
    for column_index in (column_index for column_index, name in enumerate(columns) if name in PERSON_COLUMNS):
        grid[:, column_index] = np.repeat(grid[starts[:-1], column_index], lengths)
    return HourlyGrid(columns, grid, starts, first_hours)


def find_rule_onsets(hours: Sequence[float], names: Sequence[str], values: Sequence[float]) -> dict[str, list[int]]:
    """Return the onset hours of each outcome that has a rule, from the events of one stay."""
    grid = bin_events(np.zeros(len(hours), np.int64), np.array(hours), pa.array(names), np.array(values, float))
    cohort = Cohort("", grid.columns, grid.values, grid.starts, np.zeros(1), {})
    return {
        outcome: (grid.first_hours[0] + np.flatnonzero(find_onsets(cohort, outcome))).tolist()
        for outcome in OUTCOME_RULES
    }


def _convert_to_hours(times: pa.ChunkedArray, table: Path) -> NDArray[np.float64]:
    if pa.types.is_timestamp(times.type):
        times = pc.divide(
            times.cast(pa.timestamp("us", times.type.tz), safe=False).cast(pa.int64()).cast(pa.float64(), safe=False),
            3.6e9,
        )
    elif not (pa.types.is_floating(times.type) or pa.types.is_integer(times.type) or pa.types.is_null(times.type)):
        raise ModelInputError(f"the times of {table} must be timestamps, or numbers of hours")
    return np.asarray(times.cast(pa.float64()).to_numpy(), np.float64)


def _compute_labels(head: Head, row_hours: NDArray[Any], onset: NDArray[Any], follow_up_end: NDArray[Any]) -> Floats:
    """Return hourly labels: NaN from the onset on, and where the horizon extends past the end of follow-up."""
    is_within_follow_up = np.isnan(follow_up_end) | (row_hours + head.hours <= follow_up_end) | np.isinf(head.hours)
    labels = np.select(
        [onset <= row_hours, onset <= row_hours + head.hours, is_within_follow_up], [np.nan, 1, 0], np.nan
    )
    return labels.astype(np.float32)


def _report_unknown_names(events: Path, names: pa.Array, columns: Sequence[str]) -> None:
    unknown_names = names.filter(pc.invert(pc.is_in(names, pa.array([*columns, NOTE_EVENT]))))
    if len(unknown_names):
        STDERR.print(
            f"{events}: ignoring names that are not measurements in {len(unknown_names)} rows, "
            f"such as {str(unknown_names[0])[:40]!r}",
            markup=False,
        )


def _read_patient_ids(table: pa.Table, stays: Ints) -> NDArray[Any]:
    """Return each stay's `patient_id`, or else its `stay_id`, so that a readmitted patient counts once."""
    first_rows = table.take(np.unique(stays, return_index=True)[1])
    columns = (first_rows[name].cast(pa.string()) for name in ("patient_id", "stay_id") if name in table.column_names)
    return np.array(pc.coalesce(*columns).to_pylist())


def read_events(events: Path, outcomes: Path, split: str, heads: Sequence[Head]) -> Cohort:
    table = read_split(events, split, ["stay_id", "time", "name", "value"], _COLUMN_TYPES)
    if not table.num_rows or table["time"].null_count or table["stay_id"].null_count:
        raise ModelInputError(f"{events} has no rows of the split {split}, or has a row with a null time or stay_id")
    encoded = pc.dictionary_encode(table["stay_id"].cast(pa.string()).combine_chunks())
    ids, stays = encoded.dictionary, encoded.indices.to_numpy().astype(np.int64)
    hours = _convert_to_hours(table["time"], events)
    names = table["name"].cast(pa.string()).combine_chunks()
    grid = bin_events(stays, hours, names, table["value"].cast(pa.float64()).to_numpy())
    _report_unknown_names(events, names, grid.columns)
    notes: dict[int, list[str]] = {}
    for event_index in (
        np.flatnonzero(pc.equal(names, NOTE_EVENT).fill_null(False)) if "text" in table.column_names else ()
    ):
        row = int(
            grid.starts[stays[event_index]] + np.ceil(hours[event_index] - 1e-9) - grid.first_hours[stays[event_index]]
        )
        notes.setdefault(row, []).append(table["text"][int(event_index)].as_py() or "")
    row_stays = np.repeat(np.arange(len(ids)), np.diff(grid.starts))
    row_hours = grid.first_hours[row_stays] + np.arange(len(grid.values)) - grid.starts[row_stays]

    outcome_table = read_table(outcomes, ["stay_id", "outcome", "time"], _COLUMN_TYPES)
    outcome_stays = pc.index_in(outcome_table["stay_id"].cast(pa.string()), ids).fill_null(-1).to_numpy()
    times = _convert_to_hours(outcome_table["time"], outcomes)
    follow_up_ends = (
        _convert_to_hours(outcome_table["followed_until"], outcomes)
        if "followed_until" in outcome_table.column_names
        else np.full(len(times), np.nan)
    )
    is_by_rule = np.zeros(len(times), bool)
    if "by_rule" in outcome_table.column_names:
        flags = pc.utf8_lower(outcome_table["by_rule"].cast(pa.string()))
        is_by_rule = pc.equal(flags, "true").fill_null(False).to_numpy()
    labels, hours_to_onset = {}, {}
    for head in heads:
        is_head_outcome = pc.equal(outcome_table["outcome"], head.outcome).fill_null(False).to_numpy()
        # The loader derives these labels from the events, with each episode and the hours that the rule leaves out.
        is_head_outcome = is_head_outcome & ~is_by_rule
        if not is_head_outcome.any():
            continue
        is_head_outcome = is_head_outcome & (outcome_stays >= 0)
        onset, follow_up_end = np.full(len(ids), np.nan), np.full(len(ids), np.nan)
        np.fmin.at(onset, outcome_stays[is_head_outcome], times[is_head_outcome])
        np.fmin.at(follow_up_end, outcome_stays[is_head_outcome], follow_up_ends[is_head_outcome])
        labels[head] = _compute_labels(head, row_hours, onset[row_stays], follow_up_end[row_stays])
        if np.isinf(head.hours):
            labels[head][(np.isfinite(follow_up_end) & np.isnan(onset))[row_stays]] = np.nan
        hours_to_onset[head.outcome] = np.nan_to_num(onset[row_stays] - row_hours, nan=np.inf).astype(np.float32)
    groups = build_demographic_groups(grid.columns, grid.values, grid.starts)
    return Cohort(
        events.stem,
        grid.columns,
        grid.values,
        grid.starts,
        _read_patient_ids(table, stays),
        labels,
        hours_to_onset,
        groups=groups,
        notes=notes,
    )
