"""Stays on an hourly grid with their outcomes: the in-memory format of every risk data set."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tocsin_models.common.errors import ModelInputError
from tocsin_models.risk.features import Floats
from tocsin_schemas.tensors import PERSON_COLUMNS

Ints = NDArray[np.int64]


class Head(NamedTuple):
    outcome: str
    horizon: str
    """Hours, as in "6h", or "stay"."""

    @classmethod
    def parse(cls, text: str) -> "Head":
        if not (match := re.fullmatch(r"(\w+)[.:]([1-9]\d*h|stay)", text.strip())):
            raise ModelInputError(f"{text} is not an outcome and a horizon, such as bleeding.6h or mortality.stay")
        return cls(match[1], match[2])

    @property
    def hours(self) -> float:
        return np.inf if self.horizon == "stay" else float(self.horizon[:-1])

    def __str__(self) -> str:
        return f"{self.outcome}.{self.horizon}"


class StayRecord(NamedTuple):
    """The hourly values of one stay."""

    patient_id: str
    hours: list[dict[str, float]]
    outcomes: set[str]
    """Those that have a positive label in the stay."""


@dataclass(frozen=True)
class Cohort:
    name: str
    columns: list[str]
    values: Floats
    """[rows, columns] in canonical units, with one row per stay and hour. NaN marks a missing measurement."""
    starts: Ints
    """The index of each stay's first row, followed by the total row count."""
    patients: NDArray[Any]
    labels: dict[Head, Floats]
    """Per row: 1, 0, or NaN if the label is unknown."""
    hours_to_onset: dict[str, Floats] = field(default_factory=dict)
    """Per row, by outcome. Infinite if no onset follows, and negative after an onset that occurs only once."""
    context: dict[str, Floats] = field(default_factory=dict)
    """Per-row features that only a benchmark model (`--inputs everything`) may use."""
    groups: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Subgroup labels per stay, by attribute name."""
    notes: dict[int, list[str]] = field(default_factory=dict)
    """Note texts by row index."""

    @cached_property
    def row_stays(self) -> Ints:
        return np.repeat(np.arange(len(self.patients)), np.diff(self.starts))

    @cached_property
    def row_hours(self) -> Ints:
        return np.arange(len(self.values)) - self.starts[self.row_stays]

    @cached_property
    def first_measured_rows(self) -> Ints:
        """The index of each stay's first row with a measurement or note, where the served model also starts."""
        time_varying_columns = [index for index, name in enumerate(self.columns) if name not in PERSON_COLUMNS]
        has_data = np.isfinite(self.values[:, time_varying_columns]).sum(1) > 0
        has_data[list(self.notes)] = True
        rows = np.where(has_data, np.arange(len(has_data)), len(has_data))
        return np.minimum(np.minimum.reduceat(rows, self.starts[:-1]), self.starts[1:] - 1)

    def iter_records(self) -> Iterator[StayRecord]:
        for patient, (start, end) in zip(self.patients, pairwise(self.starts), strict=True):
            rows = (zip(self.columns, row, strict=True) for row in self.values[start:end].tolist())
            hours = [{name: value for name, value in row if not math.isnan(value)} for row in rows]
            outcomes = {head.outcome for head, labels in self.labels.items() if (labels[start:end] == 1).any()}
            yield StayRecord(str(patient), hours, outcomes)

    def get_column(self, name: str) -> Floats:
        return self.select_columns([name])[:, 0]

    def compute_hours_since(self, mask: NDArray[np.bool_]) -> Floats:
        """Return the hours since the stay's latest row in `mask`, the current one included. Infinite if none is."""
        rows = np.arange(len(mask))
        latest_rows = np.maximum.accumulate(np.where(mask, rows, -1))
        return np.where(latest_rows >= self.starts[self.row_stays], rows - latest_rows, np.inf).astype(np.float32)

    def compute_hours_until(self, mask: NDArray[np.bool_]) -> Floats:
        """Return the hours until the stay's next row in `mask`, the current one excluded. Infinite if none is."""
        rows = np.arange(len(mask))
        next_rows = np.minimum.accumulate(np.r_[np.where(mask, rows, len(mask))[1:], len(mask)][::-1])[::-1]
        return np.where(next_rows < self.starts[1:][self.row_stays], next_rows - rows, np.inf).astype(np.float32)

    def forward_fill(self, name: str, max_hours: float = np.inf) -> Floats:
        values = self.get_column(name)
        hours_since = self.compute_hours_since(np.isfinite(values))
        source_rows = np.arange(len(values)) - np.nan_to_num(hours_since, posinf=0).astype(np.int64)
        return np.where(hours_since <= max_hours, values[source_rows], np.float32(np.nan))

    def select_columns(self, columns: list[str]) -> Floats:
        selected_values = np.full((len(self.values), len(columns)), np.nan, np.float32)
        for index, name in enumerate(columns):
            if name in self.columns:
                selected_values[:, index] = self.values[:, self.columns.index(name)]
        return selected_values

    def select_subgroup(self, group: str, value: str) -> "Cohort":
        if group not in self.groups or not (stays := self.groups[group] == value).any():
            raise ModelInputError(f"no stay of {self.name} has {group} = {value}")
        rows = stays[self.row_stays]
        new_row_indices = np.cumsum(rows) - 1
        return replace(
            self,
            values=self.values[rows],
            starts=np.r_[0, np.cumsum(np.diff(self.starts)[stays])],
            patients=self.patients[stays],
            labels={head: labels[rows] for head, labels in self.labels.items()},
            hours_to_onset={name: hours[rows] for name, hours in self.hours_to_onset.items()},
            context={name: values[rows] for name, values in self.context.items()},
            groups={name: values[stays] for name, values in self.groups.items()},
            notes={int(new_row_indices[row]): text for row, text in self.notes.items() if rows[row]},
        )


def build_demographic_groups(columns: list[str], values: Floats, starts: Ints) -> dict[str, NDArray[Any]]:
    groups = {}
    if "age_years" in columns:
        age = values[starts[:-1], columns.index("age_years")]
        groups["age"] = np.select(
            [age < 45, age < 65, age < 80, age >= 80], ["under 45", "45-64", "65-79", "80 and over"], "unknown"
        )
    if "is_male" in columns:
        sex = values[starts[:-1], columns.index("is_male")]
        groups["sex"] = np.select([sex == 1, sex == 0], ["male", "female"], "unknown")
    return groups
