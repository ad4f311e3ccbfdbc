"""Replays and discards dead letters, with an audit row for each."""

from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from typing import Literal, NamedTuple

from tocsin.common.errors import SetupError
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.context import CommandContext
from tocsin.store import dead_letters
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Transaction
from tocsin.store.dead_letters import DIGEST_STAGE, RELAY_STAGE_PREFIX, TIMER_STAGE, WORKLIST_STAGE, DeadLetter
from tocsin.store.digests import enqueue_digests
from tocsin.store.studies import enqueue_study_changes
from tocsin.store.ticks import enqueue_ticks
from tocsin.store.work_queue import Lane

ResolutionOutcome = Literal["replayed", "discarded", "not_replayable"]


class UnknownDeadLetterError(SetupError):
    """No dead letter has a requested id. Nothing was changed."""


class Resolution(NamedTuple):
    id: int
    stage: str
    outcome: ResolutionOutcome


def summarize_resolutions(resolutions: Collection[Resolution]) -> str:
    counts = Counter(resolution.outcome.replace("_", " ") for resolution in resolutions)
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "no dead letters"


def replay_dead_letters(context: CommandContext, ids: Collection[int] | None, username: str) -> list[Resolution]:
    """Requeue each dead letter for its stage, oldest first. If `ids` is None, requeue all of them."""
    return _resolve_dead_letters(context, ids, username, partial(_replay_dead_letter, now=context.clock.now()))


def discard_dead_letters(context: CommandContext, ids: Collection[int] | None, username: str) -> list[Resolution]:
    """Delete each dead letter and its work item, but not its stored message. If `ids` is None, delete all of them."""
    return _resolve_dead_letters(context, ids, username, discard_dead_letter)


def _resolve_dead_letters(
    context: CommandContext,
    ids: Collection[int] | None,
    username: str,
    resolve: Callable[[AuditLog, Transaction, DeadLetter, str], ResolutionOutcome],
) -> list[Resolution]:
    with context.database.write() as transaction:
        selected_dead_letters = dead_letters.load_dead_letters(transaction, ids)
        if unknown_ids := set(ids or ()) - {dead_letter.id for dead_letter in selected_dead_letters}:
            raise UnknownDeadLetterError(f"there is no dead letter with id {', '.join(map(str, sorted(unknown_ids)))}")
        return [
            Resolution(
                dead_letter.id, dead_letter.stage, resolve(context.audit_log, transaction, dead_letter, username)
            )
            for dead_letter in selected_dead_letters[::-1]
        ]


def _delete_and_audit(
    audit_log: AuditLog, transaction: Transaction, dead_letter: DeadLetter, verb: str, username: str
) -> None:
    if not dead_letters.delete_dead_letter(transaction, dead_letter.id):
        raise UnknownDeadLetterError(f"dead letter {dead_letter.id} was replayed or discarded concurrently")
    detail = {"verb": verb, "by": username, "id": dead_letter.id, "stage": dead_letter.stage}
    audit_log.append(transaction, [AuditEntry("action", dead_letter.input_id, dead_letter.subject, detail)])


def _replay_dead_letter(
    audit_log: AuditLog, transaction: Transaction, dead_letter: DeadLetter, username: str, now: float
) -> ResolutionOutcome:
    if not dead_letter.is_replayable:
        return "not_replayable"
    _delete_and_audit(audit_log, transaction, dead_letter, "replay_dead_letter", username)
    if dead_letter.stage in Lane:
        dead_letters.requeue_fact(transaction, dead_letter)
    elif dead_letter.stage.startswith(RELAY_STAGE_PREFIX):
        dead_letters.requeue_event(transaction, dead_letter)
    elif dead_letter.stage == WORKLIST_STAGE:
        enqueue_study_changes(transaction, [dead_letter.subject])
    elif dead_letter.stage == DIGEST_STAGE:
        enqueue_digests(transaction, [dead_letter.subject])
    elif dead_letter.stage == TIMER_STAGE:
        enqueue_ticks(transaction, [dead_letter.subject], now)
    # Retention has no queue: its next pass visits every subject.
    return "replayed"


def discard_dead_letter(
    audit_log: AuditLog, transaction: Transaction, dead_letter: DeadLetter, username: str
) -> ResolutionOutcome:
    _delete_and_audit(audit_log, transaction, dead_letter, "discard_dead_letter", username)
    if dead_letter.stage in Lane:
        dead_letters.delete_fact(transaction, dead_letter)
    elif dead_letter.stage.startswith(RELAY_STAGE_PREFIX):
        dead_letters.delete_event(transaction, dead_letter)
    return "discarded"
