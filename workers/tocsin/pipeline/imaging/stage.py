"""The imaging stage: claims study references and orders, scores the images and commits the results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tocsin.adapters.dicom.embedding import embed_decoded_images
from tocsin.adapters.inference.base import Inference, ModelTimeout, ModelUnavailable
from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
from tocsin.adapters.inference.probes import attribute_failure
from tocsin.common.logging import format_error, log
from tocsin.common.metrics import FAILURES, IMAGES, observe_image_scores
from tocsin.config.senders import SenderRegistry
from tocsin.domain.patients.facts import Order, StudyPointer
from tocsin.domain.policy.model import Policy
from tocsin.pipeline.imaging.loader import StudyFiles, StudyLoader
from tocsin.pipeline.imaging.prioritization import HeaderFinder, prioritize_backlog
from tocsin.pipeline.imaging.result_writer import ImagingResultWriter
from tocsin.pipeline.imaging.study import ImageResult, Study
from tocsin.pipeline.isolation import WorkItemIsolator, log_item_error
from tocsin.pipeline.outbox import Outbox
from tocsin.pipeline.stage import Stage
from tocsin.store import work_queue
from tocsin.store.audit_log import AuditLog
from tocsin.store.claims import ClaimedBatch, claim_batch
from tocsin.store.database import Database, Transaction
from tocsin.store.leases import Lease, LeaseManager
from tocsin.store.work_queue import Lane, WorkItem
from tocsin_schemas.events import StudyReference
from tocsin_schemas.tensors import IMAGING, RequestPriority

_BATCH_SIZE = 16


def _build_studies(items: Sequence[WorkItem]) -> list[Study]:
    return [
        Study(item, StudyReference.model_validate_json(item.stored_fact.fact.reference))
        for item in items
        if isinstance(item.stored_fact.fact, StudyPointer)
    ]


def _record_metrics(studies: Sequence[Study], statuses: Sequence[str]) -> None:
    for status in statuses:
        IMAGES.labels(status).inc()
    for study in studies:
        for image in study.images:
            if image.header and (result := study.results.get(image.sha256)):
                observe_image_scores(result.findings.scores, image.header.view, image.header.device)


class ImagingStage(Stage):
    name = Lane.IMAGING.value

    def __init__(
        self,
        *,
        database: Database,
        leases: LeaseManager,
        audit_log: AuditLog,
        outbox: Outbox,
        inference: Inference,
        policy: Policy,
        senders: SenderRegistry,
        loader: StudyLoader,
        find_header: HeaderFinder,
    ) -> None:
        self._database = database
        self._leases = leases
        self._inference = inference
        self._policy = policy
        self._loader = loader
        self._find_header = find_header
        self._has_backlog = False
        self._checked_model_version: str | None = None
        self._isolator = WorkItemIsolator(self.name, audit_log, _BATCH_SIZE)
        self._create_writer = partial(
            ImagingResultWriter, audit_log=audit_log, outbox=outbox, policy=policy, senders=senders
        )

    def process_batch(self) -> bool:
        if self._has_backlog:
            with log_item_error("the backlog of images cannot be prioritized"):
                prioritize_backlog(self._database, self._find_header)
        with claim_batch(self._database, self._leases, self.name, self._claim_items) as batch:
            self._has_backlog = batch is not None and len(batch.work) >= _BATCH_SIZE
            if batch is None:
                return False
            with self._isolator.isolate(batch, batch.work, self._list_failed_study):
                self._process_items(batch)
        return True

    def _claim_items(self, transaction: Transaction, lease: Lease) -> list[WorkItem]:
        return work_queue.claim_items(transaction, lease, Lane.IMAGING, self._isolator.batch_size)

    def _process_items(self, batch: ClaimedBatch[list[WorkItem]]) -> None:
        studies = _build_studies(batch.work)
        self._score_if_available(studies)
        with batch.commit() as transaction:
            writer = self._create_writer(transaction)
            writer.write_batch(studies, [item for item in batch.work if isinstance(item.stored_fact.fact, Order)])
        _record_metrics(studies, writer.statuses)

    def _list_failed_study(self, item: WorkItem) -> None:
        """Add the study of `item` to the worklist: a radiologist must read it even if it cannot be scored."""
        for study in _build_studies([item]):
            with log_item_error("the header of a dead-lettered study cannot be read"):
                self._loader.read_headers(study, self._loader.fetch_files(study))
            with self._database.write() as transaction:
                self._create_writer(transaction).write_failed_study(study)
            IMAGES.labels("failed").inc()

    def _score_if_available(self, studies: Sequence[Study]) -> None:
        """If the model is unavailable, read only the headers and mark each scorable study for a retry."""
        study_files = [(study, self._loader.fetch_files(study)) for study in studies]
        if not any(paths for _, paths in study_files):
            return
        try:
            with attribute_failure(self._inference, include_timeouts=self._isolator.is_timeout_attributable):
                self._score_studies(study_files)
        except ModelUnavailable as error:
            log.warning("the imaging model is unavailable; image scoring is postponed", cause=format_error(error))
            FAILURES.labels("film_model").inc()
            if isinstance(error, ModelTimeout):
                self._isolator.record_timeout()
            for study, paths in study_files:
                self._loader.read_headers(study, paths)
                if any(image.error is None for image in study.images):
                    study.retry_reason = str(error)

    def _score_studies(self, study_files: Sequence[StudyFiles]) -> None:
        self._inference.check_ready(IMAGING)
        is_stat = any(study.item.priority == work_queue.URGENT for study, _ in study_files)
        client = create_image_client(
            self._inference, IMAGING, RequestPriority.URGENT if is_stat else RequestPriority.LIVE
        )
        scorer = FindingScorer(client, self._policy.findings)
        if scorer.version != self._checked_model_version:
            self._checked_model_version = scorer.version
            scorer.log_refusals()
        space = scorer.prompts.space
        self._loader.decode_images(study_files, space.geometry)
        studies = [study for study, _ in study_files]
        outputs = iter(embed_decoded_images([image for study in studies for image in study.images], client, space))
        for study in studies:
            for index in range(len(study.images)):
                image, embedding, flags, _ = next(outputs)
                if embedding and scorer.prompts.refusals and not scorer.prompts.queries:
                    image, embedding = (
                        replace(image, error="the model can assess none of the configured findings"),
                        None,
                    )
                study.images[index] = image
                if embedding:
                    findings = scorer.compute_findings(embedding, self._policy)
                    study.results[image.sha256] = ImageResult(findings, flags, scorer.version, embedding)

    def close(self) -> None:
        self._loader.close()
