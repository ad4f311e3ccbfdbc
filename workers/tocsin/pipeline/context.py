"""The dependencies that a process creates once. `runtime.factory` passes each stage the ones that it uses."""

import threading
from dataclasses import dataclass, field
from typing import Protocol

from tocsin.adapters.inference.base import Inference
from tocsin.common.clock import Clock
from tocsin.config.code_map import CodeMap
from tocsin.config.settings import Settings
from tocsin.pipeline.outbox import Outbox
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Database
from tocsin.store.leases import LeaseManager


class CommandContext(Protocol):
    """The dependencies of a user's command, such as acknowledging an alert or replaying a dead letter."""

    @property
    def database(self) -> Database: ...

    @property
    def audit_log(self) -> AuditLog: ...

    @property
    def clock(self) -> Clock: ...


@dataclass(frozen=True)
class PipelineContext:
    settings: Settings
    database: Database
    leases: LeaseManager
    audit_log: AuditLog
    outbox: Outbox
    inference: Inference
    clock: Clock
    code_map: CodeMap
    """As it was read with `settings`. The file may have changed since, or become invalid."""
    risk_wake_event: threading.Event = field(default_factory=threading.Event)
    """Setting it ends the wait of this process's risk stage for its next poll."""

    @classmethod
    def from_settings(
        cls,
        settings: Settings,
        database: Database,
        inference: Inference,
        clock: Clock | None = None,
        code_map: CodeMap | None = None,
    ) -> "PipelineContext":
        leases = LeaseManager(database, settings.lease_s)
        outbox = Outbox(settings)
        code_map = CodeMap(settings.code_map) if code_map is None else code_map
        audit_log = AuditLog(database, settings)
        return cls(settings, database, leases, audit_log, outbox, inference, clock or Clock(), code_map)
