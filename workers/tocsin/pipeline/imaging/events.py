"""Builds the imaging stage's study events and score facts, without I/O."""

from dataclasses import dataclass
from typing import Any

from tocsin.adapters.hl7.times import parse_timestamp
from tocsin.common.clock import DAY_S, to_datetime
from tocsin.config.senders import SenderRegistry
from tocsin.domain.patients.facts import ImageScores, StoredFact
from tocsin.domain.policy.model import Policy
from tocsin.domain.records import compute_stable_id
from tocsin.pipeline.imaging.identity import IdentifiedImage
from tocsin.pipeline.imaging.study import ImageResult, Study
from tocsin.store.images import ImageRow
from tocsin.store.studies import PROCESSING_FAILED, WorklistRow
from tocsin_schemas.events import StudyEvent


@dataclass(frozen=True)
class StudyEventBuilder:
    policy: Policy
    senders: SenderRegistry

    def build_reference_event(self, study: Study) -> StudyEvent:
        """Build a `study.not_scored` event from the reference alone, for a study with no readable image."""
        return StudyEvent(
            type="study.not_scored",
            id=f"{study.item.stored_fact.key}-waiting",
            time=to_datetime(study.item.stored_fact.received),
            mode=self.policy.mode,
            patient=None,
            study_uid=study.reference.study_uid,
            sop_uid=study.reference.sop_uid,
            accession=None,
            acquired_at=None,
            reason=study.retry_reason,
            will_retry=bool(study.retry_reason),
            flags=[],
            findings={},
            positive=[],
            model_version=None,
        )

    def build_failure_event(self, study: Study, worklist_row: WorklistRow) -> StudyEvent:
        fields = {
            "id": f"{study.item.stored_fact.key}-{compute_stable_id(worklist_row.study_uid)[:8]}-failed",
            "patient": worklist_row.patient,
            "study_uid": worklist_row.study_uid,
            "accession": worklist_row.accession or None,
            "reason": PROCESSING_FAILED,
            "will_retry": False,
        }
        return self.build_reference_event(study).model_copy(update=fields)

    def build_image_event(self, study: Study, identified_image: IdentifiedImage) -> StudyEvent:
        image, header, identity = identified_image
        stored_fact = study.item.stored_fact
        acquisition_time = parse_timestamp(header.acquired, self.senders.get_sender(study.get_source(header)).timezone)
        # An image with a date and no time may have been acquired at the end of that day.
        is_prior = acquisition_time and stored_fact.received - acquisition_time.time > DAY_S * (
            1 + ("day_precision" in acquisition_time.flags)
        )
        reason = image.error or study.retry_reason
        status = "waiting" if study.retry_reason else "not_scored" if reason else "scored"
        fields: dict[str, Any] = {
            "type": "study.not_scored" if reason else "study.scored",
            "id": f"{stored_fact.key}-{image.sha256[:8]}-{status}",
            "patient": identity.patient and identity.patient.patient,
            "study_uid": header.study_uid or None,
            "sop_uid": header.sop_uid or None,
            "accession": header.accession or None,
            "acquired_at": acquisition_time and to_datetime(acquisition_time.time),
            "reason": reason,
            "flags": [*image.flags, *(["prior"] if is_prior else [])],
        }
        if result := study.results.get(image.sha256):
            scores, finding_flags = result.findings.scores, result.findings.flags
            fields["flags"] += [*result.flags, *finding_flags]
            fields["positive"] = self.policy.get_positive_findings(scores, result.model_version)
            fields |= {"findings": scores, "model_version": result.model_version}
        return self.build_reference_event(study).model_copy(update=fields)


def build_image_scores(
    cause: StoredFact, identified_image: IdentifiedImage, row: ImageRow, event: StudyEvent, result: ImageResult
) -> ImageScores:
    return ImageScores(
        row.study_uid,
        row.sop_uid,
        time=min(event.acquired_at or event.time, event.time).timestamp(),
        is_prior="prior" in event.flags,
        findings=event.findings,
        maps=result.findings.maps,
        model_version=event.model_version,
        accession=row.accession,
        patient=row.patient,
        sent=cause.received,
        person=identified_image.header.person,
    )


def build_retraction(cause: StoredFact, row: ImageRow, reason: str) -> tuple[StudyEvent, ImageScores] | None:
    """Return a `study.withdrawn` event and the empty scores that supersede those of `row`, if it was scored."""
    if not (row.event and row.enclosed):
        return None
    fields = {
        "type": "study.withdrawn",
        "id": f"{cause.key}-{row.sha256[:8]}-withdrawn",
        "reason": reason,
        "time": to_datetime(cause.received),
        "findings": {},
        "positive": [],
        "changes": {},
    }
    empty_scores = ImageScores(row.study_uid, row.sop_uid, cause.received, patient=row.patient, sent=cause.received)
    return StudyEvent.model_validate_json(row.event).model_copy(update=fields), empty_scores
