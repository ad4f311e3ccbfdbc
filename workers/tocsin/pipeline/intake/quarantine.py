"""Replays quarantined inputs, whose complete payloads are stored, or dismisses those that cannot be fixed."""

import time
from typing import NamedTuple

from tocsin.adapters.hl7.framing import split_messages
from tocsin.common.clock import ArrivalTime, FileArrivalTime
from tocsin.common.errors import SetupError
from tocsin.config.senders import SenderRegistry
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.intake.acknowledgements import parse_acknowledgement
from tocsin.pipeline.intake.fhir import parse_quarantined_fhir
from tocsin.pipeline.intake.isolation import is_outage
from tocsin.pipeline.intake.parsing import Origin, ParsedInput, parse_raw_message, parse_reference
from tocsin.pipeline.intake.writer import format_store_error, store_inputs_in_transaction
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Database, Transaction
from tocsin.store.inputs import InputRow, delete_quarantined_input
from tocsin.store.quarantine import ignore_quarantined, load_imaging_progress

_DISMISSED = "dismissed from quarantine"
_POLL_INTERVAL_S = 0.1


class ReplayResult(NamedTuple):
    outcome: str
    """An input outcome, or "pending" for an image that the imaging stage has yet to accept or quarantine again."""
    reason: str | None


_PENDING_IMAGE = ReplayResult("pending", "the image is queued, and returns to quarantine if it fails its checks again")


def dismiss_input(database: Database, audit_log: AuditLog, input_id: int, actor: str) -> None:
    """Change the outcome of `input_id` to ignored. Its payload stays until retention purges it."""
    with database.write() as transaction:
        if not ignore_quarantined(transaction, input_id, _DISMISSED):
            raise SetupError(f"input {input_id} is not in quarantine")
        entries = [
            AuditEntry("input", input_id, None, {"outcome": "ignored", "reason": _DISMISSED}),
            AuditEntry("action", input_id, None, {"verb": "dismiss", "by": actor}),
        ]
        audit_log.append(transaction, entries)


def wait_for_image_outcome(database: Database, input_id: int, timeout_s: float) -> ReplayResult:
    """Poll until the imaging stage has decided on a replayed image. The result is still pending after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while True:
        with database.read() as transaction:
            progress = load_imaging_progress(transaction, input_id)
        if progress and not progress.is_queued:
            return ReplayResult(progress.outcome, progress.reason)
        if progress is None or progress.has_failed or time.monotonic() >= deadline:
            return _PENDING_IMAGE
        time.sleep(_POLL_INTERVAL_S)


def replay_input(
    database: Database, audit_log: AuditLog, senders: SenderRegistry, input_id: int, actor: str = "the command line"
) -> ReplayResult:
    """Reparse `input_id` with the current settings. Its row is replaced under the same id, so it has one outcome."""
    try:
        with database.write() as transaction:
            if (row := delete_quarantined_input(transaction, input_id)) is None:
                raise SetupError(f"input {input_id} is not in quarantine")
            parsed_inputs = _parse_row(transaction, row, senders)
            extra_count = len(parsed_inputs) - 1
            input_ids = [input_id, *transaction.allocate_ids(extra_count)]
            delivery_keys = [row.delivery_key, *[None] * extra_count]
            stored_inputs = store_inputs_in_transaction(transaction, audit_log, parsed_inputs, input_ids, delivery_keys)
            audit_log.append(transaction, [AuditEntry("action", input_id, None, {"verb": "replay", "by": actor})])
        # One payload can hold several messages, and the replay has failed if any of them is quarantined again.
        stored = next((item for item in stored_inputs if item.outcome == "quarantined"), stored_inputs[0])
        if stored.kind == "study" and stored.outcome == "used":
            return _PENDING_IMAGE
        return ReplayResult(stored.outcome, stored.reason)
    except Exception as error:
        if is_outage(error):
            raise
        return ReplayResult("quarantined", format_store_error(error))


def _parse_row(transaction: Transaction, row: InputRow, senders: SenderRegistry) -> list[ParsedInput]:
    assert row.payload is not None
    is_bus = row.delivery_key is not None
    origin = Origin(row.origin, is_bus)

    def create_arrival() -> ArrivalTime:
        return ArrivalTime(row.received) if is_bus else FileArrivalTime()

    if row.kind == "study":
        return [parse_reference(row.payload, origin, row.received)]
    if row.kind == "acknowledgement":
        return [parse_acknowledgement(transaction, row.payload, origin, row.received)]
    if row.kind == "fhir":
        return parse_quarantined_fhir(transaction, row, create_arrival(), senders)
    # A previously undecodable payload may contain several messages.
    return [
        parse_raw_message(raw_message, origin, create_arrival(), senders)
        for raw_message in split_messages(row.payload, senders.wide_charsets)
    ]
