"""Specification of a risk model's inputs and outputs. It is stored in the weights file."""

from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from tocsin_models.risk.cohort import Cohort, Head
from tocsin_models.risk.features import FEATURES, MAX_HOURS_SINCE, TIMING_FEATURES, Floats, RollingFeatures
from tocsin_models.risk.physiology import Physiology
from tocsin_models.risk.tree_inputs import TreeInputs
from tocsin_schemas.tensors import PERSON_COLUMNS

InputSet = Literal["values", "timing", "everything"]
_CORE_VITALS = ("heart_rate", "respiratory_rate", "spo2", "temperature", "systolic_bp")
_MIN_CORE_VITALS = 2
# A risk needs a valid value of at least one of these.
_REQUIRED_MEASUREMENTS = {
    "kidney_injury": ("creatinine",),
    "hypotension": ("mean_bp", "systolic_bp"),
    "hypoxemia": ("spo2",),
    "high_temperature": ("temperature",),
    "hyperlactatemia": ("lactate",),
    "hyperkalemia": ("potassium",),
}
# From this horizon on, `_MIN_PANEL_SIZE` current measurements of any kind can substitute for vital signs.
_LONG_HORIZON_HOURS = 24
_MIN_PANEL_SIZE = 4


class HeadSpec(BaseModel, frozen=True):
    name: str
    source: int
    """Index into `RiskModelSpec.sources` of the head's training table, which determines its inputs."""
    covers_hours: int
    """The latest hour of a stay that had a label in the training data."""
    blend: tuple[float, float, float] = (1, 0, 0)
    """(weight of the network logit, weight of the tree logit, intercept)."""
    extra_sources: list[int] = []
    """Further tables that label the head. The network's logit is the mean over all of them."""
    group: str | None = None
    """The head whose trees and factors this one shares. The risks of a group never fall as the horizon grows."""

    @property
    def sources(self) -> list[int]:
        return [self.source, *self.extra_sources]

    @property
    def group_name(self) -> str:
        return self.group or self.name


class RiskModelSpec(BaseModel, frozen=True):
    """The field names, and those of `HeadSpec`, are JSON keys in the weights file."""

    inputs: InputSet
    sources: list[list[str]]
    """The columns of each training table. A head uses only the columns of its own table."""
    heads: list[HeadSpec]
    context: list[str] = []
    """Context features such as length of stay. A model that has any is for benchmarks and cannot be served."""
    reads_notes: bool = False
    note_encoder_version: Literal[1, 2] = 1
    """Files without this key contain version 1. Training writes version 2."""
    physiology: dict[str, Physiology] = {}
    """If not empty, the trees read deviations from these normal ranges, under monotone constraints."""

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for source in self.sources for name in source))

    @cached_property
    def rolling_features(self) -> RollingFeatures:
        return RollingFeatures(self.columns)

    @cached_property
    def feature_names(self) -> list[tuple[str, str]]:
        names = [(signal, feature) for signal in self.rolling_features.signals for feature in FEATURES]
        count_features = [(name, "count") for name in self.columns if self.inputs == "everything"]
        return [*names, *((name, "context") for name in self.context), *count_features]

    @cached_property
    def feature_masks(self) -> NDArray[np.bool_]:
        """[sources, features] mask of the features that each source's heads use."""

        def is_enabled(signal: str, feature: str, source: list[str]) -> bool:
            if feature == "context":
                return True
            is_redundant = signal in PERSON_COLUMNS and feature != "last"
            is_excluded = feature in TIMING_FEATURES and self.inputs == "values"
            return (
                set(self.rolling_features.get_input_columns(signal)) <= set(source)
                and not is_redundant
                and not is_excluded
            )

        return np.array([[is_enabled(*name, source) for name in self.feature_names] for source in self.sources])

    @cached_property
    def groups(self) -> dict[str, list[int]]:
        """Head indices by group name, from the shortest horizon to the longest."""
        groups: dict[str, list[int]] = {}
        for index, head in sorted(enumerate(self.heads), key=lambda item: Head.parse(item[1].name).hours):
            groups.setdefault(head.group_name, []).append(index)
        return groups

    @cached_property
    def tree_inputs(self) -> dict[str, TreeInputs]:
        """By group name."""
        return {
            head.name: TreeInputs(self.feature_names, self.feature_masks[head.sources].any(0).tolist(), self.physiology)
            for head in self.heads
            if head.name in self.groups
        }

    def compute_risks(self, network_logits: Floats, tree_logits: Floats) -> Floats:
        """Blend two [rows, heads] arrays of logits into probabilities."""
        network_weights, tree_weights, intercepts = np.array([head.blend for head in self.heads], np.float32).T
        logits = network_weights * network_logits + tree_weights * tree_logits + intercepts
        for indices in self.groups.values():
            logits[:, indices] = np.maximum.accumulate(logits[:, indices], 1)
        return np.asarray(1 / (1 + np.exp(-logits.clip(-30, 30))))

    def get_feature_index(self, signal: str, feature: str) -> int:
        return self.rolling_features.signals.index(signal) * len(FEATURES) + FEATURES.index(feature)

    def compute_features(self, cohort: Cohort) -> Floats:
        values = cohort.select_columns(self.columns)
        features = np.empty((len(values), len(self.feature_names)), np.float32)
        rolling_feature_count = len(self.rolling_features.signals) * len(FEATURES)
        for rows, batch_features in self.rolling_features.iter_stay_features(values, cohort.starts):
            features[rows, :rolling_feature_count] = batch_features
        if self.inputs == "everything":
            counts = np.isfinite(values).cumsum(0)
            counts -= (counts - np.isfinite(values))[cohort.starts[cohort.row_stays]]
            missing_column = np.full(len(values), np.nan)
            features[:, rolling_feature_count:] = np.column_stack(
                [*(cohort.context.get(name, missing_column) for name in self.context), counts]
            )
        return features

    def has_sufficient_data(self, features: Floats) -> NDArray[np.bool_]:
        """Return a [rows, heads] mask of whether there is enough recent data to report a risk."""
        vitals = [self.get_feature_index(name, "hours_since") for name in _CORE_VITALS if name in self.columns]
        is_monitored = (features[:, vitals] < MAX_HOURS_SINCE).sum(1) >= min(len(vitals), _MIN_CORE_VITALS)
        hours_since = features[:, FEATURES.index("hours_since") :: len(FEATURES)][:, : len(self.columns)]
        has_panel = (hours_since[:, ~np.isin(self.columns, PERSON_COLUMNS)] < MAX_HOURS_SINCE).sum(1) >= _MIN_PANEL_SIZE
        sufficiency_by_head = []
        for head in (Head.parse(head.name) for head in self.heads):
            required_names = _REQUIRED_MEASUREMENTS.get(head.outcome, ())
            required = [self.columns.index(name) for name in required_names if name in self.columns]
            has_required_column = np.isfinite(hours_since[:, required]).any(1) if required else True
            sufficiency_by_head.append(
                (is_monitored | (has_panel & (head.hours >= _LONG_HORIZON_HOURS))) & has_required_column
            )
        return np.column_stack(sufficiency_by_head)
