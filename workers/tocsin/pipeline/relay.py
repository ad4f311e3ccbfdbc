"""The relay stage: delivers one destination's outbox rows at least once, and in order for each subject."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from tocsin.adapters.bus.base import Bus, ProducerRecord, RecordsTooLargeError
from tocsin.adapters.destinations.base import Destination
from tocsin.common.errors import RequestFailedError, UnavailableError
from tocsin.common.logging import format_error, log
from tocsin.common.metrics import DELIVERIES, LATE_PAGES
from tocsin.common.retry import FailureAttributor, RetryPolicy
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.isolation import dead_letter_subject
from tocsin.pipeline.stage import Stage
from tocsin.store import outbox
from tocsin.store.audit_log import AuditLog
from tocsin.store.claims import claim_batch
from tocsin.store.database import Database, Transaction
from tocsin.store.dead_letters import RELAY_STAGE_PREFIX
from tocsin.store.leases import Lease, LeaseManager
from tocsin.store.outbox import OutboxRow

_LEASE_SCOPE = "relay"
_MAX_DELIVERY_ATTEMPTS = 5
_REJECTION_RETRY = RetryPolicy((1, 5, 15, 40), _MAX_DELIVERY_ATTEMPTS)
"""A rejection can be transient: the receiver may not have registered the patient yet."""


class TopicDestination:
    batch_size: int = 2000
    is_group_divisible = True

    def __init__(self, bus: Bus, topic: str) -> None:
        self._bus = bus
        self._topic = topic

    def group_rows(self, rows: Sequence[OutboxRow]) -> Sequence[Sequence[OutboxRow]]:
        return [rows] if rows else []

    def deliver(self, group: Sequence[OutboxRow]) -> None:
        self._bus.publish([ProducerRecord(self._topic, row.subject.encode(), row.payload) for row in group])

    def close(self) -> None:
        """The bus is shared, so its owner closes it."""


class _Rejection(NamedTuple):
    row: OutboxRow
    reason: str
    is_permanent: bool


@dataclass
class _DeliveryResult:
    delivered_rows: list[OutboxRow] = field(default_factory=list)
    rejections: list[_Rejection] = field(default_factory=list)
    outage: UnavailableError | None = None
    blocked_subjects: set[str] = field(default_factory=set)
    overdue_s: dict[int, float] = field(default_factory=dict)
    """By row id, how long after its deadline each late page was delivered."""

    def add_delivered_rows(self, rows: Sequence[OutboxRow], now: float) -> None:
        self.delivered_rows += rows
        self.overdue_s |= {row.id: now - row.deadline for row in rows if row.deadline and row.deadline < now}


def _bisect_rows(rows: Sequence[OutboxRow]) -> list[list[OutboxRow]]:
    middle_index = len(rows) // 2
    return [list(rows[:middle_index]), list(rows[middle_index:])]


def _build_delivery_entry(destination_name: str, row: OutboxRow, overdue_s: float | None) -> AuditEntry:
    detail = {"destination": destination_name, "events": [row.event_id]}
    return AuditEntry("delivery", None, row.subject, detail | ({"overdue_s": round(overdue_s, 1)} if overdue_s else {}))


def _build_delivery_entries(destination_name: str, result: _DeliveryResult) -> list[AuditEntry]:
    rows = result.delivered_rows
    if destination_name == "risk" and rows:
        # One entry for the batch: nearly every message causes a risk update, and none of them pages.
        detail = {"destination": destination_name, "events": [row.event_id for row in rows]}
        return [AuditEntry("delivery", None, None, detail)]
    return [_build_delivery_entry(destination_name, row, result.overdue_s.get(row.id)) for row in rows]


class RelayStage(Stage):
    def __init__(
        self, database: Database, leases: LeaseManager, audit_log: AuditLog, name: str, destination: Destination
    ) -> None:
        self.name = RELAY_STAGE_PREFIX + name
        self._database = database
        self._leases = leases
        self._audit_log = audit_log
        self._destination_name = name
        self._destination = destination
        # The series must exist before its first increment, or Prometheus sees no increase.
        self._late_page_counter = LATE_PAGES.labels(name)
        self._attributor = FailureAttributor()
        self._failed_subjects: set[str] = set()
        """The subjects with a RequestFailedError since the last delivery. Other subjects are tried first."""
        self._pause_reason, self._paused_until = "", 0.0

    def process_batch(self) -> bool:
        if self._database.clock.now() < self._paused_until:
            raise UnavailableError(self._pause_reason)
        with self._database.read() as transaction:
            if not outbox.load_deliverable_rows(transaction, self._destination_name, limit=1):
                return False
        with claim_batch(self._database, self._leases, _LEASE_SCOPE, self._claim_rows) as batch:
            if batch is None:
                return False
            result = self._deliver_rows(batch.work)
            # The blocked lease makes other workers honour Retry-After too.
            pause_s = result.outage.retry_after_s if result.outage else 0
            with batch.commit([self._destination_name] if pause_s else (), pause_s) as transaction:
                self._save_result(transaction, result)
        DELIVERIES.labels(self._destination_name).inc(len(result.delivered_rows))
        self._late_page_counter.inc(len(result.overdue_s))
        if result.outage:
            if pause_s:
                self._pause_reason, self._paused_until = str(result.outage), self._database.clock.now() + pause_s
            raise result.outage
        return True

    def _claim_rows(self, transaction: Transaction, lease: Lease) -> list[OutboxRow]:
        lease.acquire(transaction, [self._destination_name])
        if not lease.subjects:
            return []
        load_rows = partial(
            outbox.load_deliverable_rows, transaction, self._destination_name, self._destination.batch_size
        )
        if self._failed_subjects and (rows := load_rows(self._failed_subjects)):
            return rows
        self._failed_subjects.clear()
        return load_rows()

    def _deliver_rows(self, rows: list[OutboxRow]) -> _DeliveryResult:
        """If the destination cannot group `rows`, bisect them until the row that causes the error is rejected."""
        result = _DeliveryResult()
        batches = deque([rows])
        while batches and not result.outage:
            batch = [row for row in batches.popleft() if row.subject not in result.blocked_subjects]
            try:
                groups = self._destination.group_rows(batch)
            except Exception as error:
                if len(batch) > 1:
                    batches.extendleft(reversed(_bisect_rows(batch)))
                else:
                    self._reject_group(batch, error, result)
                continue
            self._deliver_groups(groups, result)
        return result

    def _deliver_groups(self, groups: Sequence[Sequence[OutboxRow]], result: _DeliveryResult) -> None:
        """Bisect a failed group if the destination allows it, so that only the failing row is rejected."""
        for candidate_rows in groups:
            group = [row for row in candidate_rows if row.subject not in result.blocked_subjects]
            if not group or result.outage:
                continue
            try:
                self._destination.deliver(group)
                result.add_delivered_rows(group, self._database.clock.now())
                self._attributor.record_success(group[0].subject)
                self._failed_subjects.clear()
            except RecordsTooLargeError as error:
                accepted_rows = [row for index, row in enumerate(group) if index not in error.indexes]
                result.add_delivered_rows(accepted_rows, self._database.clock.now())
                for index in sorted(error.indexes):
                    # A retry cannot succeed, and would delay the subject's later events.
                    self._reject_group([group[index]], error, result, is_permanent=True)
            except RequestFailedError as error:
                self._attribute_failure(group, error, result)
            except UnavailableError as error:
                result.outage = error
            except Exception as error:
                if len(group) > 1 and self._destination.is_group_divisible:
                    self._deliver_groups(_bisect_rows(group), result)
                else:
                    self._reject_group(group, error, result)

    def _attribute_failure(
        self, group: Sequence[OutboxRow], error: RequestFailedError, result: _DeliveryResult
    ) -> None:
        """Count `error` as a rejection only if the destination accepts other events, so an outage parks nothing."""
        is_rejection = self._attributor.record_failure(group[0].subject)
        if is_rejection:
            self._reject_group(group, error, result)
        else:
            self._failed_subjects.add(group[0].subject)
        if not is_rejection or error.retry_after_s:
            result.outage = error

    def _reject_group(
        self, group: Sequence[OutboxRow], error: Exception, result: _DeliveryResult, *, is_permanent: bool = False
    ) -> None:
        """An encoding error counts as a rejection by the destination."""
        reason = format_error(error)
        log.error("an event was rejected", part=self.name, event_id=group[-1].event_id, cause=reason)
        result.rejections += [_Rejection(row, reason, is_permanent) for row in group]
        result.blocked_subjects.add(group[0].subject)

    def _save_result(self, transaction: Transaction, result: _DeliveryResult) -> None:
        destination_name = self._destination_name
        outbox.delete_outbox_rows(transaction, [row.id for row in result.delivered_rows])
        entries = _build_delivery_entries(destination_name, result)
        for row, reason, is_permanent in result.rejections:
            attempts = _MAX_DELIVERY_ATTEMPTS if is_permanent else row.attempts + 1
            if is_parked := _REJECTION_RETRY.is_exhausted(attempts):
                outbox.park_row(transaction, row.id, attempts, reason, destination_name)
                dead_letter_subject(self._audit_log, transaction, self.name, row.subject, reason, row.id)
            else:
                outbox.postpone_row(transaction, row.id, attempts, reason, _REJECTION_RETRY.get_delay_s(attempts))
            detail = {"destination": destination_name, "events": [row.event_id], "reason": reason, "parked": is_parked}
            entries.append(AuditEntry("rejection", None, row.subject, detail))
        self._audit_log.append(transaction, entries)

    def close(self) -> None:
        self._destination.close()
