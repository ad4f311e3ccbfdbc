"""One claimed batch of the risk stage: folded within a budget, scored in one model call, then decided."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from tocsin.adapters.inference.base import Inference
from tocsin.common.clock import get_hour_index
from tocsin.common.logging import log
from tocsin.domain.alerts.alert import Alert
from tocsin.domain.alerts.assessment import Assessment, ScoringMode
from tocsin.domain.alerts.engine import AlertEngine
from tocsin.domain.alerts.risk_updates import set_checkpoint, set_min_risk_version, update_deferred_flag
from tocsin.domain.alerts.timing import TimingFunction
from tocsin.domain.patients.chart import (
    CHECKPOINT_INTERVAL_HOURS,
    FIRST_HOUR,
    Chart,
    Checkpoint,
    HourlySnapshot,
    decode_chart,
)
from tocsin.domain.patients.facts import DeferredScoring, Results
from tocsin.domain.patients.merge_group import MergeGroup
from tocsin.domain.patients.merges import Members
from tocsin.domain.policy.model import Policy
from tocsin.domain.records import AuditEntry, OutboxMessage
from tocsin.pipeline.risk.claim import PatientClaim
from tocsin.pipeline.risk.evaluator import RiskEvaluator
from tocsin.store.database import Database
from tocsin.store.history import StoredFacts
from tocsin.store.work_queue import BACKGROUND, NewFact, WorkItem
from tocsin_schemas.tensors import RiskModelMetadata

# Folding stops at either limit, which bounds the batch's memory and the delay of the next batch's pages.
_MAX_LOADED_FACTS = 30_000
_MAX_STEPS = 20_000
# Deferred scoring starts no further chunk after either limit.
_MAX_DEFERRED_FACTS = 8000
_MAX_DEFERRED_STEPS = 600
_MAX_PREFETCHED_LATENESS_HOURS = 2


class BatchResult(NamedTuple):
    """Everything that the stage commits. A claimed item that is neither completed nor postponed stays queued."""

    charts: list[Chart]
    new_aliases: dict[str, str]
    """The surviving identifier of each retired one whose chart row has to change."""
    stale_checkpoint_hours: dict[str, int]
    """For each patient, the first hour whose stored checkpoint is invalid."""
    new_checkpoints: list[tuple[str, Checkpoint]]
    changed_alerts: dict[str, Alert]
    hourly_snapshots: list[tuple[str, HourlySnapshot]]
    messages: list[OutboxMessage]
    audit_entries: list[AuditEntry]
    reranked_patients: list[str]
    """Identifiers whose studies need a new worklist position, after a merge or a change of acuity."""
    completed_items: list[WorkItem]
    postponed_items: list[WorkItem]
    deferred_facts: list[NewFact]
    assessments: list[Assessment]


@dataclass(slots=True)
class _GroupWork:
    group: MergeGroup
    assessments: list[Assessment] = field(default_factory=list)


class RiskBatch:
    def __init__(
        self,
        database: Database,
        claim: PatientClaim,
        policy: Policy,
        model_metadata: RiskModelMetadata | None,
        is_model_available: bool,
    ) -> None:
        """Folds and assesses the claimed items, and plans their steps. History is read from `database` on demand."""
        self._claim, self._model_metadata, self._is_model_available = claim, model_metadata, is_model_available
        mode = ScoringMode.BOUNDED if is_model_available else ScoringMode.DISABLED
        self._evaluator = RiskEvaluator(policy, model_metadata, mode)
        self._source = StoredFacts(database, claim.chart_rows)
        self._stored_charts = _decode_charts(claim)
        self._work_by_members: dict[Members, _GroupWork] = {}
        self._completed_items: list[WorkItem] = []
        self._postponed_items: list[WorkItem] = []
        self._source.prefetch(_find_late_hours(claim, self._stored_charts))
        self._fold_deferred_items(self._fold_new_items())

    @property
    def has_planned_steps(self) -> bool:
        return self._evaluator.planned_step_count > 0

    def score(self, inference: Inference) -> RiskModelMetadata:
        """Returns the served model's metadata. If its version differs, discard this batch and create another."""
        return self._evaluator.score(inference)

    def decide(self, compute_timing: TimingFunction, now: float) -> BatchResult:
        """Call it once, after `score` if there are planned steps. It does no I/O."""
        claim, groups = self._claim, [work.group for work in self._work_by_members.values()]
        for chart in (updater.chart for group in groups for updater in group.get_all_updaters()):
            if chart is not self._stored_charts.get(chart.patient):
                set_min_risk_version(chart, claim.first_version)

        engine = AlertEngine(claim.open_alerts, self._model_metadata)
        assessment_lists = [work.assessments for work in self._work_by_members.values()]
        # Each group's facts are decided in the order they were folded, and groups interleave by arrival.
        for assessment in heapq.merge(*assessment_lists, key=lambda assessment: assessment.stored.position):
            engine.apply_assessment(assessment, compute_timing(assessment.stored, assessment.policy, now))
        assessments = [assessment for assessment_list in assessment_lists for assessment in assessment_list]
        deferred_facts = [
            _build_deferred_fact(assessment) for assessment in assessments if update_deferred_flag(assessment)
        ]

        surviving_ids = {alias: survivor for group in groups for alias, survivor in group.surviving_ids.items()}
        updaters = [updater for group in groups for updater in group.updaters.values()]
        stale_checkpoint_hours: dict[str, int] = {}
        new_checkpoints: list[tuple[str, Checkpoint]] = []
        reranked_patients = []
        model_version = self._model_metadata.version if self._model_metadata else None
        for updater in updaters:
            chart = updater.chart
            if chart.patient in claim.chart_rows and (hour := updater.get_first_stale_checkpoint_hour()) is not None:
                stale_checkpoint_hours[chart.patient] = hour
            for step in updater.timeline.get_new_checkpoint_steps(chart.observations.open_hour):
                new_checkpoints.append((chart.patient, step.to_checkpoint(model_version or "")))
            set_checkpoint(chart, updater.build_checkpoint(model_version))
            updater.observations.store_open_bin()
            if engine.update_acuity(chart):
                reranked_patients.append(chart.patient)
        for group in groups:
            stale_checkpoint_hours |= {updater.chart.patient: FIRST_HOUR for updater in group.retired_updaters}
        reranked_patients += surviving_ids.keys() - {key for key, row in claim.chart_rows.items() if row.merged_into}

        return BatchResult(
            charts=[updater.chart for updater in updaters],
            new_aliases={
                alias: key for alias, key in surviving_ids.items() if claim.chart_rows.get(alias) != (key, None)
            },
            stale_checkpoint_hours=stale_checkpoint_hours,
            new_checkpoints=new_checkpoints,
            changed_alerts=engine.changed_alerts,
            hourly_snapshots=engine.hourly_snapshots,
            messages=engine.messages,
            audit_entries=engine.audit_entries,
            reranked_patients=reranked_patients,
            completed_items=self._completed_items,
            postponed_items=self._postponed_items,
            deferred_facts=deferred_facts,
            assessments=assessments,
        )

    def _has_budget(self, max_facts: int, max_steps: int) -> bool:
        return self._source.loaded_fact_count < max_facts and self._evaluator.planned_step_count < max_steps

    def _fold_new_items(self) -> list[tuple[Members, WorkItem]]:
        """Returns the `DeferredScoring` items, which it skips."""
        deferred_items = []
        for members, items in self._claim.items.items():
            for item in items:
                if isinstance(item.stored_fact.fact, DeferredScoring):
                    deferred_items.append((members, item))
                elif self._has_budget(_MAX_LOADED_FACTS, _MAX_STEPS):
                    self._fold_item(self._get_group_work(members), item)
            if work := self._work_by_members.get(members):
                for updater in work.group.get_all_updaters():
                    updater.observations.release_cache()
        return deferred_items

    def _fold_deferred_items(self, deferred_items: list[tuple[Members, WorkItem]]) -> None:
        max_facts = self._source.loaded_fact_count + _MAX_DEFERRED_FACTS
        max_steps = self._evaluator.planned_step_count + _MAX_DEFERRED_STEPS
        for members, item in deferred_items:
            if not self._is_model_available:
                self._get_group_work(members)
                self._postponed_items.append(item)
            elif self._has_budget(max_facts, max_steps):
                work = self._get_group_work(members)
                if self._evaluator.plan_deferred_chunk(work.group.get_updater(item.subject)):
                    self._fold_item(work, item)

    def _fold_item(self, work: _GroupWork, item: WorkItem) -> None:
        work.assessments += self._evaluator.assess_fact(work.group, item.stored_fact)
        self._completed_items.append(item)

    def _get_group_work(self, members: Members) -> _GroupWork:
        if members not in self._work_by_members:
            self._work_by_members[members] = _GroupWork(self._create_group(members))
        return self._work_by_members[members]

    def _create_group(self, members: Members) -> MergeGroup:
        rows = {key: self._claim.chart_rows[key] for key in members if key in self._claim.chart_rows}
        surviving_ids = {key: row.merged_into for key, row in rows.items() if row.merged_into}
        charts = {key: self._stored_charts[key] for key in rows if key in self._stored_charts}
        corrupt_keys = rows.keys() - surviving_ids.keys() - charts.keys()
        group = self._evaluator.add_group(
            self._source, charts | {key: Chart(key) for key in corrupt_keys}, surviving_ids
        )
        for updater in map(group.get_updater, corrupt_keys):
            # Any new fact id is higher than the risk version that the corrupt chart had reached.
            set_min_risk_version(updater.chart, self._claim.items[members][0].stored_fact.id)
            group.rebuild_chart(updater, set(updater.members))
        return group


def _decode_charts(claim: PatientClaim) -> dict[str, Chart]:
    charts = {}
    for key in (key for members in claim.items for key in members):
        if (row := claim.chart_rows.get(key)) and row.body:
            try:
                charts[key] = decode_chart(row.body)
            except msgspec.DecodeError:
                log.error("a stored chart cannot be decoded, and is rebuilt from its facts")
    return charts


def _find_late_hours(claim: PatientClaim, charts: Mapping[str, Chart]) -> dict[str, int]:
    """The first hour to prefetch for each patient whose values are slightly out of order, as on unkeyed topics."""
    first_hours = {}
    for members, items in claim.items.items():
        chart = charts.get(items[0].subject)
        if len(members) > 1 or chart is None or (open_hour := chart.observations.open_hour) is None:
            continue
        newest_times, late_hours = dict(chart.observations.newest_version_times), []
        for results in (item.stored_fact.fact for item in items if isinstance(item.stored_fact.fact, Results)):
            for value in results.observations[:1]:
                if value.time <= newest_times.get(value.name, 0) or get_hour_index(value.time) < open_hour:
                    late_hours.append(get_hour_index(value.time))
                newest_times[value.name] = max(value.time, newest_times.get(value.name, 0))
        if late_hours and (hour := min(late_hours)) >= open_hour - _MAX_PREFETCHED_LATENESS_HOURS:
            hour_after_checkpoint = (hour - 1) // CHECKPOINT_INTERVAL_HOURS * CHECKPOINT_INTERVAL_HOURS + 1
            first_hours[chart.patient] = hour if hour >= open_hour else hour_after_checkpoint
    return first_hours


def _build_deferred_fact(assessment: Assessment) -> NewFact:
    stored = assessment.stored
    fact = DeferredScoring(patient=assessment.chart.patient, sent=stored.fact.sent)
    return NewFact(stored.input_id, f"{stored.key}-deferred", stored.received, fact, BACKGROUND)
