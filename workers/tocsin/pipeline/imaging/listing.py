"""Decides how an arriving image changes its study's worklist row, without I/O."""

from typing import NamedTuple

from tocsin.adapters.dicom.anatomy import NOT_A_CHEST
from tocsin.store.studies import PROCESSING_FAILED, WAITING_FOR_MODEL, WorklistRow


class ImageArrival(NamedTuple):
    row: WorklistRow
    """The study's row if this were its only image."""
    is_new: bool = True
    """False for another copy of a stored image."""
    is_out_of_scope: bool = False
    """Whether its header rules out scoring, as that of a lateral view does."""
    has_critical_finding: bool = False


def _select_not_scored_reason(arrival: ImageArrival, existing_row: WorklistRow, has_scores: bool) -> str | None:
    """One scored image scores the study, and a lateral view does not hide why its frontal view has no scores."""
    new_reason, existing_reason = arrival.row.not_scored_because, existing_row.not_scored_because
    if new_reason in (WAITING_FOR_MODEL, PROCESSING_FAILED):
        return new_reason
    if arrival.is_out_of_scope and existing_reason not in (None, NOT_A_CHEST, PROCESSING_FAILED):
        return existing_reason
    return None if has_scores else new_reason


def apply_arrival(arrival: ImageArrival, existing_row: WorklistRow | None, has_scores: bool) -> WorklistRow:
    """`has_scores` is whether any stored image of the study has scores.

    A read mark covers what the reader could see: neither a later image, nor a critical finding that is scored later.
    """
    new_row = arrival.row
    if existing_row is None:
        return new_row
    row = existing_row._replace(
        patient=new_row.patient,
        accession=new_row.accession,
        person=new_row.person,
        not_scored_because=_select_not_scored_reason(arrival, existing_row, has_scores),
    )
    if existing_row.is_prior and not new_row.is_prior:
        row = row._replace(is_prior=False, arrived=new_row.arrived)
    is_after_reading = arrival.is_new and new_row.arrived > (existing_row.cleared_at or 0)
    if existing_row.read_by is not None and (is_after_reading or arrival.has_critical_finding):
        row = row._replace(read_by=None, has_new_image=True, arrived=new_row.arrived)
    return row
