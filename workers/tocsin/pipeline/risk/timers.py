"""The timer stage: queues a tick for each patient who has an alert timer that is due."""

from collections.abc import Callable

from tocsin.common.clock import Clock
from tocsin.domain.policy.rules import Lifecycle
from tocsin.pipeline.isolation import SubjectIsolator
from tocsin.pipeline.stage import Stage
from tocsin.store import feeds
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Database, Transaction
from tocsin.store.dead_letters import TIMER_STAGE
from tocsin.store.ticks import enqueue_ticks
from tocsin.store.timers import clear_due_timers, load_due_patients

_BATCH_SIZE = 500

DuePatientQuery = Callable[[Transaction, float, int], list[str]]
"""Takes the current time and a row limit, and returns the patients whose timers fire now."""


class CatchUpGate:
    """Delays timers by up to `longest_hold_s` while there is a backlog, whose values may resolve their alerts."""

    def __init__(self, lifecycle: Lifecycle, started_at: float) -> None:
        self._lifecycle = lifecycle
        self._started_at = started_at

    def load_due_patients(self, transaction: Transaction, now: float, limit: int) -> list[str]:
        lifecycle = self._lifecycle
        if not load_due_patients(transaction, now, limit):
            return []
        is_catching_up = feeds.is_catching_up(transaction, now, lifecycle.catch_up_after_s)
        # After a start, intake needs `settle_s` to join its consumer group and detect a backlog.
        if now - self._started_at < (lifecycle.longest_hold_s if is_catching_up else lifecycle.settle_s):
            return []
        return load_due_patients(transaction, now - lifecycle.longest_hold_s, limit, None if is_catching_up else now)


class TimerStage(Stage):
    name = TIMER_STAGE

    def __init__(
        self, *, database: Database, audit_log: AuditLog, clock: Clock, query_due_patients: DuePatientQuery
    ) -> None:
        self._database = database
        self._clock = clock
        self._query_due_patients = query_due_patients
        self._isolator = SubjectIsolator(self.name, database, audit_log, _BATCH_SIZE)

    def process_batch(self) -> bool:
        now = self._clock.now()
        with self._database.read() as transaction:
            patients = self._query_due_patients(transaction, now, self._isolator.batch_size)
        if not patients:
            return False

        def dequeue_patient(transaction: Transaction, patient: str) -> None:
            clear_due_timers(transaction, [patient], now)

        with self._isolator.isolate(patients, dequeue_patient), self._database.write() as transaction:
            patients = clear_due_timers(transaction, patients, now)
            enqueue_ticks(transaction, patients, now)
        return bool(patients)
