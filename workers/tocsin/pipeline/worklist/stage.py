"""The worklist stage: updates each study's tier, urgency and discrepancies, and publishes every change of rank."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter

from tocsin.common.clock import MIN_TIMESTAMP, Clock, to_datetime
from tocsin.domain.patients.chart import decode_chart
from tocsin.domain.patients.facts import AnyFact, Document, ImageScores, NoteScores, Order
from tocsin.domain.policy.model import Policy
from tocsin.domain.records import AuditEntry, OutboxMessage, compute_stable_id
from tocsin.domain.worklist import sort_studies
from tocsin.pipeline.isolation import SubjectIsolator
from tocsin.pipeline.outbox import Outbox
from tocsin.pipeline.stage import Stage
from tocsin.pipeline.worklist.assessment import assess_study
from tocsin.pipeline.worklist.discrepancies import update_discrepancies
from tocsin.store import charts, studies
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Database, Transaction
from tocsin.store.dead_letters import WORKLIST_STAGE
from tocsin.store.image_registry import acquire_imaging_lock, find_studies_with_images
from tocsin.store.studies import WorklistRow
from tocsin.store.worklist_ranking import load_affected_studies, save_rankings
from tocsin_schemas.events import WorklistEvent

_BATCH_SIZE = 500
_get_ranking = attrgetter("arrived", "tier", "urgency", "order_priority", "positive", "listed_for")


def _load_study_facts(
    transaction: Transaction, rows: Sequence[WorklistRow], surviving_ids: Mapping[str, str]
) -> dict[str, list[AnyFact]]:
    """Return the orders, documents and scores of each study's patient, by study UID."""
    facts_by_patient: dict[str, list[AnyFact]] = defaultdict(list)
    for fact in charts.load_any_facts(transaction, surviving_ids, Order, Document, ImageScores, NoteScores):
        facts_by_patient[surviving_ids[fact.patient]].append(fact)
    return {row.study_uid: facts_by_patient[surviving_ids[row.patient]] for row in rows}


def _needs_event(row: WorklistRow, new_row: WorklistRow) -> bool:
    """Whether the study is listed or was listed in its latest event, and a published field has changed."""
    was_listed = row.version > 0 and row.clear_reason is None
    return was_listed != new_row.is_unread or (was_listed and _get_ranking(row) != _get_ranking(new_row))


class WorklistStage(Stage):
    name = WORKLIST_STAGE

    def __init__(
        self, *, database: Database, audit_log: AuditLog, outbox: Outbox, clock: Clock, policy: Policy
    ) -> None:
        self._database = database
        self._audit_log = audit_log
        self._outbox = outbox
        self._clock = clock
        self._policy = policy
        self._is_initialized = False
        self._isolator = SubjectIsolator(self.name, database, audit_log, _BATCH_SIZE)

    def process_batch(self) -> bool:
        now = self._clock.now()
        if now == MIN_TIMESTAMP:
            return False
        if not self._is_initialized:
            self._enqueue_unread_studies()
            self._is_initialized = True
        overdue_before, limit = now - self._policy.worklist.longest_wait_minutes * 60, self._isolator.batch_size
        with self._database.read() as transaction:
            changes = studies.load_changes(transaction, limit)
            overdue_uids = studies.load_newly_overdue(transaction, overdue_before, limit - len(changes))
        if not (references := list(dict.fromkeys((*changes.values(), *overdue_uids)))):
            return False

        def dequeue_reference(transaction: Transaction, reference: str) -> None:
            acquire_imaging_lock(transaction)
            studies.delete_changes(transaction, changes)
            studies.mark_unranked(transaction, reference, overdue_before)

        with self._isolator.isolate(references, dequeue_reference), self._database.write() as transaction:
            acquire_imaging_lock(transaction)
            studies.delete_changes(transaction, changes)
            rows = load_affected_studies(transaction, references, charts.load_merge_groups(transaction, references))
            merge_groups = charts.load_merge_groups(transaction, {row.patient for row in rows})
            surviving_ids = charts.load_surviving_ids(transaction, merge_groups)
            facts_by_study = _load_study_facts(transaction, rows, surviving_ids)
            if changed_rows := self._rank_studies(transaction, rows, surviving_ids, facts_by_study, now):
                self._publish_changes(transaction, changed_rows, now, overdue_before)
            if audit_entries := update_discrepancies(transaction, facts_by_study, self._policy, now):
                self._audit_log.append(transaction, audit_entries)
        return True

    def _enqueue_unread_studies(self) -> None:
        """The policy may have changed since the previous process ranked them."""
        with self._database.write() as transaction:
            positions = studies.load_unread_positions(transaction)
            studies.enqueue_study_changes(transaction, (position.study_uid for position in positions))

    def _rank_studies(
        self,
        transaction: Transaction,
        rows: Sequence[WorklistRow],
        surviving_ids: Mapping[str, str],
        facts_by_study: Mapping[str, Sequence[AnyFact]],
        now: float,
    ) -> list[WorklistRow]:
        """Save each study's new state. Return the rows that need an event."""
        acuities = {
            patient: decode_chart(chart_row.body).alert_state.acuity
            for patient, chart_row in charts.load_charts(transaction, set(surviving_ids.values())).items()
            if chart_row.body
        }
        uids_with_images = find_studies_with_images(transaction, [row.study_uid for row in rows])
        changed_rows, published_rows = [], []
        for row in rows:
            patient, has_images = surviving_ids[row.patient], row.study_uid in uids_with_images
            new_row = assess_study(
                row, facts_by_study[row.study_uid], acuities.get(patient, 0), has_images, now, self._policy
            )._replace(listed_for=patient)
            if _needs_event(row, new_row):
                published_rows.append(new_row := new_row._replace(version=row.version + 1))
            if new_row != row:
                changed_rows.append(new_row)
        save_rankings(transaction, changed_rows)
        return published_rows

    def _publish_changes(
        self, transaction: Transaction, rows: Sequence[WorklistRow], now: float, overdue_before: float
    ) -> None:
        worklist = sort_studies(studies.load_unread_positions(transaction), overdue_before)
        positions = {study.study_uid: position for position, study in enumerate(worklist, 1)}
        messages, audit_entries = [], []
        for row in rows:
            event = WorklistEvent(
                type="worklist.cleared" if row.clear_reason else "worklist.ranked",
                id=f"{compute_stable_id(row.study_uid)[:24]}-{row.version}",
                time=to_datetime(now),
                mode=self._policy.mode,
                patient=row.listed_for,
                study_uid=row.study_uid,
                accession=row.accession or None,
                version=row.version,
                waiting_since=to_datetime(row.arrived),
                tier=row.tier,
                urgency=row.urgency,
                position=positions.get(row.study_uid),
                cause=row.clear_reason,
            )
            messages.append(OutboxMessage(row.patient, event))
            detail = event.model_dump(include={"tier", "urgency", "position", "cause"}) | {"event": event.id}
            audit_entries.append(AuditEntry("worklist", None, row.patient, detail))
        self._outbox.add_messages(transaction, messages)
        self._audit_log.append(transaction, audit_entries)
