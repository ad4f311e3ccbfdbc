"""Hourly bins, and the planning of the risk model's steps over them."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tocsin.common.clock import HOUR_S, get_hour_index
from tocsin.domain.patients.chart import (
    CHECKPOINT_INTERVAL_HOURS,
    FIRST_HOUR,
    NO_HOUR,
    Bin,
    Checkpoint,
    compute_age_years,
)
from tocsin.domain.patients.facts import Observation, Person
from tocsin.domain.patients.result_versions import ADDITIVE_MEASUREMENTS
from tocsin_schemas.vocabulary import INFUSIONS

# After this many hours without a value the model's state is reset, which bounds the steps that one value costs.
MAX_GAP_HOURS = 24


@dataclass(slots=True, eq=False)
class Step:
    """The model at the end of `hour`. With `row` it is planned; otherwise it is a checkpoint or the initial state."""

    hour: int
    last_data_hour: int
    state: bytes = b""
    parent: "Step | None" = None
    row: dict[str, float] | None = None
    outputs: NDArray[np.float64] | None = None
    """The step's part of the model's `readings`, once it is computed."""

    def to_checkpoint(self, model_version: str) -> Checkpoint:
        return Checkpoint(self.hour, self.last_data_hour, model_version, self.state)


def add_to_bins(bins: dict[int, Bin], hour: int, observation: Observation, sign: int) -> None:
    """With a `sign` of -1, removes the value, and its bin if that is then empty."""
    values, name = bins.setdefault(hour, {}), observation.name
    total, count = values.get(name, (0.0, 0))
    if count + sign > 0:
        values[name] = total + sign * (observation.value or 0.0), count + sign
        return
    values.pop(name, None)
    if not values:
        del bins[hour]


def build_input_row(values: Bin) -> dict[str, float]:
    """Infusion rates are left out, because their units differ."""
    return {
        name: total if name in ADDITIVE_MEASUREMENTS else total / count
        for name, (total, count) in values.items()
        if name not in INFUSIONS
    }


def build_bins(observations: Iterable[Observation]) -> dict[int, Bin]:
    bins: dict[int, Bin] = {}
    for observation in observations:
        add_to_bins(bins, get_hour_index(observation.time), observation, +1)
    return bins


def drop_bins_before_reset(bins: dict[int, Bin]) -> dict[int, Bin]:
    """Keeps the bins after the last gap that resets the model's state. Earlier ones cannot affect a later step."""
    reset_hours = (hour for previous, hour in pairwise(sorted(bins)) if hour - previous - 1 > MAX_GAP_HOURS)
    first_hour = max(reset_hours, default=FIRST_HOUR)
    return {hour: values for hour, values in bins.items() if hour >= first_hour}


class Timeline:
    def __init__(self, checkpoint: Checkpoint | None = None) -> None:
        self._valid_steps: list[Step] = []
        self.resume_from(checkpoint)
        self.steps: list[Step] = []
        """Every step planned, parents first."""
        self.invalid_from_hour = checkpoint.hour + 1 if checkpoint else FIRST_HOUR
        """The first hour whose step is missing or out of date."""
        self.stale_from_hour = NO_HOUR
        """Stored checkpoints from this hour on are out of date."""

    @property
    def last_hour(self) -> int | None:
        """The hour of the last valid step."""
        return self._valid_steps[-1].hour if self._valid_steps else None

    def resume_from(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            self._valid_steps = [Step(checkpoint.hour, checkpoint.last_data_hour, checkpoint.state)]

    def invalidate_from(self, hour: int) -> None:
        if hour < self.stale_from_hour:
            self.stale_from_hour = hour
        if hour < self.invalid_from_hour:
            self.invalid_from_hour = hour
        while self._valid_steps and self._valid_steps[-1].hour >= hour:
            self._valid_steps.pop()

    def rewind_to(self, hour: int) -> None:
        """Drops the steps after `hour`, and a checkpoint at `hour`, which has a state but no outputs."""
        valid_steps = self._valid_steps
        if valid_steps and (
            valid_steps[-1].hour > hour or (valid_steps[-1].hour == hour and valid_steps[-1].row is None)
        ):
            self.invalidate_from(hour)

    def plan_steps_to(self, hour: int, bins: dict[int, Bin], person: Person) -> Step:
        """Plans the steps to the end of `hour`. `bins` must be complete from the hour after `last_hour`."""
        valid_steps, self.invalid_from_hour = self._valid_steps, hour + 1
        if not valid_steps:
            self._reset_state_at(min(bins))
        while (last_step := valid_steps[-1]).hour < hour:
            next_hour = last_step.hour + 1
            values = bins.get(next_hour)
            if values is None and next_hour - last_step.last_data_hour > MAX_GAP_HOURS:
                self._reset_state_at(min([hour, *(bin_hour for bin_hour in bins if bin_hour > next_hour)]))
                continue
            row = build_input_row(values) if values else {}
            if (age := compute_age_years(person.born, next_hour * HOUR_S)) is not None:
                row["age_years"] = age
            if person.sex:
                row["is_male"] = person.sex == "M"
            step = Step(next_hour, next_hour if values else last_step.last_data_hour, parent=last_step, row=row)
            self.stale_from_hour = min(self.stale_from_hour, next_hour)
            self.steps.append(step)
            valid_steps.append(step)
        return valid_steps[-1]

    def _reset_state_at(self, hour: int) -> None:
        self._valid_steps.append(Step(hour - 1, hour - 1))

    def _get_closed_steps(self, open_hour: int | None) -> list[Step]:
        return [step for step in self._valid_steps if open_hour is not None and step.hour < open_hour]

    def get_last_closed_step(self, open_hour: int | None) -> Step | None:
        return next(reversed(self._get_closed_steps(open_hour)), None)

    def get_new_checkpoint_steps(self, open_hour: int | None) -> list[Step]:
        closed_steps = self._get_closed_steps(open_hour)
        return [step for step in closed_steps if step.row is not None and step.hour % CHECKPOINT_INTERVAL_HOURS == 0]

    def get_steps_to_store(self, open_hour: int | None) -> list[Step]:
        """The steps whose state the model has to return: new checkpoints, and the last closed step."""
        steps = dict.fromkeys((*self.get_new_checkpoint_steps(open_hour), *self._get_closed_steps(open_hour)[-1:]))
        return [step for step in steps if step.row is not None]
