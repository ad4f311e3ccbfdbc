"""Pure decisions on which patient an image belongs to, and on when stored scores must be retracted.

The reasons returned here are stored and published.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from tocsin.adapters.dicom.anatomy import NOT_A_CHEST
from tocsin.adapters.dicom.decoder_pool import DecodedImage
from tocsin.adapters.dicom.header import Header
from tocsin.adapters.dicom.identity import ImagePatient, confirm_patient, find_ordered_patients, read_image_patient
from tocsin.adapters.dicom.scope import WORKLIST_EXCLUSION_REASONS
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import SenderRegistry
from tocsin.pipeline.imaging.study import Study
from tocsin.store.images import ImageRow

_MAX_IDENTIFIER_LENGTH = 200


class ImageIdentity(NamedTuple):
    study_uid: str
    accession: str
    patient: ImagePatient | None
    """None if the image has no usable PatientID."""

    @classmethod
    def from_row(cls, row: ImageRow) -> "ImageIdentity":
        return cls(row.study_uid, row.accession, ImagePatient(row.patient, row.authority_assumed))


class IdentityRecords(NamedTuple):
    """The stored data that an `ImageIdentity` is checked against."""

    order_patients: Mapping[str, set[str]]
    """The patients of the orders for each study UID or accession number."""
    merge_groups: Mapping[str, Collection[str]]
    """The merge group of each patient that an image names. Only read if the image has an order."""


class IdentifiedImage(NamedTuple):
    image: DecodedImage
    header: Header
    identity: ImageIdentity


class StudyAction(Enum):
    STORE = auto()
    RETRY = auto()
    QUARANTINE = auto()
    IGNORE = auto()


class StudyDecision(NamedTuple):
    action: StudyAction
    reason: str = ""
    images: Sequence[IdentifiedImage] = ()
    """With confirmed identities. Empty for QUARANTINE and IGNORE."""


class Registration(Enum):
    """What to do with an image, given the stored row that has the same SOP instance UID."""

    INSERT = auto()
    """There is no such row."""
    REPLACE = auto()
    RETRACT_AND_REPLACE = auto()
    """The stored row belongs to an unrelated patient, whose scores are retracted."""
    KEEP_EXISTING = auto()
    """The new copy has no scores. The stored row keeps its scores, and the event needed to retract them."""
    SKIP_DUPLICATE = auto()


def read_identities(study: Study, senders: SenderRegistry) -> list[IdentifiedImage]:
    """Return the images of `study`, except Tocsin's own output, with the unconfirmed identities in their headers."""
    return [
        IdentifiedImage(
            image,
            header,
            ImageIdentity(
                header.study_uid, header.accession, read_image_patient(header, study.get_source(header), senders)
            ),
        )
        for image in study.images
        if (header := image.header) and not header.is_own_output
    ]


def confirm_identity(identity: ImageIdentity, records: IdentityRecords) -> ImageIdentity:
    """Check `identity` against its order, if it has one. Raises InvalidInputError if they name different patients."""
    ordered_patients = find_ordered_patients(identity.study_uid, identity.accession, records.order_patients)
    if not (identity.patient and ordered_patients):
        return identity
    patient = confirm_patient(identity.patient, ordered_patients, records.merge_groups[identity.patient.patient])
    return identity._replace(patient=ImagePatient(patient, is_authority_assumed=False))


def _confirm_image(study: Study, candidate: IdentifiedImage, records: IdentityRecords) -> IdentifiedImage:
    if study.reference.study_uid not in (None, candidate.identity.study_uid):
        raise InvalidInputError("the image belongs to another study than its reference names")
    if candidate.identity.patient is None and not candidate.image.error:
        raise InvalidInputError("the patient is unidentified: the film has no usable PatientID")
    return candidate._replace(identity=confirm_identity(candidate.identity, records))


def decide_study(study: Study, candidates: Sequence[IdentifiedImage], records: IdentityRecords) -> StudyDecision:
    """`candidates` is the result of `read_identities`. One image that fails a check quarantines the whole study."""
    if study.quarantine_reason:
        return StudyDecision(StudyAction.QUARANTINE, study.quarantine_reason)
    if study.images and not candidates:
        return StudyDecision(StudyAction.IGNORE, "the image is Tocsin's own output")
    try:
        images = [_confirm_image(study, candidate, records) for candidate in candidates]
    except InvalidInputError as error:
        return StudyDecision(StudyAction.QUARANTINE, str(error))
    if study.retry_reason:
        return StudyDecision(StudyAction.RETRY, study.retry_reason, images)
    return StudyDecision(StudyAction.STORE, images=images)


def decide_registration(
    new_row: ImageRow, existing_row: ImageRow | None, existing_merge_group: Collection[str]
) -> Registration:
    """`existing_merge_group` is the merge group of the patient of `existing_row`."""
    if existing_row is None:
        return Registration.INSERT
    if new_row.patient != existing_row.patient:
        return Registration.REPLACE if new_row.patient in existing_merge_group else Registration.RETRACT_AND_REPLACE
    if new_row.sha256 == existing_row.sha256:
        return Registration.SKIP_DUPLICATE
    return Registration.REPLACE if new_row.event else Registration.KEEP_EXISTING


def find_mismatched_images(rows: Iterable[ImageRow], records: IdentityRecords) -> list[ImageRow]:
    """Return the stored images whose order names another patient. An order can arrive after its image."""
    mismatched_rows = []
    for row in rows:
        try:
            confirm_identity(ImageIdentity.from_row(row), records)
        except InvalidInputError:
            mismatched_rows.append(row)
    return mismatched_rows


def _sanitize_identifier(identifier: str) -> str:
    """Make `identifier` storable in an indexed text column, because it may be what caused the failure."""
    return identifier.replace("\0", "")[:_MAX_IDENTIFIER_LENGTH]


def read_failed_identities(study: Study, senders: SenderRegistry) -> list[ImageIdentity]:
    """Return the sanitized identities in a dead-lettered study's headers or, if it has no image, in its reference."""
    if not study.images:
        study_uid = _sanitize_identifier(study.reference.study_uid or "")
        return [ImageIdentity(study_uid, "", None)] if study_uid else []
    return [
        ImageIdentity(
            _sanitize_identifier(header.study_uid or header.sop_uid or image.sha256),
            _sanitize_identifier(header.accession),
            patient._replace(patient=_sanitize_identifier(patient.patient)),
        )
        for image, header, identity in read_identities(study, senders)
        if (patient := identity.patient) and image.error not in (*WORKLIST_EXCLUSION_REASONS, NOT_A_CHEST)
    ]


def resolve_failed_patient(identity: ImageIdentity, records: IdentityRecords) -> str | None:
    """Return the confirmed patient of `identity` or, if it names none, the patient of its order.

    Raises InvalidInputError if `identity` and its order name different patients.
    """
    if patient := confirm_identity(identity, records).patient:
        return patient.patient
    return min(find_ordered_patients(identity.study_uid, identity.accession, records.order_patients), default=None)
