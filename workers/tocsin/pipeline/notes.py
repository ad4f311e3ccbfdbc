"""The notes stage: finds the configured complications in notes and reports, and queues the mentions as facts."""

from collections.abc import Mapping, Sequence

from tocsin.adapters.inference.base import Inference, ModelTimeout, ModelUnavailable
from tocsin.adapters.inference.notes import request_mentions
from tocsin.adapters.inference.probes import attribute_failure
from tocsin.adapters.inference.risk import encode_notes
from tocsin.common.logging import format_error, log
from tocsin.common.metrics import FAILURES
from tocsin.domain.patients.facts import Document, Mention, NoteScores
from tocsin.domain.policy.rules import Complication
from tocsin.pipeline.isolation import WorkItemIsolator
from tocsin.pipeline.stage import Stage
from tocsin.store import work_queue
from tocsin.store.audit_log import AuditLog
from tocsin.store.claims import claim_batch
from tocsin.store.database import Database, Transaction
from tocsin.store.leases import Lease, LeaseManager
from tocsin.store.work_queue import Lane, NewFact, WorkItem
from tocsin_models.imaging.language.report_findings import extract_report_statements
from tocsin_schemas.mentions import ConditionQuery, MentionRequest

_BATCH_SIZE = 16


def build_condition_queries(complications: Mapping[str, Complication]) -> dict[str, ConditionQuery]:
    return {
        name: ConditionQuery(prompts=list(rule.prompts), threshold=rule.threshold)
        for name, rule in complications.items()
    }


def find_mentions(
    inference: Inference, texts: list[str], complications: Mapping[str, Complication]
) -> tuple[list[tuple[Mention, ...]], str | None]:
    """Return the mentions of each text and the model version, from at most one model call."""
    if not complications or not any(text.strip() for text in texts):
        return [()] * len(texts), None
    response = request_mentions(
        inference, MentionRequest(texts=texts, conditions=build_condition_queries(complications))
    )
    mentions = [tuple(Mention(**mention.model_dump()) for mention in mentions) for mentions in response.mentions]
    return mentions, response.model_version


def score_documents(
    inference: Inference, notes: Sequence[Document], complications: Mapping[str, Complication]
) -> list[NoteScores]:
    texts = [note.full_text for note in notes]
    mentions, version = find_mentions(inference, texts, complications)
    vectors, risk_version = encode_notes(inference, texts) if any(texts) else ([()] * len(texts), "")
    return [
        NoteScores(
            note.heading,
            note_mentions,
            version,
            vector,
            risk_version if vector else "",
            extract_report_statements(note.text) if note.heading.has_study else (),
            patient=note.patient,
            sent=note.sent,
            person=note.person,
            clock_offset_s=note.clock_offset_s,
        )
        for note, note_mentions, vector in zip(notes, mentions, vectors, strict=True)
    ]


class NotesStage(Stage):
    name = Lane.NOTES.value

    def __init__(
        self,
        *,
        database: Database,
        leases: LeaseManager,
        audit_log: AuditLog,
        inference: Inference,
        complications: Mapping[str, Complication],
    ) -> None:
        self._database = database
        self._leases = leases
        self._inference = inference
        self._complications = complications
        self._isolator = WorkItemIsolator(self.name, audit_log, _BATCH_SIZE)

    def process_batch(self) -> bool:
        with claim_batch(self._database, self._leases, self.name, self._claim_items) as batch:
            if batch is None:
                return False
            with self._isolator.isolate(batch, batch.work):
                notes = {
                    item: item.stored_fact.fact for item in batch.work if isinstance(item.stored_fact.fact, Document)
                }
                score_facts = self._score_if_available(notes)
                with batch.commit() as transaction:
                    work_queue.delete_items(transaction, score_facts)
                    work_queue.postpone_items(transaction, notes.keys() - score_facts.keys())
                    work_queue.add_facts(transaction, list(score_facts.values()))
        return True

    def _claim_items(self, transaction: Transaction, lease: Lease) -> list[WorkItem]:
        return work_queue.claim_items(transaction, lease, Lane.NOTES, self._isolator.batch_size)

    def _score_if_available(self, notes: Mapping[WorkItem, Document]) -> dict[WorkItem, NewFact]:
        try:
            with attribute_failure(self._inference, include_timeouts=self._isolator.is_timeout_attributable):
                return self._score_notes(notes)
        except ModelUnavailable as error:
            log.warning("the notes model is unavailable; note scoring is postponed", cause=format_error(error))
            FAILURES.labels("notes_model").inc()
            if isinstance(error, ModelTimeout):
                self._isolator.record_timeout()
            # A cancellation has no text and needs no model, so it retracts its alert during an outage too.
            return self._score_notes({item: note for item, note in notes.items() if note.heading.is_empty})

    def _score_notes(self, notes: Mapping[WorkItem, Document]) -> dict[WorkItem, NewFact]:
        facts = score_documents(self._inference, list(notes.values()), self._complications)
        return {
            item: NewFact(item.stored_fact.input_id, item.stored_fact.key, item.stored_fact.received, fact)
            for item, fact in zip(notes, facts, strict=True)
        }
