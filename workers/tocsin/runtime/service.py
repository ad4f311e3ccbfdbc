"""Starts and stops the stages, the HTTP server and the listeners of `tocsin run`."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import NamedTuple

from tocsin.adapters.bus.base import Bus
from tocsin.adapters.bus.factory import create_bus
from tocsin.adapters.inference.factory import create_inference
from tocsin.common.errors import SetupError
from tocsin.common.logging import log
from tocsin.config.settings import Settings
from tocsin.pipeline.context import PipelineContext
from tocsin.runtime.child_process import REPLICATED_ROLES, ChildProcess, CombinedCollector
from tocsin.runtime.gauges import refresh_gauges
from tocsin.runtime.monitoring import DatabaseMonitor, compute_readiness
from tocsin.runtime.reloading import RELOAD_INTERVAL_S, ContextGetter, SettingsReloader, SettingsSource
from tocsin.runtime.schedule import schedule_background_tasks, schedule_pipeline_stages
from tocsin.runtime.supervisor import ScheduledStage, Supervisor
from tocsin.store.database import Database
from tocsin.store.work_queue import Lane
from tocsin.web.health import HttpServer, create_health_app


class RunningService(NamedTuple):
    context: PipelineContext
    bus: Bus
    url: str


def _create_children(get_context: ContextGetter, roles: Collection[str], process_count: int) -> list[ChildProcess]:
    settings = get_context().settings
    if process_count > 1 and not (settings.kafka.servers and settings.triton.url):
        raise SetupError("--processes above 1 needs the settings kafka.servers and triton.url")
    if process_count > 1 and REPLICATED_ROLES.isdisjoint(roles):
        raise SetupError(f"--processes above 1 needs one of the lanes {', '.join(sorted(REPLICATED_ROLES))}")
    return [ChildProcess(index, get_context, roles) for index in range(1, process_count)]


@contextmanager
def run_service(
    settings: Settings,
    database: Database,
    roles: Collection[str],
    process_count: int = 1,
    source: SettingsSource | None = None,
) -> Iterator[RunningService]:
    """`source` is where `settings` came from. Without it, only the code map is reloaded."""
    context = PipelineContext.from_settings(settings, database, create_inference(settings))
    reloader = SettingsReloader(context, source or SettingsSource(None, lambda: settings), roles)
    context = reloader.get_context()
    children = _create_children(reloader.get_context, roles, process_count)
    with ExitStack() as stack:
        bus = stack.enter_context(closing(create_bus(settings, lambda: database)))
        schedule = schedule_pipeline_stages(reloader.get_context, bus, roles)
        database_monitor = DatabaseMonitor(database)
        background_tasks = schedule_background_tasks(reloader.get_context, database_monitor, has_stages=bool(schedule))
        background_tasks.append(ScheduledStage(reloader, is_required=False, poll_interval_s=RELOAD_INTERVAL_S))
        # This process runs the same stages, so a failed child only degrades the worker.
        schedule += [ScheduledStage(child, is_required=False, poll_interval_s=1) for child in children]
        supervisor = Supervisor([*schedule, *background_tasks])
        app = create_health_app(
            supervisor.get_liveness,
            lambda: compute_readiness(supervisor, reloader.get_context().inference, database_monitor),
            lambda: refresh_gauges(reloader.get_context(), supervisor.get_stage_statuses),
            CombinedCollector(children),
        )
        if "board" in roles:
            from tocsin.web.app import add_board

            add_board(app, context)
            reloader.on_reload = partial(setattr, app.state, "context")
        http_server = stack.enter_context(closing(HttpServer(app, settings.http)))
        supervisor.start()
        stack.callback(supervisor.stop)
        ports = {"http": http_server.port}
        if "listeners" in roles:
            from tocsin.adapters.dicom.listener import StoreServer
            from tocsin.adapters.hl7.listener import MllpServer

            for name, server_class in (("mllp", MllpServer), ("dicom", StoreServer)):
                if getattr(settings.listeners, name).enabled:
                    ports[name] = stack.enter_context(closing(server_class(settings, bus))).port
        if Lane.IMAGING in roles:
            from tocsin.adapters.dicom.pixels import list_undecodable_syntaxes

            log.info("checked the image decoders", missing=list_undecodable_syntaxes())
        log.info(
            "running",
            mode=settings.policy.mode,
            parts=list(dict.fromkeys(scheduled_stage.stage.name for scheduled_stage in schedule)),
            ports=ports,
        )
        yield RunningService(context, bus, settings.http.build_url(http_server.port))
    log.info("stopped")
