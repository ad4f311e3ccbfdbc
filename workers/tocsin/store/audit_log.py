"""Appends to the audit log. Rows contain internal ids, keyed hashes, versions and scores, never input text."""

import hashlib
import hmac
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from tocsin.config.settings import Settings
from tocsin.domain.records import AuditEntry
from tocsin.store.audit_key import load_or_create_key
from tocsin.store.compression import compress_values
from tocsin.store.database import Database, Transaction
from tocsin.store.tables import audit, unsealed

_encode_json = msgspec.json.Encoder().encode


class AuditRow(NamedTuple):
    block: int
    position: int
    time: float
    kind: str
    input_id: int | None
    patient_hash: str | None
    detail: bytes


def compute_block_digest(rows: Iterable[Sequence[Any]]) -> bytes:
    """Return the SHA-256 of every stored column of a block's `rows`."""
    digest = hashlib.sha256()
    for block, position, timestamp, kind, input_id, patient_hash, detail in rows:
        digest.update(f"{block} {position} {timestamp!r} {kind!r} {input_id} {patient_hash!r} {len(detail)} ".encode())
        digest.update(detail)
    return digest.digest()


class AuditLog:
    def __init__(self, database: Database, settings: Settings) -> None:
        """Raises SetupError if this process lacks the key that the database's hashes were computed with."""
        self._mac = hmac.new(load_or_create_key(database, settings).secret, digestmod="sha256")

    def compute_keyed_hash(self, content: bytes) -> str:
        # hmac.digest releases the GIL, and reacquiring it takes milliseconds.
        mac = self._mac.copy()
        mac.update(content)
        return mac.hexdigest()[:32]

    def append(self, transaction: Transaction, entries: Sequence[AuditEntry]) -> None:
        """Insert `entries` as one unsealed block. No lock is acquired, so a stalled writer blocks no other writer."""
        if not entries:
            return
        (block,) = transaction.allocate_ids(1)
        now = round(transaction.now(), 3)
        hashes = {
            patient: self.compute_keyed_hash(patient.encode())
            for patient in {entry.patient for entry in entries}
            if patient
        }
        # The digest is of the stored bytes, so that an independent check of the chain needs no dictionary.
        details = compress_values([_encode_json(entry.detail) for entry in entries], audit.name)
        rows = [
            AuditRow(block, position, now, kind, input_id, hashes.get(patient or ""), details[position])
            for position, (kind, input_id, patient, _) in enumerate(entries)
        ]
        transaction.insert(audit, rows, is_compressed=True)
        transaction.insert(unsealed, [(block, compute_block_digest(rows))])
