"""The digest stage: recomputes outdated differentials and summaries. No alert depends on it."""

from collections.abc import Collection
from functools import partial
from typing import Any

from tocsin.adapters.inference.base import Inference, ModelTimeout, ModelUnavailable
from tocsin.adapters.inference.notes import request_diagnosis, request_summary
from tocsin.adapters.inference.probes import attribute_failure
from tocsin.common.clock import MIN_TIMESTAMP, Clock, to_datetime
from tocsin.common.logging import format_error, log
from tocsin.common.metrics import FAILURES
from tocsin.common.retry import RetryPolicy
from tocsin.config.summary import SummarySettings
from tocsin.domain.patients.chart import Chart, decode_chart
from tocsin.domain.records import AuditEntry, OutboxMessage, compute_stable_id
from tocsin.pipeline.digests.patient_record import PatientRecord
from tocsin.pipeline.isolation import SubjectIsolator
from tocsin.pipeline.outbox import Outbox
from tocsin.pipeline.stage import Stage
from tocsin.store import charts, digest_queue
from tocsin.store.audit_log import AuditLog
from tocsin.store.claims import ClaimedBatch, claim_batch
from tocsin.store.database import Database, Transaction
from tocsin.store.dead_letters import DIGEST_STAGE
from tocsin.store.digests import Digest, delete_digest_changes, load_digest, save_digest
from tocsin.store.leases import Lease, LeaseManager
from tocsin_schemas.events import DiagnosisEvent, Mode, SummaryEvent
from tocsin_schemas.records import Differential, Summary

_MODEL_RETRY = RetryPolicy((30,))


def _claim_changes(patient_ids: set[str], transaction: Transaction, lease: Lease) -> list[int] | None:
    """Return None if another worker has leased one of `patient_ids`.

    The changes are read before the patient's record, so a change that the record lacks stays queued.
    """
    lease.acquire(transaction, patient_ids)
    return digest_queue.load_change_ids(transaction, patient_ids) if lease.subjects == patient_ids else None


def _clear_digest(change_ids: Collection[int], transaction: Transaction, patient: str) -> None:
    """Dequeue a dead-lettered patient, and empty their digest, which may quote a note that has been withdrawn."""
    delete_digest_changes(transaction, change_ids)
    save_digest(transaction, patient, Digest(load_digest(transaction, patient).version))


def _build_audit_entry(event: DiagnosisEvent | SummaryEvent) -> AuditEntry:
    """The entry contains ids, scores and offsets, and no note text."""
    detail: dict[str, object] = {
        "event": event.id,
        "type": event.type,
        "status": event.status,
        "model": event.model_version,
    }
    if isinstance(event, DiagnosisEvent):
        detail["diagnoses"] = {diagnosis.id: diagnosis.score for diagnosis in event.diagnoses}
    else:
        detail["cited"] = [(citation.start, citation.end) for line in event.lines for citation in line.citations]
    return AuditEntry("digest", None, event.patient, detail)


class DigestStage(Stage):
    name = DIGEST_STAGE

    def __init__(
        self,
        *,
        database: Database,
        leases: LeaseManager,
        audit_log: AuditLog,
        outbox: Outbox,
        inference: Inference,
        clock: Clock,
        mode: Mode,
        summary_settings: SummarySettings,
    ) -> None:
        self._database = database
        self._leases = leases
        self._audit_log = audit_log
        self._outbox = outbox
        self._inference = inference
        self._clock = clock
        self._mode: Mode = mode
        self._summary_settings = summary_settings
        self._isolator = SubjectIsolator(self.name, database, audit_log)

    def process_batch(self) -> bool:
        if self._clock.now() == MIN_TIMESTAMP:
            return False
        with self._database.read() as transaction:
            if (queued_id := digest_queue.find_next_patient(transaction)) is None:
                return False
            patient = charts.load_surviving_ids(transaction, [queued_id])[queued_id]
        claim_changes = partial(_claim_changes, {patient, queued_id})
        with claim_batch(self._database, self._leases, self.name, claim_changes) as batch:
            if batch is None or (change_ids := batch.work) is None:
                return False
            with self._isolator.isolate([patient], partial(_clear_digest, change_ids)):
                self._update_digest(batch, patient, change_ids)
        return True

    def _update_digest(self, batch: ClaimedBatch[list[int] | None], patient: str, change_ids: list[int]) -> None:
        with self._database.read() as transaction:
            record, previous_digest = self._load_record(transaction, patient), load_digest(transaction, patient)
        try:
            with attribute_failure(self._inference, include_timeouts=self._isolator.is_timeout_attributable):
                outputs = record and self._run_models(record)
        except ModelUnavailable as error:
            log.warning("a digest model is unavailable; the digest is postponed", cause=format_error(error))
            FAILURES.labels(self.name).inc()
            if isinstance(error, ModelTimeout):
                self._isolator.record_timeout()
            with batch.commit() as transaction:
                digest_queue.postpone_changes(transaction, change_ids, _MODEL_RETRY.get_delay_s(1))
            return
        with batch.commit() as transaction:
            delete_digest_changes(transaction, change_ids)
            if outputs:
                self._save_if_changed(transaction, patient, previous_digest, *outputs)

    def _load_record(self, transaction: Transaction, patient: str) -> PatientRecord | None:
        """Return None if `patient` has just been merged into another id. That merge has queued the surviving id."""
        members = charts.load_member_ids(transaction, patient)
        row = charts.load_charts(transaction, [patient]).get(patient)
        chart = decode_chart(row.body) if row and row.body else Chart(patient)
        return PatientRecord.load(transaction, chart, members, self._clock.now()) if members else None

    def _run_models(self, record: PatientRecord) -> tuple[Differential, Summary]:
        differential = request_diagnosis(self._inference, record.build_diagnosis_request())
        summary = request_summary(self._inference, record.build_summary_request(self._summary_settings, {}, None, None))
        return differential, summary

    def _save_if_changed(
        self,
        transaction: Transaction,
        patient: str,
        previous_digest: Digest,
        differential: Differential,
        summary: Summary,
    ) -> None:
        version = previous_digest.version + 1
        digest = Digest(version, differential.model_dump_json().encode(), summary.model_dump_json().encode())
        id_prefix = f"{compute_stable_id(patient)[:24]}-{version}"
        common_fields: dict[str, Any] = {
            "time": to_datetime(self._clock.now()),
            "mode": self._mode,
            "patient": patient,
            "version": version,
        }
        events: list[DiagnosisEvent | SummaryEvent] = []
        if digest.differential != previous_digest.differential:
            events.append(DiagnosisEvent(id=f"{id_prefix}-d", **common_fields, **dict(differential)))
        if digest.summary != previous_digest.summary:
            events.append(SummaryEvent(id=f"{id_prefix}-s", **common_fields, **dict(summary)))
        if events:
            save_digest(transaction, patient, digest)
            self._outbox.add_messages(transaction, [OutboxMessage(patient, event) for event in events])
            self._audit_log.append(transaction, [_build_audit_entry(event) for event in events])
