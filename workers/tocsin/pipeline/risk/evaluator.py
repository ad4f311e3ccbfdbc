"""Fold, assess and score, for the risk stage, its fallback and audit replay."""

from collections.abc import Mapping

from tocsin.adapters.inference.base import Inference, ModelUnavailable
from tocsin.adapters.inference.risk import run_risk_steps
from tocsin.domain.alerts.assessment import Assessment, ScoringMode, assess_change
from tocsin.domain.patients.chart import Chart
from tocsin.domain.patients.chart_updater import ChartUpdater
from tocsin.domain.patients.facts import StoredFact
from tocsin.domain.patients.history import FactSource
from tocsin.domain.patients.merge_group import MergeGroup
from tocsin.domain.policy.model import Policy
from tocsin_schemas.tensors import RiskModelMetadata


class RiskEvaluator:
    """Folds and assesses the facts of any number of merge groups, then computes their steps in one model call."""

    def __init__(self, policy: Policy, model_metadata: RiskModelMetadata | None, mode: ScoringMode) -> None:
        """`model_metadata` is the last that the model returned. It may be None only if `mode` is DISABLED."""
        self._policy, self._model_metadata, self._mode = policy, model_metadata, mode
        self._groups: list[MergeGroup] = []
        self.planned_step_count = 0

    def add_group(
        self,
        source: FactSource | None = None,
        charts: Mapping[str, Chart] | None = None,
        surviving_ids: Mapping[str, str] | None = None,
    ) -> MergeGroup:
        """The arguments are the state that earlier batches stored. Without them the group starts empty."""
        self._groups.append(group := MergeGroup(self._model_metadata, source, charts, surviving_ids))
        return group

    def assess_fact(self, group: MergeGroup, stored: StoredFact) -> list[Assessment]:
        """Fold `stored` into `group`. Returns an assessment for each patient that it affects."""
        assessments = []
        for change in group.apply_fact(stored):
            steps = change.updater.timeline.steps
            previous_count = len(steps)
            assessments.append(assess_change(stored, change, self._policy, self._mode))
            self.planned_step_count += len(steps) - previous_count
        return assessments

    def plan_deferred_chunk(self, updater: ChartUpdater) -> bool:
        """Plan one chunk of a deferred recomputation. Returns whether it was the last."""
        previous_count = len(updater.timeline.steps)
        is_complete = updater.plan_deferred_steps()
        self.planned_step_count += len(updater.timeline.steps) - previous_count
        return is_complete

    def score(self, inference: Inference) -> RiskModelMetadata:
        """Compute every planned step. Returns the served model's metadata: if its version differs, none is computed."""
        assert self._model_metadata
        updaters = [updater for group in self._groups for updater in group.get_all_updaters()]
        steps = [step for updater in updaters for step in updater.timeline.steps]
        retained_steps = [
            step
            for updater in updaters
            for step in updater.timeline.get_steps_to_store(updater.chart.observations.open_hour)
        ]
        return run_risk_steps(inference, steps, retained_steps, self._model_metadata)


def require_same_model(expected: RiskModelMetadata, served: RiskModelMetadata) -> None:
    """For one-off commands, which cannot plan their steps again."""
    if served.version != expected.version:
        raise ModelUnavailable(
            f"the risk model changed from version {expected.version} to {served.version}; run the command again"
        )
