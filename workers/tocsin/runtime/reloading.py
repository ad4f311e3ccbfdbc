"""Applies a changed policy, code map or model promotion to a running worker."""

import os
import socket
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from tocsin.common.errors import SetupError, UnavailableError
from tocsin.common.logging import log
from tocsin.config.code_map import CodeMap
from tocsin.config.settings import Settings, list_settings_files
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.model_monitoring.coverage import check_model_coverage
from tocsin.pipeline.promotions import apply_promotions, read_promotions
from tocsin.pipeline.stage import Stage
from tocsin.store import workers
from tocsin.store.model_monitoring import Promotions

RELOAD_INTERVAL_S = 1
_RELOADABLE_KEYS = ("policy", "code_map", "candidate", "drift_references")
_FileStates = dict[Path, tuple[int, int, int] | None]

ContextGetter = Callable[[], PipelineContext]


class SettingsSource(NamedTuple):
    path: Path | None
    load_settings: Callable[[], Settings]


class ReloadableStage[Inner: Stage](Stage):
    """Passes a new context to `update_stage` between two batches, so that each batch has one policy."""

    def __init__(
        self, stage: Inner, get_context: ContextGetter, update_stage: Callable[[Inner, PipelineContext], Inner]
    ) -> None:
        self.name = stage.name
        self.current_stage, self._context = stage, get_context()
        self._get_context, self._update_stage = get_context, update_stage

    def process_batch(self) -> bool:
        if (context := self._get_context()) is not self._context:
            previous_stage, self.current_stage = self.current_stage, self._update_stage(self.current_stage, context)
            self._context = context
            if previous_stage is not self.current_stage:
                previous_stage.close()
        return self.current_stage.process_batch()

    def close(self) -> None:
        self.current_stage.close()


def _read_file_state(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _find_restart_keys(current: Settings, changed: Settings) -> tuple[str, ...]:
    """`mode` is a key of the policy, but it also decides which relays run."""
    keys = [
        key
        for key in Settings.model_fields
        if key not in _RELOADABLE_KEYS and getattr(current, key) != getattr(changed, key)
    ]
    return (*keys, *["mode"] * (current.policy.mode != changed.policy.mode))


def _get_reloadable_state(context: PipelineContext) -> tuple[object, ...]:
    settings = context.settings
    return settings.policy.policy_version, context.code_map.version, settings.candidate, settings.drift_references


class SettingsReloader(Stage):
    """Watches the settings files and the code map, and records this worker's settings in the database.

    A change is applied whole or not at all, because a new threshold may depend on a new model, which needs a restart.
    """

    name = "settings"

    def __init__(self, context: PipelineContext, source: SettingsSource, roles: Collection[str]) -> None:
        """`context` has the settings as configured. Raises SetupError if an enabled condition has no model."""
        self.on_reload: Callable[[PipelineContext], None] = lambda _: None
        self._configured_context, self._source, self._roles = context, source, roles
        self._promotions = read_promotions(context.database)
        self._context = context = apply_promotions(context, self._promotions)
        check_model_coverage(context.settings, context.inference, roles)
        self._code_map_path = context.settings.code_map
        self._status = workers.WorkerStatus(
            f"{socket.gethostname()}:{os.getpid()}",
            tuple(map(str, roles)),
            context.settings.policy.policy_version,
            context.code_map.version,
            context.clock.now(),
        )
        self._saved_status: workers.WorkerStatus | None = None
        self._saved_at = 0.0
        self._polled_states: _FileStates | None = None
        self._loaded_states: _FileStates | None = None

    def get_context(self) -> PipelineContext:
        return self._context

    def process_batch(self) -> bool:
        paths = (*list_settings_files(self._source.path), self._code_map_path)
        states = {path: _read_file_state(path) for path in paths if path}
        # A file that has changed since the previous poll may be only partly written.
        if states == self._polled_states != self._loaded_states:
            self._reload_settings()
            self._loaded_states = states
        self._polled_states = states
        if (promotions := read_promotions(self._context.database)) != self._promotions:
            self._switch_context(self._configured_context, promotions)
        if self._status != self._saved_status or time.monotonic() - self._saved_at >= workers.HEARTBEAT_INTERVAL_S:
            with self._context.database.write() as transaction:
                workers.save_worker_status(transaction, self._status)
            self._saved_status, self._saved_at = self._status, time.monotonic()
        return False

    def _reload_settings(self) -> None:
        try:
            settings = self._source.load_settings()
            self._code_map_path = settings.code_map
            context = replace(self._configured_context, settings=settings, code_map=CodeMap(settings.code_map))
            if not (restart_keys := _find_restart_keys(self._configured_context.settings, settings)):
                promoted_context = apply_promotions(context, self._promotions)
                check_model_coverage(promoted_context.settings, promoted_context.inference, self._roles)
        except SetupError as error:
            log.error("the changed settings are invalid; the previous ones stay in use", cause=str(error))
            self._status = structs.replace(self._status, error=str(error), restart_keys=())
            return
        self._status = structs.replace(self._status, error=None, restart_keys=restart_keys)
        if restart_keys:
            log.warning("the changed settings need a restart; the previous ones stay in use", keys=restart_keys)
        elif _get_reloadable_state(context) != _get_reloadable_state(self._configured_context):
            self._switch_context(context, self._promotions)

    def _switch_context(self, configured_context: PipelineContext, promotions: Promotions) -> None:
        context = apply_promotions(configured_context, promotions)
        versions = {
            "policy_version": context.settings.policy.policy_version,
            "code_map_version": context.code_map.version,
        }
        detail = {"verb": "reload_settings", "by": self._status.name, **versions}
        with context.database.write() as transaction:
            context.audit_log.append(transaction, [AuditEntry("action", None, None, detail)])
        self._configured_context, self._promotions, self._context = configured_context, promotions, context
        self.on_reload(context)
        self._status = structs.replace(self._status, loaded_at=context.clock.now(), **versions)
        log.info("reloaded the settings", **versions)

    def close(self) -> None:
        with suppress(UnavailableError), self._context.database.write() as transaction:
            workers.delete_worker_status(transaction, self._status.name)
