"""The single-use credentials that have been used. All workers share them, so none accepts a replay."""

import hashlib

from sqlalchemy import delete, select

from tocsin.store.database import Transaction
from tocsin.store.tables import nonces

# A credential's expiry is checked on a worker's clock, which may be behind the database's.
_RETENTION_AFTER_EXPIRY_S = 3600
_PURGE_BATCH_SIZE = 100


def _hash_nonce(nonce: str) -> bytes:
    return hashlib.sha256(nonce.encode(errors="backslashreplace")).digest()


def is_nonce_used(transaction: Transaction, nonce: str) -> bool:
    return bool(transaction.fetch_rows(select(nonces.c.expires).where(nonces.c.hash == _hash_nonce(nonce))))


def consume_nonce(transaction: Transaction, nonce: str, expires_at: float) -> bool:
    """Record `nonce`, and return False if it was already used. Also deletes some expired nonces."""
    is_expired = nonces.c.expires < transaction.now() - _RETENTION_AFTER_EXPIRY_S
    expired_hashes = select(nonces.c.hash).where(is_expired).limit(_PURGE_BATCH_SIZE).with_for_update(skip_locked=True)
    transaction.execute(delete(nonces).where(nonces.c.hash.in_(expired_hashes)))
    insert = transaction.upsert(nonces).values(hash=_hash_nonce(nonce), expires=expires_at)
    return bool(transaction.fetch_rows(insert.on_conflict_do_nothing().returning(nonces.c.expires)))
