"""Scores stored images for findings that were added to the settings, or with a model that replaced theirs."""

import hashlib
import time
from collections import Counter
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from tocsin.adapters.inference.imaging import Findings, FindingScorer, create_image_client
from tocsin.common.clock import HOUR_S, to_datetime
from tocsin.domain.alerts.findings import is_finding_positive
from tocsin.domain.patients.documents import get_effective_image_scores
from tocsin.domain.patients.facts import ImageScores
from tocsin.domain.policy.model import Policy
from tocsin.domain.records import AuditEntry, DeliveryMetadata, OutboxMessage
from tocsin.pipeline.context import PipelineContext
from tocsin.store import charts, work_queue
from tocsin.store.database import Transaction
from tocsin.store.image_registry import acquire_imaging_lock
from tocsin.store.images import ImageRow, iterate_scored_images, load_image_rows, update_image_event
from tocsin.store.work_queue import NewFact
from tocsin.tools.image_reembedding import reembed_previews
from tocsin_models.imaging.embeddings import Embedding
from tocsin_schemas.events import StudyEvent

_MAX_ALERTING_AGE_S = 24 * HOUR_S


def _add_findings(stored_scores: ImageScores, findings: Findings) -> ImageScores:
    added_names = tuple(name for name in findings.scores if name not in stored_scores.findings)
    scores = stored_scores.findings | {name: findings.scores[name] for name in added_names}
    maps = stored_scores.maps | {name: findings.maps[name] for name in added_names if name in findings.maps}
    # Release 0.1.0 stored the score of any abnormality for a finding that the model cannot assess.
    for name in findings.refused:
        scores.pop(name, None)
        maps.pop(name, None)
    return replace(stored_scores, findings=scores, maps=maps, added=added_names)


def _replace_scores(stored_scores: ImageScores, findings: Findings, model_version: str, policy: Policy) -> ImageScores:
    """A finding that was already positive has had its alert, so only the others count as added."""
    return replace(
        stored_scores,
        findings=findings.scores,
        maps=findings.maps,
        model_version=model_version,
        previous_model_version=stored_scores.model_version,
        added=tuple(name for name in findings.maps if not is_finding_positive(stored_scores, name, policy)),
    )


def _load_alerting_study_uids(transaction: Transaction) -> set[str | None]:
    alerts = charts.load_open_alerts(transaction)
    return {evidence.reference for alert in alerts for evidence in alert.evidence if evidence.kind == "film"}


def _publish_scores(
    context: PipelineContext,
    transaction: Transaction,
    image: ImageRow,
    stored_scores: ImageScores,
    findings: Findings,
    preview: bytes,
    model_version: str,
) -> None:
    assert image.event and image.enclosed
    previous_event, now, policy = StudyEvent.model_validate_json(image.event), time.time(), context.settings.policy
    is_prior = stored_scores.is_prior or now - stored_scores.time > _MAX_ALERTING_AGE_S
    flags = {*previous_event.flags, "rescored", *(["prior"] if is_prior else [])}
    if stored_scores.model_version == model_version:
        fact, changes = _add_findings(stored_scores, findings), previous_event.changes
    else:
        fact, changes = _replace_scores(stored_scores, findings, model_version, policy), {}
        flags = flags - {"not_calibrated"} | {*findings.flags}
    digest = hashlib.sha256(repr((fact.findings, previous_event.id)).encode()).hexdigest()[:8]
    updated_fields = {
        "id": f"{previous_event.id.partition('-')[0]}-{image.sha256[:8]}-{digest}",
        "time": to_datetime(now),
        "mode": policy.mode,
        "findings": fact.findings,
        "positive": policy.get_positive_findings(fact.findings, model_version),
        "flags": sorted(flags),
        "changes": changes,
        "model_version": model_version,
    }
    event = previous_event.model_copy(update=updated_fields)
    update_image_event(transaction, image.sop_uid, event.model_dump_json().encode())
    work_queue.add_facts(transaction, [NewFact(image.input_id, event.id, now, replace(fact, is_prior=is_prior))])
    metadata = replace(msgspec.json.decode(image.enclosed, type=DeliveryMetadata), preview=preview, heat_maps=fact.maps)
    context.outbox.add_messages(transaction, [OutboxMessage(image.patient, event, metadata)])
    context.audit_log.append(
        transaction, [AuditEntry("film", image.input_id, image.patient, {"event": event.id, "status": "rescored"})]
    )


def _commit_page(
    context: PipelineContext, findings_by_image: Mapping[ImageRow, tuple[Findings, bytes]], model_version: str
) -> Counter[str]:
    """Each value of `findings_by_image` has the image's preview too."""
    counts = Counter[str]()
    with context.database.write() as transaction:
        # The imaging stage may have reassigned or retracted an image since the page was read.
        acquire_imaging_lock(transaction)
        images = load_image_rows(transaction, [image.sop_uid for image in findings_by_image])
        facts = charts.load_facts(transaction, {image.patient for image in findings_by_image}, ImageScores)
        scores_by_key = {(scores.patient, scores.sop_uid): scores for scores in get_effective_image_scores(facts)}
        alerting_study_uids = _load_alerting_study_uids(transaction)
        for image in images:
            stored_scores = scores_by_key.get((image.patient, image.sop_uid))
            if image not in findings_by_image or not stored_scores:
                continue
            if stored_scores.model_version != model_version and stored_scores.study_uid in alerting_study_uids:
                counts["open_alert"] += 1
            else:
                _publish_scores(context, transaction, image, stored_scores, *findings_by_image[image], model_version)
                counts["rescored"] += 1
    return counts


def rescore_images(context: PipelineContext) -> Counter[str]:
    """Add the scores of new findings, and replace those of another model. Return the image count per outcome.

    Only an image within `_MAX_ALERTING_AGE_S` can alert. An image that an open alert cites keeps the other model's
    scores, because a lower score would retract the alert.
    """
    client, policy = create_image_client(context.inference), context.settings.policy
    scorer, counts = FindingScorer(client, policy.findings), Counter[str]()
    for page in iterate_scored_images(context.database):
        findings_by_image = {}
        updated_rows = reembed_previews(context.database, client, scorer.prompts.space, [row for _, row in page])
        for image, stored_row in page:
            row = updated_rows.get(stored_row.sha256, stored_row)
            event = StudyEvent.model_validate_json(image.event or b"")
            if row.model_version != scorer.version:
                counts["other_model"] += 1
            elif (
                event.model_version == scorer.version
                and scorer.prompts.queries.keys() == policy.findings.keys() & event.findings.keys()
            ):
                counts["up_to_date"] += 1
            else:
                findings_by_image[image] = scorer.compute_findings(Embedding.unpack(row.embedding), policy), row.preview
        if findings_by_image:
            counts += _commit_page(context, findings_by_image, scorer.version)
    return counts
