"""The risk stage: the only writer of a patient's chart and alerts. Image and note scores reach it as facts."""

import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from tocsin.adapters.inference.base import Inference, ModelUnavailable
from tocsin.adapters.inference.probes import attribute_failure
from tocsin.adapters.inference.risk import fetch_model_metadata
from tocsin.common.clock import Clock
from tocsin.common.logging import format_error, log
from tocsin.common.metrics import FAILURES
from tocsin.common.retry import RetryPolicy
from tocsin.domain.alerts.timing import TimingFunction
from tocsin.domain.patients.abnormal_labs import has_labs
from tocsin.domain.patients.facts import DeferredScoring, ImageScores, NoteScores, PatientMerge, Results
from tocsin.domain.patients.merges import Members
from tocsin.domain.policy.model import Policy
from tocsin.pipeline.isolation import WorkItemIsolator
from tocsin.pipeline.outbox import Outbox
from tocsin.pipeline.risk.batch import BatchResult, RiskBatch
from tocsin.pipeline.risk.claim import PatientClaim, claim_patients
from tocsin.pipeline.risk.fallback import decide_without_chart
from tocsin.pipeline.risk.metrics import record_batch_metrics
from tocsin.pipeline.stage import Stage
from tocsin.store import charts, work_queue
from tocsin.store.alert_history import save_alert_events
from tocsin.store.audit_log import AuditLog
from tocsin.store.claims import ClaimedBatch, claim_batch
from tocsin.store.database import Database, Transaction
from tocsin.store.digests import mark_outdated
from tocsin.store.leases import LeaseManager
from tocsin.store.policies import save_policy
from tocsin.store.studies import enqueue_study_changes
from tocsin.store.work_queue import Lane, WorkItem
from tocsin_schemas.events import AlertEvent
from tocsin_schemas.tensors import RISK, RiskModelMetadata

_BATCH_SIZE = 1250
_MODEL_RETRY = RetryPolicy((5,))
_NOTES_WAIT_INTERVAL_S = 0.1


@dataclass(frozen=True)
class RiskOptions:
    compute_timing: TimingFunction
    max_patients: int | None
    """The most patients in one batch, which leaves the others to other workers. None means no limit."""
    deferred_scoring_delay_s: float
    """With a delay, a run of back-dated messages causes one recomputation instead of one for each message."""


class RiskStage(Stage):
    name = Lane.RISK.value

    def __init__(
        self,
        *,
        database: Database,
        leases: LeaseManager,
        audit_log: AuditLog,
        outbox: Outbox,
        inference: Inference,
        clock: Clock,
        policy: Policy,
        options: RiskOptions,
    ) -> None:
        self.idle_event = threading.Event()
        """Set while this stage waits for its model. The supervisor also sets it while there is no work."""
        self._database = database
        self._leases = leases
        self._audit_log = audit_log
        self._outbox = outbox
        self._inference = inference
        self._clock = clock
        self._policy = policy
        self._options = options
        self._isolator = WorkItemIsolator(self.name, audit_log, _BATCH_SIZE)
        self._model_metadata: RiskModelMetadata | None = None
        self._is_model_available = False
        """While False, rules still run and scoring is deferred."""
        self._next_probe_at = 0.0
        self._is_policy_saved = False

    def process_batch(self) -> bool:
        if not self._is_policy_saved:
            with self._database.write() as transaction:
                save_policy(transaction, self._policy)
            self._is_policy_saved = True
        claim_work = partial(claim_patients, limit=self._isolator.batch_size, max_patients=self._options.max_patients)
        with claim_batch(self._database, self._leases, self.name, claim_work) as batch:
            if batch is None:
                return False
            claim = batch.work
            items = _get_items(claim)
            with self._isolator.isolate(batch, items, partial(self._raise_fallback_alerts, batch)):
                result = self._fold_and_score(claim).decide(self._options.compute_timing, self._clock.now())
                with batch.commit(claim.blocked_subjects, _NOTES_WAIT_INTERVAL_S) as transaction:
                    self._save_result(transaction, claim, result)
                record_batch_metrics(result)
        return bool(items)

    def _raise_fallback_alerts(self, batch: ClaimedBatch[PatientClaim], item: WorkItem) -> None:
        engine = decide_without_chart(batch.work, item, self._policy, self._options.compute_timing, self._clock.now())
        if engine:
            with batch.commit_partial() as transaction:
                charts.save_alerts(transaction, engine.changed_alerts)
                save_alert_events(transaction, engine.messages, engine.audit_entries)
                self._outbox.add_messages(transaction, engine.messages)
                self._audit_log.append(transaction, engine.audit_entries)

    def _fold_and_score(self, claim: PatientClaim) -> RiskBatch:
        """If the model fails or its version changes during scoring, fold `claim` again for the new model state."""
        inference = self._inference
        may_probe = not self._is_model_available and time.monotonic() >= self._next_probe_at and _may_need_model(claim)
        while True:
            try:
                if may_probe:
                    may_probe = False
                    inference.check_ready(RISK)
                    self._model_metadata, self._is_model_available = fetch_model_metadata(inference), True
                batch = RiskBatch(self._database, claim, self._policy, self._model_metadata, self._is_model_available)
                if not (batch.has_planned_steps and self._model_metadata):
                    return batch
                self.idle_event.set()
                # A model error can dead-letter a deferred scoring, but never a fact with observations.
                with attribute_failure(inference) if _is_only_deferred(claim) else nullcontext():
                    served_metadata = batch.score(inference)
                self.idle_event.clear()
                if served_metadata.version == self._model_metadata.version:
                    return batch
                self._model_metadata = served_metadata
            except ModelUnavailable as error:
                log.warning("risk scoring is deferred; rules still run", cause=format_error(error))
                FAILURES.labels("risk_model").inc()
                self._is_model_available = False
                self._next_probe_at = time.monotonic() + _MODEL_RETRY.get_delay_s(1)

    def _save_result(self, transaction: Transaction, claim: PatientClaim, result: BatchResult) -> None:
        delay_s = self._options.deferred_scoring_delay_s
        enqueue_study_changes(transaction, result.reranked_patients)
        mark_outdated(transaction, _find_outdated_digests(claim, result))
        charts.save_hourly_snapshots(transaction, result.hourly_snapshots)
        charts.save_checkpoints(transaction, result.stale_checkpoint_hours, result.new_checkpoints)
        charts.save_charts(transaction, result.charts, result.new_aliases)
        charts.save_alerts(transaction, result.changed_alerts)
        save_alert_events(transaction, result.messages, result.audit_entries)
        work_queue.delete_items(transaction, result.completed_items)
        work_queue.postpone_items(transaction, result.postponed_items)
        work_queue.add_facts(transaction, [fact._replace(delay_s=delay_s) for fact in result.deferred_facts])
        self._outbox.add_messages(transaction, result.messages)
        self._audit_log.append(transaction, result.audit_entries)


def _get_items(claim: PatientClaim) -> Sequence[WorkItem]:
    return [item for group_items in claim.items.values() for item in group_items]


def _find_outdated_digests(claim: PatientClaim, result: BatchResult) -> list[Members]:
    alerted_patients = {event.patient for _, event, _ in result.messages if isinstance(event, AlertEvent)}
    return [
        members
        for members, items in claim.items.items()
        if not alerted_patients.isdisjoint(members)
        or any(
            isinstance(item.stored_fact.fact, NoteScores | PatientMerge) or has_labs(item.stored_fact.fact)
            for item in items
        )
    ]


def _is_only_deferred(claim: PatientClaim) -> bool:
    return all(isinstance(item.stored_fact.fact, DeferredScoring) for item in _get_items(claim))


def _may_need_model(claim: PatientClaim) -> bool:
    """False for a batch of new admissions, which should not wait several seconds for the model to load."""
    facts = (item.stored_fact.fact for item in _get_items(claim))
    return bool(claim.chart_rows) or any(isinstance(fact, Results | NoteScores | ImageScores) for fact in facts)
