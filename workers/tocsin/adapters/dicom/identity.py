"""Identifies an image's patient, and checks that patient against the image's order."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from tocsin.adapters.dicom.header import Header
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import SenderRegistry, build_patient_key, is_placeholder

PATIENT_MISMATCH = "the film is held: its patient is not the patient of its order"


class ImagePatient(NamedTuple):
    patient: str
    is_authority_assumed: bool
    """True if neither the header nor the settings name the id's assigning authority."""


def read_image_patient(header: Header, source: str, registry: SenderRegistry) -> ImagePatient | None:
    if is_placeholder(header.patient_id):
        return None
    authority = (
        registry.resolve_authority(header.issuer, header.issuer_uid) or registry.get_sender(source).default_authority
    )
    return ImagePatient(build_patient_key(authority or source or "DICOM", header.patient_id), not authority)


def find_ordered_patients(study_uid: str, accession: str, orders: Mapping[str, set[str]]) -> set[str]:
    """Return the patients whose orders match. An accession number shared by several patients is ignored."""
    by_accession = orders.get(accession, set())
    return orders.get(study_uid) or (by_accession if len(by_accession) == 1 else set())


def confirm_patient(
    image_patient: ImagePatient, ordered_patients: Collection[str], merge_group: Collection[str]
) -> str:
    """Return the image's patient key. Raises InvalidInputError if its order is for a different patient."""
    if any(patient in merge_group for patient in ordered_patients):
        return image_patient.patient
    identifier = image_patient.patient.partition("/")[2]
    same_id_patients = sorted(patient for patient in ordered_patients if patient.partition("/")[2] == identifier)
    if image_patient.is_authority_assumed and same_id_patients:
        return same_id_patients[0]
    raise InvalidInputError(PATIENT_MISMATCH)
