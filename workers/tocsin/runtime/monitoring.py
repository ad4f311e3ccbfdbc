"""The background tasks of every worker, and the readiness that is computed from them."""

import time
from collections.abc import Callable
from typing import NamedTuple

from tocsin.adapters.inference.base import NOT_LOADED, Inference
from tocsin.pipeline.problems import Problem, find_settings_problems, find_work_problems
from tocsin.pipeline.stage import Stage
from tocsin.runtime.supervisor import STATUS_OK, STATUS_STARTING, Supervisor
from tocsin.store.database import Database
from tocsin.store.write_probe import probe_write
from tocsin_schemas.tensors import MODELS


class PeriodicTask(Stage):
    """Calls `run_task` again `interval_s` after it succeeds. The supervisor retries it if it fails."""

    def __init__(self, name: str, run_task: Callable[[], object], interval_s: float) -> None:
        self.name = name
        self._run_task = run_task
        self._interval_s = interval_s
        self._next_run_at = 0.0

    def process_batch(self) -> bool:
        if time.monotonic() >= self._next_run_at:
            self._run_task()
            self._next_run_at = time.monotonic() + self._interval_s
        return False


class DatabaseMonitor:
    """Caches the database checks, so that an unresponsive database cannot make the readiness probe time out."""

    def __init__(self, database: Database) -> None:
        self.problems: list[Problem] = []
        self._database = database

    def check_database(self) -> None:
        with self._database.read() as transaction:
            self.problems = find_work_problems(transaction) + find_settings_problems(transaction)
        probe_write(self._database)


class Readiness(NamedTuple):
    is_ready: bool
    is_degraded: bool
    statuses: dict[str, str]


def compute_readiness(supervisor: Supervisor, inference: Inference, database_monitor: DatabaseMonitor) -> Readiness:
    """A failing model or destination, a backlog or a dead letter only degrades the worker, since rules still alert.

    These affect every replica alike, so failing the probe for them would take all replicas out of service.
    """
    is_ready, statuses = supervisor.is_ready(), supervisor.get_stage_statuses()
    statuses |= {f"model:{model.name}": inference.get_status(model) for model in MODELS.values()}
    statuses |= {problem.check: problem.detail for problem in database_monitor.problems}
    is_degraded = any(status not in (STATUS_OK, STATUS_STARTING, NOT_LOADED) for status in statuses.values())
    return Readiness(is_ready, is_degraded, statuses)
