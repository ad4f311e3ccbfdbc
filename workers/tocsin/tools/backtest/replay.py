"""Runs the risk stage's fold, model and alert engine in memory, on whole merge groups."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tocsin.adapters.inference.base import Inference
from tocsin.adapters.inference.risk import fetch_model_metadata
from tocsin.domain.alerts.alert import Alert
from tocsin.domain.alerts.assessment import Assessment, ScoringMode
from tocsin.domain.alerts.engine import AlertEngine
from tocsin.domain.alerts.timing import compute_replay_timing
from tocsin.domain.patients.facts import Action, DeferredScoring, Document, Order, StoredFact, StudyPointer, Tick
from tocsin.domain.policy.model import Policy
from tocsin.pipeline.risk.evaluator import RiskEvaluator, require_same_model
from tocsin_schemas.events import AlertEvent

# Other stages process the first three. Here no scoring is deferred, and each timer fires at its due time.
_SKIPPED_KINDS = (Document, Order, StudyPointer, DeferredScoring, Tick)


class Decisions(NamedTuple):
    alerts: list[Alert]
    """The last version of each published alert."""
    events: list[AlertEvent]


def _retarget_action(assessment: Assessment, engine: AlertEngine, conditions_by_id: Mapping[str, str]) -> None:
    """A clinician's action applies to the open alert of the same condition, whose id may differ from the original's."""
    if isinstance(action := assessment.stored.fact, Action):
        conditions = {conditions_by_id.get(alert_id) for alert_id in action.alerts}
        versions = {
            alert.id: alert.version
            for alert in engine.changed_alerts.values()
            if alert.is_open and alert.is_published and alert.patient == assessment.trigger.patient
            if alert.condition in conditions
        }
        assessment.stored = assessment.stored._replace(fact=replace(action, alerts=versions))


class FactReplayer:
    def __init__(
        self, policy: Policy, inference: Inference, conditions_by_id: Mapping[str, str], end_time: float
    ) -> None:
        """`conditions_by_id` is of the recorded alerts. Timers fire up to `end_time`."""
        self._policy, self._inference = policy, inference
        self._conditions_by_id, self._end_time = conditions_by_id, end_time
        self._model_metadata = fetch_model_metadata(inference)

    def list_unpredicted_risks(self) -> list[str]:
        heads = {name: f"{name}.{rule.horizon}" for name, rule in self._policy.risks.items()}
        return [name for name, head in heads.items() if head not in self._model_metadata.heads]

    def _assess_group(self, evaluator: RiskEvaluator, facts: Sequence[StoredFact]) -> Iterator[Assessment]:
        group = evaluator.add_group()
        for stored in facts:
            if not isinstance(stored.fact, _SKIPPED_KINDS):
                yield from evaluator.assess_fact(group, stored)
        for patient in list(group.updaters):
            tick = Tick(patient=patient, sent=self._end_time)
            yield from evaluator.assess_fact(group, StoredFact(0, 0, "tick", self._end_time, tick))

    def decide_groups(self, groups: Sequence[Sequence[StoredFact]]) -> Decisions:
        """Each of `groups` has all facts of one merge group, in order of arrival. They share one model call."""
        evaluator = RiskEvaluator(self._policy, self._model_metadata, ScoringMode.UNBOUNDED)
        assessment_lists = [list(self._assess_group(evaluator, facts)) for facts in groups]
        if evaluator.planned_step_count:
            require_same_model(self._model_metadata, evaluator.score(self._inference))
        decisions = Decisions([], [])
        for assessments in assessment_lists:
            engine = AlertEngine((), self._model_metadata)
            for assessment in assessments:
                _retarget_action(assessment, engine, self._conditions_by_id)
                stored = assessment.stored
                engine.apply_assessment(assessment, compute_replay_timing(stored, assessment.policy, stored.received))
            decisions.alerts.extend(alert for alert in engine.changed_alerts.values() if alert.is_published)
            decisions.events.extend(event for _, event, _ in engine.messages if isinstance(event, AlertEvent))
        return decisions
