"""The additional processes of `tocsin run --processes`. Each is a replica of the vitals stages, with its own GIL."""

import gc
import multiprocessing
import signal
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from prometheus_client import REGISTRY, Metric
from prometheus_client.registry import Collector

from tocsin.adapters.bus.factory import create_bus
from tocsin.adapters.inference.factory import create_inference
from tocsin.common.errors import UnavailableError
from tocsin.common.logging import configure_logging, format_error, log
from tocsin.config.code_map import CodeMap
from tocsin.config.settings import Settings
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.stage import Stage
from tocsin.runtime.reloading import ContextGetter
from tocsin.runtime.schedule import schedule_lease_renewal, schedule_pipeline_stages
from tocsin.runtime.supervisor import SHUTDOWN_TIMEOUT_S, STATUS_OK, STATUS_STARTING, Supervisor
from tocsin.store.schema_version import open_database

REPLICATED_ROLES = frozenset(("intake", "risk", "relay"))
_REPORT_TIMEOUT_S = 60


class _Report(NamedTuple):
    is_alive: bool
    statuses: dict[str, str]
    metrics: list[Metric]


class _Configuration(NamedTuple):
    """Sent by the main process, which alone reads the files."""

    settings: Settings
    code_map: CodeMap


def _build_report(supervisor: Supervisor) -> _Report:
    # Tocsin's gauges describe the database, so only the main process reads them.
    metrics = [family for family in REGISTRY.collect() if family.type != "gauge" or family.name.startswith("process_")]
    return _Report(supervisor.get_liveness()[0], supervisor.get_stage_statuses(), metrics)


def _serve_reports(configuration: _Configuration, roles: Collection[str], connection: Connection) -> None:
    """Run the stages until the main process closes `connection` or dies. A request may hold a new configuration."""
    settings, code_map = configuration
    with (
        closing(open_database(settings.database.get_secret_value(), create=False)) as database,
        closing(create_bus(settings, lambda: database)) as bus,
    ):
        context = PipelineContext.from_settings(settings, database, create_inference(settings), code_map=code_map)
        supervisor = Supervisor(
            [*schedule_pipeline_stages(lambda: context, bus, roles), schedule_lease_renewal(context)]
        )
        supervisor.start()
        gc.freeze()
        with suppress(EOFError, OSError):
            while True:
                if changed := connection.recv():
                    context = replace(context, settings=changed.settings, code_map=changed.code_map)
                connection.send(_build_report(supervisor))
        supervisor.stop()


def _run_child(
    configuration: _Configuration, roles: Collection[str], connection: Connection, gc_threshold: int
) -> None:
    # A terminal and systemd signal every process, but the main process controls the shutdown.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    gc.set_threshold(gc_threshold)
    configure_logging()
    try:
        _serve_reports(configuration, roles, connection)
    except Exception as error:
        # A traceback would print the exception message, which may contain PHI.
        log.error("a worker process failed", cause=format_error(error))
        sys.exit(1)


class ChildProcess(Stage):
    """Starts one process, polls its status and metrics, and replaces it if it exits or hangs."""

    def __init__(self, index: int, get_context: ContextGetter, roles: Collection[str]) -> None:
        self.index, self.name = index, f"process:{index}"
        self.metrics: list[Metric] = []
        self._get_context, self._roles = get_context, REPLICATED_ROLES.intersection(roles)
        self._sent_context = get_context()
        self._running: tuple[BaseProcess, Connection] | None = None

    def _start_process(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        connection, child_connection = context.Pipe()
        configuration = _Configuration(self._sent_context.settings, self._sent_context.code_map)
        arguments = (configuration, self._roles, child_connection, gc.get_threshold()[0])
        with child_connection:
            (process := context.Process(target=_run_child, args=arguments, name=self.name)).start()
        return process, connection

    def process_batch(self) -> bool:
        _, connection = self._running = self._running or self._start_process()
        report: _Report | None = None
        with suppress(EOFError, OSError):
            context = self._get_context()
            connection.send(
                None if context is self._sent_context else _Configuration(context.settings, context.code_map)
            )
            self._sent_context = context
            report = connection.recv() if connection.poll(_REPORT_TIMEOUT_S) else None
        if not (report and report.is_alive):
            self._stop_process(timeout_s=0)
            raise UnavailableError("the process exited or hung, and is restarted")
        self.metrics = report.metrics
        for stage_name, status in report.statuses.items():
            if status not in (STATUS_OK, STATUS_STARTING):
                raise UnavailableError(f"{stage_name}: {status}")
        return False

    def _stop_process(self, timeout_s: float) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            connection.close()
            process.join(timeout_s)
            process.kill()
            process.join()

    def close(self) -> None:
        self._stop_process(SHUTDOWN_TIMEOUT_S)


class CombinedCollector(Collector):
    """The metrics of this process and of `children`, whose samples get the label `process`."""

    def __init__(self, children: Sequence[ChildProcess]) -> None:
        self._children = children

    def collect(self) -> Iterator[Metric]:
        # A collector may return the same object each time.
        families = {family.name: copy(family) for family in REGISTRY.collect()}
        for child in self._children:
            for family in child.metrics:
                labels = {"process": str(child.index)}
                samples = [sample._replace(labels=sample.labels | labels) for sample in family.samples]
                families[family.name].samples = families[family.name].samples + samples
        return iter(families.values())
