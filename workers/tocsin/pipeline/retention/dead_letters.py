"""Discards expired dead letters, whose patient data would otherwise be retained indefinitely."""

from collections.abc import Iterator

from tocsin.pipeline.dead_letters import discard_dead_letter
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Database, Transaction
from tocsin.store.dead_letters import RETENTION_STAGE, DeadLetter, load_expired_dead_letters
from tocsin.store.image_registry import acquire_imaging_lock
from tocsin.store.retention import clear_payload

_BATCH_SIZE = 100


def expire_dead_letter(audit_log: AuditLog, transaction: Transaction, dead_letter: DeadLetter) -> None:
    """Discard `dead_letter` and clear its stored message, which no fact refers to afterwards."""
    discard_dead_letter(audit_log, transaction, dead_letter, RETENTION_STAGE)
    if dead_letter.input_id is not None:
        clear_payload(transaction, dead_letter.input_id)


def purge_dead_letters(database: Database, audit_log: AuditLog, cutoff_time: float) -> Iterator[int]:
    while True:
        with database.write() as transaction:
            # Serializes concurrent purges, which would discard the same rows.
            acquire_imaging_lock(transaction)
            expired_dead_letters = load_expired_dead_letters(transaction, cutoff_time, _BATCH_SIZE)
            for dead_letter in expired_dead_letters:
                expire_dead_letter(audit_log, transaction, dead_letter)
        if not expired_dead_letters:
            return
        yield len(expired_dead_letters)
