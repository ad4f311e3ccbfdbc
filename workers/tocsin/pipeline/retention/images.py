"""Deletes expired inbox files, previews and embeddings. Files in other image sources are never deleted."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tocsin.pipeline.isolation import SubjectIsolator
from tocsin.pipeline.retention.batching import delete_in_batches
from tocsin.store import retention
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Database, Transaction
from tocsin.store.dead_letters import RETENTION_STAGE

_BATCH_SIZE = 500
_SHA256_PATTERN = re.compile("[0-9a-f]{64}")


def _load_retained_hashes(transaction: Transaction) -> set[str]:
    """Return the hashes of images that are queued, dead-lettered, quarantined or unread."""
    references = b" ".join(retention.load_unprocessed_study_references(transaction)).decode("latin-1")
    return {*_SHA256_PATTERN.findall(references), *retention.load_unread_image_hashes(transaction)}


def _delete_if_expired(path: Path, cutoff_time: float) -> bool:
    try:
        if is_expired := path.stat().st_mtime < cutoff_time:
            path.unlink()
    except FileNotFoundError:
        return False
    return is_expired


def purge_images(database: Database, audit_log: AuditLog, inbox: Path, cutoff_time: float) -> Iterator[int]:
    """Yield the number of files deleted by each step."""
    isolator = SubjectIsolator(RETENTION_STAGE, database, audit_log)
    for directory in sorted(inbox.glob("[0-9a-f][0-9a-f]")):
        with database.read() as transaction:
            retained_hashes = _load_retained_hashes(transaction)
        # One dead letter for each directory, because a wrong permission fails every file in it.
        subject = f"inbox directory {directory.name}"
        yield sum(
            bool(isolator.run_operation(subject, partial(_delete_if_expired, path, cutoff_time)))
            for path in directory.glob("*.dcm")
            if _SHA256_PATTERN.fullmatch(path.stem) and path.stem not in retained_hashes
        )
    for _ in delete_in_batches(
        database, partial(retention.delete_expired_embeddings, cutoff_time=cutoff_time), _BATCH_SIZE
    ):
        yield 0
