"""Finds the item that makes a batch fail, and dead-letters it so that the other items proceed."""

import errno
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tocsin.common.errors import SetupError, UnavailableError
from tocsin.common.logging import format_error, log
from tocsin.common.metrics import FAILURES
from tocsin.common.retry import RetryPolicy
from tocsin.domain.records import AuditEntry
from tocsin.store import work_queue
from tocsin.store.audit_log import AuditLog
from tocsin.store.claims import ClaimedBatch
from tocsin.store.database import ConflictError, Database, Transaction
from tocsin.store.dead_letters import add_dead_letter
from tocsin.store.work_queue import WorkItem

_ITEM_RETRY = RetryPolicy((0,), max_attempts=3)
"""Retries are immediate, so a subject's later items keep their order and wait only milliseconds."""
_MIN_TIMEOUTS_TO_ATTRIBUTE = 8
"""Their postponements take at least two minutes, so a briefly overloaded model server causes no dead letter."""
_MAX_TIMEOUT_KEYS = 10_000
_RESOURCE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.EIO)


def is_outage(error: Exception) -> bool:
    """Whether `error` is independent of the item being processed."""
    if isinstance(error, OSError):
        return error.errno in _RESOURCE_ERRNOS
    return isinstance(error, UnavailableError | SetupError) and not isinstance(error, ConflictError)


@contextmanager
def log_item_error(message: str, **fields: object) -> Iterator[None]:
    """Log `message` and suppress the error of the body, unless the error is an outage."""
    try:
        yield
    except Exception as error:
        if is_outage(error):
            raise
        log.error(message, **fields, cause=format_error(error))


def _audit_dead_letter(
    audit_log: AuditLog,
    transaction: Transaction,
    dead_letter_id: int,
    stage: str,
    reason: str,
    patient: str,
    input_id: int | None,
) -> None:
    detail = {"id": dead_letter_id, "stage": stage, "reason": reason}
    audit_log.append(transaction, [AuditEntry("dead_letter", input_id, patient, detail)])
    log.error("a work item was dead-lettered", input_id=input_id, **detail)


def dead_letter_subject(
    audit_log: AuditLog, transaction: Transaction, stage: str, subject: str, reason: str, row_id: int | None = None
) -> None:
    dead_letter = add_dead_letter(transaction, stage, subject, reason, row_id)
    _audit_dead_letter(audit_log, transaction, dead_letter.id, stage, reason, subject, None)


class _Isolator:
    """Halves `batch_size` after each failed batch, until a single item has exhausted `_ITEM_RETRY`."""

    def __init__(self, stage: str, audit_log: AuditLog, max_batch_size: int) -> None:
        self.batch_size = self._max_batch_size = max_batch_size
        self._stage = stage
        self._audit_log = audit_log
        self._failed_key: Hashable = None
        self._failure_count = 0
        self._has_timed_out = False
        self._single_key: Hashable = None
        self._timeout_counts: dict[Hashable, int] = {}
        """Attempts during other outages are not counted, because a server is most overloaded just after one."""

    @property
    def is_timeout_attributable(self) -> bool:
        """Whether a model timeout may be attributed to the current batch's only item, and not to the server."""
        return self._timeout_counts.get(self._single_key, 0) >= _MIN_TIMEOUTS_TO_ATTRIBUTE

    def record_timeout(self) -> None:
        """Reset `batch_size` to 1, because an overloaded server would time out on every full batch."""
        self.batch_size, self._has_timed_out = 1, True
        if self._single_key is not None:
            self._timeout_counts[self._single_key] = self._timeout_counts.pop(self._single_key, 0) + 1
        if len(self._timeout_counts) > _MAX_TIMEOUT_KEYS:
            del self._timeout_counts[next(iter(self._timeout_counts))]

    @contextmanager
    def _catch_failure(self, keys: Sequence[Hashable], on_exhausted: Callable[[str], None]) -> Iterator[None]:
        """Suppress any error but an outage. Call `on_exhausted(reason)` after the last attempt at a single key."""
        self._has_timed_out = False
        self._single_key = keys[0] if len(keys) == 1 else None
        previous_failure_count = self._failure_count if list(keys) == [self._failed_key] else 0
        if self._failed_key in keys:
            self._failed_key = None
        try:
            yield
        except Exception as error:
            if not keys or is_outage(error):
                raise
            FAILURES.labels(self._stage).inc()
            self.batch_size = max(1, len(keys) // 2)
            if len(keys) > 1:
                return
            if _ITEM_RETRY.is_exhausted(previous_failure_count + 1):
                on_exhausted(format_error(error))
                self._timeout_counts.pop(self._single_key, None)
            else:
                self._failed_key, self._failure_count = keys[0], previous_failure_count + 1
        else:
            if not self._has_timed_out:
                self._timeout_counts.pop(self._single_key, None)
                self.batch_size = min(2 * self.batch_size, self._max_batch_size)


class WorkItemIsolator(_Isolator):
    """Isolates failures in a stage whose items are rows of the work queue."""

    @contextmanager
    def isolate(
        self, batch: ClaimedBatch[Any], items: Sequence[WorkItem], fallback: Callable[[WorkItem], None] | None = None
    ) -> Iterator[None]:
        """Wrap the processing and commit of `items`, and suppress any error but an outage.

        `fallback` is called under the lease of `batch`, just before its item is dead-lettered.
        """

        def dead_letter_item(reason: str) -> None:
            if fallback:
                # The fallback reads the same failing item, and its failure must not prevent the dead letter.
                with log_item_error("the fallback for a dead letter failed", stage=self._stage):
                    fallback(items[0])
            stored_fact = items[0].stored_fact
            with batch.commit() as transaction:
                work_queue.move_to_dead_letters(transaction, stored_fact.id, reason)
                _audit_dead_letter(
                    self._audit_log,
                    transaction,
                    stored_fact.id,
                    self._stage,
                    reason,
                    stored_fact.fact.patient,
                    stored_fact.input_id,
                )

        with self._catch_failure([item.stored_fact.id for item in items], dead_letter_item):
            yield


class SubjectIsolator(_Isolator):
    """Isolates failures in a stage whose items are patients or studies, outside the work queue."""

    def __init__(self, stage: str, database: Database, audit_log: AuditLog, max_batch_size: int = 1) -> None:
        super().__init__(stage, audit_log, max_batch_size)
        self._database = database

    @contextmanager
    def isolate(
        self, subjects: Sequence[str], dequeue: Callable[[Transaction, str], None] | None = None
    ) -> Iterator[None]:
        """Suppress any error but an outage. `dequeue` is called in the transaction that dead-letters its subject."""

        def dead_letter_first_subject(reason: str) -> None:
            with self._database.write() as transaction:
                if dequeue:
                    dequeue(transaction, subjects[0])
                dead_letter_subject(self._audit_log, transaction, self._stage, subjects[0], reason)

        with self._catch_failure(subjects, dead_letter_first_subject):
            yield

    def run_operation[Result](self, subject: str, operation: Callable[[], Result]) -> Result | None:
        """Retry `operation` and return its result. After the last attempt, dead-letter `subject` and return None."""
        while True:
            with self.isolate([subject]):
                return operation()
            if self._failed_key != subject:
                return None
