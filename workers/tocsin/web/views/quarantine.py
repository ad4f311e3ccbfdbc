"""Quarantined inputs, each identified by what can be read of its header."""

from pydantic import ValidationError

from tocsin.adapters.hl7.tokenizer import replace_unstorable
from tocsin.common.clock import to_datetime
from tocsin.config.settings import Settings
from tocsin.pipeline.intake.input_summary import SUMMARY_PREFIX_SIZE, format_payload, summarize_input
from tocsin.pipeline.intake.parsing import read_reference
from tocsin.store.database import Database, Transaction
from tocsin.store.image_registry import load_order_patients
from tocsin.store.quarantine import QuarantineRow, load_quarantined
from tocsin.web.response_models.operations import QuarantinedInputView, QuarantinedMessageView
from tocsin.web.views.common import NotFoundError

_MAX_SHOWN_BYTES = 2**18


def _build_input_view(row: QuarantineRow) -> QuarantinedInputView:
    summary = summarize_input(row.kind, row.prefix or b"")
    return {
        "id": row.id,
        "kind": row.kind,
        "origin": row.origin,
        "received": to_datetime(row.received_at),
        "reason": row.reason,
        "sender": summary.sender,
        "control_id": summary.control_id,
        "message_type": summary.message_type,
    }


def load_quarantined_input_views(transaction: Transaction, limit: int) -> list[QuarantinedInputView]:
    """Newest first."""
    return list(map(_build_input_view, load_quarantined(transaction, limit, SUMMARY_PREFIX_SIZE)))


def _load_image_identifiers(database: Database, settings: Settings, payload: bytes) -> dict[str, str]:
    # Imported here, so that a worker without the imaging lane does not load the DICOM libraries at start-up.
    from tocsin.adapters.dicom.image_sources import ImageSources
    from tocsin.pipeline.imaging.header_lookup import find_first_header

    try:
        header = find_first_header(read_reference(payload), ImageSources(settings), settings.limits)
    except ValidationError:
        return {}
    if header is None:
        return {}
    references = {replace_unstorable(text) for text in (header.study_uid, header.accession) if text}
    with database.read() as transaction:
        order_patients = set[str]().union(*load_order_patients(transaction, references).values())
    return {
        "PatientName": header.person.name or "",
        "PatientID": header.patient_id,
        "IssuerOfPatientID": header.issuer,
        "AccessionNumber": header.accession,
        "StudyInstanceUID": header.study_uid,
        "Sending AE title": header.sender,
        "Patient of its order": ", ".join(sorted(order_patients)),
    }


def load_quarantined_message_view(database: Database, settings: Settings, input_id: int) -> QuarantinedMessageView:
    """The result contains patient data, so the caller must audit the view."""
    with database.read() as transaction:
        rows = load_quarantined(transaction, 1, _MAX_SHOWN_BYTES, input_id)
    if not rows:
        raise NotFoundError(f"Input {input_id} is not in quarantine.")
    (row,) = rows
    return {
        **_build_input_view(row),
        "text": format_payload(row.prefix or b""),
        "image": _load_image_identifiers(database, settings, row.prefix or b"") if row.kind == "study" else {},
        "size": row.size,
        "is_truncated": row.size > _MAX_SHOWN_BYTES,
    }
