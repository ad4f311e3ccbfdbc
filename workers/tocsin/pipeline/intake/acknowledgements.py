"""Turns an acknowledgement from another system into a clinician's action."""

import hashlib

from pydantic import ValidationError

from tocsin.domain.patients.facts import Action
from tocsin.pipeline.intake.parsing import Origin, ParsedInput, format_schema_error
from tocsin.store.audit_replay import load_alert
from tocsin.store.database import Transaction
from tocsin_schemas.events import Acknowledgement


def parse_acknowledgement(transaction: Transaction, payload: bytes, origin: Origin, received: float) -> ParsedInput:
    """The risk stage decides whether `version` still covers the alert, as it does for the board."""
    parsed = ParsedInput("acknowledgement", origin, payload, received, "used")
    try:
        event = Acknowledgement.model_validate_json(payload.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        return parsed.to_quarantined(f"not an acknowledgement: {format_schema_error(error)}")
    alert = load_alert(transaction, event.alert_id)
    if alert is None or not alert.is_published:
        return parsed.to_quarantined("alert_id: there is no alert with that id")
    if event.version > alert.version:
        # It would cover every worsening up to that version.
        return parsed.to_quarantined(f"version: the alert's latest version is {alert.version}")
    identity = f"acknowledgement\n{event.alert_id}\n{event.version}\n{event.by}"
    parsed.content_key = hashlib.sha256(identity.encode()).digest()[:16]
    if not alert.is_open:
        parsed.outcome, parsed.reason = "ignored", "the alert has closed"
    else:
        seen_versions = {alert.id: event.version}
        parsed.facts = [
            Action("acknowledge", seen_versions, event.by, event.comment, patient=alert.subject, sent=received)
        ]
    return parsed
