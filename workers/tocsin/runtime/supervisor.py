"""Runs each stage on its own thread, and retries a failed batch without limit."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from tocsin.common import metrics
from tocsin.common.errors import UnavailableError
from tocsin.common.logging import format_error, log
from tocsin.common.retry import RetryPolicy
from tocsin.pipeline.stage import Stage

STATUS_OK = "ok"
STATUS_STARTING = "starting"
_BATCH_RETRY = RetryPolicy((0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5))
_MAX_YIELD_S = 0.5
_LIVENESS_TIMEOUT_S = 600
SHUTDOWN_TIMEOUT_S = 30


@dataclass(eq=False)
class ScheduledStage:
    """A stage, and how the supervisor runs it."""

    stage: Stage
    is_required: bool = True
    """Whether a failure of this stage makes the worker not ready."""
    poll_interval_s: float = 0.25
    """The wait after `process_batch` returns False, unless `wake` is called. Polling finds other processes' work."""
    yields_to: "ScheduledStage | None" = None
    """Before each batch, wait up to `_MAX_YIELD_S` for that stage's `idle_event`."""
    has_backlog: Callable[[], bool] = bool
    """While it returns True, the stage does not yield."""
    get_successors: Callable[[], Iterable["ScheduledStage"]] = tuple
    """Returns the stages to wake after `process_batch` returns True."""
    idle_event: threading.Event = field(default_factory=threading.Event)
    wake_event: threading.Event = field(default_factory=threading.Event)

    def wake(self) -> None:
        self.idle_event.clear()
        self.wake_event.set()


class _StageThread(threading.Thread):
    def __init__(self, scheduled_stage: ScheduledStage, stop_event: threading.Event) -> None:
        super().__init__(name=scheduled_stage.stage.name, daemon=True)
        self.scheduled_stage = scheduled_stage
        self.status = STATUS_STARTING
        """STATUS_STARTING, STATUS_OK, or the error of the last batch."""
        self.batch_started_at = time.monotonic()
        self._stop_event = stop_event

    def run(self) -> None:
        scheduled_stage, failure_count = self.scheduled_stage, 0
        while not self._stop_event.is_set():
            if scheduled_stage.yields_to and not scheduled_stage.has_backlog():
                scheduled_stage.yields_to.idle_event.wait(_MAX_YIELD_S)
            scheduled_stage.wake_event.clear()
            scheduled_stage.idle_event.clear()
            self.batch_started_at = time.monotonic()
            try:
                has_more_work = scheduled_stage.stage.process_batch()
            except Exception as error:
                failure_count += 1
                self._record_failure(error)
                self._stop_event.wait(_BATCH_RETRY.get_delay_s(failure_count))
                continue
            if failure_count:
                log.info("the stage has recovered", part=self.name)
            self.status, failure_count = STATUS_OK, 0
            if has_more_work:
                for successor in scheduled_stage.get_successors():
                    successor.wake()
            else:
                scheduled_stage.idle_event.set()
                scheduled_stage.wake_event.wait(scheduled_stage.poll_interval_s)
        scheduled_stage.stage.close()

    def _record_failure(self, error: Exception) -> None:
        if (cause := format_error(error)) != self.status:
            write_log = log.warning if isinstance(error, UnavailableError) else log.error
            write_log("a batch failed; its work stays queued and will be retried", part=self.name, cause=cause)
        self.status = cause
        metrics.FAILURES.labels(self.name).inc()


def _combine_statuses(thread_statuses: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A stage that runs on several threads has the first status that is not STATUS_OK."""
    statuses: dict[str, str] = {}
    for name, status in thread_statuses:
        if statuses.get(name, STATUS_OK) == STATUS_OK:
            statuses[name] = status
    return statuses


class Supervisor:
    def __init__(self, schedule: Sequence[ScheduledStage]) -> None:
        self._stop_event = threading.Event()
        self._threads = [_StageThread(scheduled_stage, self._stop_event) for scheduled_stage in schedule]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Wait up to `SHUTDOWN_TIMEOUT_S` for the batches in progress. Other work stays queued in the database."""
        self._stop_event.set()
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_S
        for thread in self._threads:
            thread.scheduled_stage.wake()
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def get_liveness(self) -> tuple[bool, dict[str, str]]:
        """Fail only for what a restart fixes: a dead thread, or a batch that has exceeded `_LIVENESS_TIMEOUT_S`."""
        oldest_start = time.monotonic() - _LIVENESS_TIMEOUT_S
        statuses = _combine_statuses(
            (thread.name, STATUS_OK if thread.is_alive() and thread.batch_started_at > oldest_start else "stuck")
            for thread in self._threads
        )
        return all(status == STATUS_OK for status in statuses.values()), statuses

    def get_stage_statuses(self) -> dict[str, str]:
        return _combine_statuses((thread.name, thread.status) for thread in self._threads)

    def is_ready(self) -> bool:
        return all(thread.status == STATUS_OK for thread in self._threads if thread.scheduled_stage.is_required)
