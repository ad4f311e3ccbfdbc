"""Clinicians' commands. Those that change an alert or a chart are queued as facts for the risk stage."""

from tocsin.adapters.destinations.acknowledgement_links import LinkClaims
from tocsin.common.clock import format_iso
from tocsin.domain.patients.facts import Action, AnyFact, Exclusion, Observation, Results, Status
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.context import CommandContext
from tocsin.store import work_queue
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Transaction
from tocsin.store.feedback import Feedback, save_feedback
from tocsin.store.nonces import consume_nonce
from tocsin.store.work_queue import URGENT, NewFact


def _enqueue_fact(transaction: Transaction, audit_log: AuditLog, fact: AnyFact, detail: dict[str, object]) -> int:
    (input_id,) = transaction.allocate_ids(1)
    # At ROUTINE priority, a backlog of vital signs could delay an acknowledgement until its alert escalates.
    priority = URGENT if isinstance(fact, Action | Exclusion) else work_queue.ROUTINE
    work_queue.add_facts(transaction, [NewFact(input_id, f"action-{input_id}", fact.sent, fact, priority)])
    audit_log.append(transaction, [AuditEntry("action", input_id, fact.patient, detail)])
    return input_id


def _submit_fact(context: CommandContext, fact: AnyFact, detail: dict[str, object]) -> int:
    with context.database.write() as transaction:
        return _enqueue_fact(transaction, context.audit_log, fact, detail)


def submit_link_action(context: CommandContext, action: Action, claims: LinkClaims) -> int | None:
    """Queue `action` and use up the link in one transaction. Return None if the link has already been used."""
    detail: dict[str, object] = {"verb": action.verb, "alerts": list(action.alerts), "by": action.by}
    detail |= {"version": claims.version, "route": claims.route, "destination": claims.destination}
    with context.database.write() as transaction:
        is_first_use = consume_nonce(transaction, claims.nonce, claims.expires_at)
        return _enqueue_fact(transaction, context.audit_log, action, detail) if is_first_use else None


def submit_action(context: CommandContext, action: Action) -> int:
    """Queue `action`, and return the input id of its work item."""
    return _submit_fact(context, action, {"verb": action.verb, "alerts": list(action.alerts), "by": action.by})


def set_directive(context: CommandContext, patient: str, name: str, value: int, username: str) -> int:
    """Queue a comfort-care or SpO2-scale directive, which applies until it is changed or the encounter ends."""
    now = context.clock.now()
    observation = Observation(name, value, now, Status.FINAL, now, order="board", code=name)
    return _submit_fact(
        context, Results((observation,), patient=patient, sent=now), {"verb": name, "value": value, "by": username}
    )


def submit_exclusion(context: CommandContext, exclusion: Exclusion) -> int:
    """Queue `exclusion`. Its reason may hold patient data, so the audit trail has only its keyed hash."""
    detail: dict[str, object] = {"verb": "revoke_exclusion", "condition": exclusion.condition, "by": exclusion.by}
    if exclusion.until is not None:
        reason_hash = context.audit_log.compute_keyed_hash(exclusion.reason.encode())
        detail |= {"verb": "exclude", "until": format_iso(exclusion.until), "reason_hash": reason_hash}
    return _submit_fact(context, exclusion, detail)


def record_feedback(context: CommandContext, alert_id: str, patient: str, is_useful: bool, username: str) -> None:
    """Store the feedback of `username` on `alert_id`, replacing any earlier feedback from that user."""
    with context.database.write() as transaction:
        save_feedback(transaction, Feedback(alert_id, username, is_useful, context.clock.now()))
        detail = {"verb": "feedback", "alerts": [alert_id], "useful": is_useful, "by": username}
        context.audit_log.append(transaction, [AuditEntry("action", None, patient, detail)])
