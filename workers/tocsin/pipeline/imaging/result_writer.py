"""Loads the inputs of the decisions in `identity`, and writes their results in one transaction."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from tocsin.adapters.dicom.header import Header
from tocsin.adapters.dicom.identity import PATIENT_MISMATCH
from tocsin.adapters.dicom.scope import WORKLIST_EXCLUSION_REASONS
from tocsin.config.senders import SenderRegistry
from tocsin.domain.alerts.priors import compute_image_changes
from tocsin.domain.patients.facts import ImageScores, NoteScores, Order, StoredFact
from tocsin.domain.policy.model import Policy
from tocsin.domain.records import AuditEntry, DeliveryMetadata, OutboxMessage
from tocsin.domain.worklist import has_critical_finding
from tocsin.pipeline.imaging.events import StudyEventBuilder, build_image_scores, build_retraction
from tocsin.pipeline.imaging.identity import (
    IdentifiedImage,
    IdentityRecords,
    ImageIdentity,
    Registration,
    StudyAction,
    decide_registration,
    decide_study,
    find_mismatched_images,
    read_failed_identities,
    read_identities,
    resolve_failed_patient,
)
from tocsin.pipeline.imaging.listing import ImageArrival, apply_arrival
from tocsin.pipeline.imaging.study import Study
from tocsin.pipeline.outbox import Outbox
from tocsin.store import charts, image_registry, work_queue
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Transaction
from tocsin.store.images import EmbeddingRow, ImageRow, save_embeddings
from tocsin.store.inputs import update_input_outcome
from tocsin.store.studies import (
    PROCESSING_FAILED,
    WAITING_FOR_MODEL,
    WorklistRow,
    enqueue_study_changes,
    find_study,
    save_study,
)
from tocsin.store.work_queue import NewFact, WorkItem
from tocsin_schemas.events import Change, StudyEvent


class ImagingResultWriter:
    """Use one instance per transaction, and call one of its public methods once."""

    def __init__(
        self, transaction: Transaction, *, audit_log: AuditLog, outbox: Outbox, policy: Policy, senders: SenderRegistry
    ) -> None:
        self._transaction = transaction
        self._audit_log = audit_log
        self._outbox = outbox
        self._policy = policy
        self._senders = senders
        self._event_builder = StudyEventBuilder(policy, senders)
        self._new_facts: list[NewFact] = []
        self._embedding_rows: list[EmbeddingRow] = []
        self._messages: list[OutboxMessage] = []
        self._audit_entries: list[AuditEntry] = []
        self.statuses: list[str] = []
        """The metric label of each result, to be counted after the commit."""

    def write_batch(self, studies: Sequence[Study], order_items: Sequence[WorkItem]) -> None:
        transaction = self._transaction
        # Without the lock, two workers could commit an image and its order concurrently, and neither would check them.
        image_registry.acquire_imaging_lock(transaction)
        for item in order_items:
            self._retract_mismatched_images(item.stored_fact)
        postponed_items: list[WorkItem] = []
        completed_items: list[WorkItem] = []
        for study in studies:
            action = self._write_study(study)
            (postponed_items if action is StudyAction.RETRY else completed_items).append(study.item)
        work_queue.postpone_items(transaction, postponed_items)
        work_queue.delete_items(transaction, completed_items)
        work_queue.move_to_risk_lane(transaction, order_items)
        self._flush_buffers()

    def write_failed_study(self, study: Study) -> None:
        """Add a dead-lettered study to the worklist, unscored. Its images are not stored, so a replay scores them."""
        image_registry.acquire_imaging_lock(self._transaction)
        stored_fact, identities = study.item.stored_fact, read_failed_identities(study, self._senders)
        records = self._load_identity_records(identities)
        rows_by_study_uid = {
            identity.study_uid: WorklistRow(
                identity.study_uid, patient, identity.accession, stored_fact.received, False, PROCESSING_FAILED
            )
            for identity in identities
            if (patient := resolve_failed_patient(identity, records))
        }
        for row in rows_by_study_uid.values():
            self._save_arrival(ImageArrival(row))
            self._add_event(stored_fact, self._event_builder.build_failure_event(study, row))
        self._flush_buffers()

    def _flush_buffers(self) -> None:
        work_queue.add_facts(self._transaction, self._new_facts)
        save_embeddings(self._transaction, self._embedding_rows)
        self._outbox.add_messages(self._transaction, self._messages)
        self._audit_log.append(self._transaction, self._audit_entries)

    def _load_identity_records(self, identities: Sequence[ImageIdentity]) -> IdentityRecords:
        references = {reference for identity in identities for reference in (identity.study_uid, identity.accession)}
        if not (references and (order_patients := image_registry.load_order_patients(self._transaction, references))):
            return IdentityRecords({}, {})
        patients = {identity.patient.patient for identity in identities if identity.patient}
        return IdentityRecords(order_patients, charts.load_merge_groups(self._transaction, patients))

    def _load_merge_group(self, patient: str) -> frozenset[str]:
        return charts.load_merge_groups(self._transaction, [patient])[patient]

    def _write_study(self, study: Study) -> StudyAction:
        candidates = read_identities(study, self._senders)
        records = self._load_identity_records([candidate.identity for candidate in candidates])
        action, reason, images = decide_study(study, candidates, records)
        input_id = study.item.stored_fact.input_id
        match action:
            case StudyAction.QUARANTINE:
                self._quarantine_input(input_id, reason)
                if study.item.attempts:
                    self._end_wait_for_model(study, candidates)
            case StudyAction.IGNORE:
                self._audit_entries.append(update_input_outcome(self._transaction, input_id, "ignored", reason))
            case StudyAction.STORE:
                for image in images:
                    self._write_image(study, image)
            case StudyAction.RETRY if not study.item.attempts:
                self._write_postponed_study(study, images)
        return action

    def _write_postponed_study(self, study: Study, images: Sequence[IdentifiedImage]) -> None:
        scorable_images = [image for image in images if not image.image.error]
        if not scorable_images:
            self._add_event(study.item.stored_fact, self._event_builder.build_reference_event(study))
        for image in scorable_images:
            event = self._event_builder.build_image_event(study, image)
            self._add_event(study.item.stored_fact, event)
            stored_row = image_registry.load_image_row(self._transaction, image.header.sop_uid)
            if not (stored_row and stored_row.sha256 == image.image.sha256):
                self._add_to_worklist(event, event.study_uid, image.header, WAITING_FOR_MODEL, is_new=not stored_row)

    def _end_wait_for_model(self, study: Study, images: Sequence[IdentifiedImage]) -> None:
        """The quarantined `study` may have been listed while it waited. With no other image, it leaves the list."""
        for study_uid in {study.reference.study_uid or "", *(image.identity.study_uid for image in images)}:
            if (row := find_study(self._transaction, study_uid)) and row.not_scored_because == WAITING_FOR_MODEL:
                save_study(self._transaction, row._replace(not_scored_because="the image is in quarantine"))

    def _write_image(self, study: Study, identified_image: IdentifiedImage) -> None:
        image, header, identity = identified_image
        stored_fact, event = study.item.stored_fact, self._event_builder.build_image_event(study, identified_image)
        metadata = DeliveryMetadata(header.person, header.inherited)
        if identity.patient:
            sop_uid = header.sop_uid or image.sha256
            study_uid = header.study_uid or sop_uid
            row = ImageRow(
                sop_uid, study_uid, header.accession, *identity.patient, image.sha256, stored_fact.input_id, None, None
            )
            result, scores = study.results.get(image.sha256), None
            if result and event.findings:
                scores = build_image_scores(stored_fact, identified_image, row, event, result)
                event.changes = self._compare_with_priors(scores)
                row = row._replace(event=event.model_dump_json().encode(), enclosed=msgspec.json.encode(metadata))
                metadata = replace(metadata, preview=image.preview, heat_maps=scores.maps)
            registration = self._register_image(stored_fact, row._replace(not_scored_because=event.reason))
            if registration is Registration.SKIP_DUPLICATE:
                return
            self._add_to_worklist(event, study_uid, header, event.reason, is_new=registration is Registration.INSERT)
            if result and scores:
                self._new_facts.append(NewFact(stored_fact.input_id, event.id, stored_fact.received, scores))
                self._embedding_rows.append(
                    EmbeddingRow(
                        image.sha256, result.model_version, result.embedding.pack(), image.preview, header.view
                    )
                )
        self._add_event(stored_fact, event, metadata)

    def _compare_with_priors(self, scores: ImageScores) -> dict[str, Change]:
        merge_group = self._load_merge_group(scores.patient)
        surviving_ids = charts.load_surviving_ids(self._transaction, merge_group)
        patient_ids = {member for member in merge_group if surviving_ids[member] == surviving_ids[scores.patient]}
        stored_scores = charts.load_any_facts(self._transaction, patient_ids, ImageScores, NoteScores)
        buffered_scores = (
            new_fact.fact
            for new_fact in self._new_facts
            if isinstance(new_fact.fact, ImageScores) and new_fact.fact.patient in patient_ids
        )
        return compute_image_changes([*stored_scores, *buffered_scores, scores], self._policy)[scores.study_uid]

    def _register_image(self, cause: StoredFact, row: ImageRow) -> Registration:
        existing_row = image_registry.load_image_row(self._transaction, row.sop_uid)
        existing_merge_group = self._load_merge_group(existing_row.patient) if existing_row else ()
        registration = decide_registration(row, existing_row, existing_merge_group)
        if registration in (Registration.KEEP_EXISTING, Registration.SKIP_DUPLICATE):
            return registration
        if existing_row:
            image_registry.delete_image_row(self._transaction, row.sop_uid)
            if registration is Registration.RETRACT_AND_REPLACE:
                self._retract_scores(cause, existing_row, "the image was sent again under another patient")
        image_registry.insert_image_row(self._transaction, row)
        return registration

    def _retract_mismatched_images(self, stored_order: StoredFact) -> None:
        order = stored_order.fact
        assert isinstance(order, Order)
        rows = image_registry.load_order_images(self._transaction, order.study_uid, order.accession)
        records = self._load_identity_records([ImageIdentity.from_row(row) for row in rows])
        for row in find_mismatched_images(rows, records):
            image_registry.delete_image_row(self._transaction, row.sop_uid)
            self._retract_scores(stored_order, row, PATIENT_MISMATCH)
            enqueue_study_changes(self._transaction, [row.study_uid])
            self._quarantine_input(row.input_id, PATIENT_MISMATCH)

    def _retract_scores(self, cause: StoredFact, row: ImageRow, reason: str) -> None:
        if (retraction := build_retraction(cause, row, reason)) and row.enclosed:
            event, empty_scores = retraction
            self._add_event(cause, event, msgspec.json.decode(row.enclosed, type=DeliveryMetadata))
            self._new_facts.append(NewFact(cause.input_id, event.id, cause.received, empty_scores))

    def _quarantine_input(self, input_id: int, reason: str) -> None:
        self._audit_entries.append(update_input_outcome(self._transaction, input_id, "quarantined", reason))
        self.statuses.append("held")

    def _add_to_worklist(
        self, event: StudyEvent, study_uid: str | None, header: Header, not_scored_reason: str | None, *, is_new: bool
    ) -> None:
        if event.patient and study_uid and not_scored_reason not in WORKLIST_EXCLUSION_REASONS:
            arrived_at, is_prior = event.time.timestamp(), "prior" in event.flags
            row = WorklistRow(study_uid, event.patient, event.accession or "", arrived_at, is_prior, not_scored_reason)
            row = row._replace(person=msgspec.json.encode(header.person))
            is_critical = has_critical_finding(event.positive, self._policy)
            self._save_arrival(ImageArrival(row, is_new, bool(header.out_of_scope), is_critical))

    def _save_arrival(self, arrival: ImageArrival) -> None:
        transaction, study_uid = self._transaction, arrival.row.study_uid
        existing_row = find_study(transaction, study_uid)
        image_rows = image_registry.load_order_images(transaction, study_uid, "") if existing_row else []
        save_study(transaction, apply_arrival(arrival, existing_row, any(row.event for row in image_rows)))

    def _add_event(self, cause: StoredFact, event: StudyEvent, metadata: DeliveryMetadata | None = None) -> None:
        status = event.id.rpartition("-")[2]
        self._messages.append(OutboxMessage(event.patient or cause.key, event, metadata or DeliveryMetadata()))
        detail = {"event": event.id, "status": status, "reason": event.reason}
        self._audit_entries.append(AuditEntry("film", cause.input_id, event.patient, detail))
        self.statuses.append(status)
