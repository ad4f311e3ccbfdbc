"""Intake and the risk stage in this process, on a new database in the stack's PostgreSQL."""

import time
from collections.abc import Iterable
from itertools import batched, count

from sqlalchemy import text

from deploy.local.stack import Stack, write_settings
from tocsin.adapters.inference.factory import create_inference
from tocsin.common.clock import ArrivalTime, ManualClock
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import load_settings
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.intake.parsing import Origin, parse_hl7
from tocsin.pipeline.intake.writer import BATCH_SIZE, store_inputs
from tocsin.runtime.factory import REPLAY_OPTIONS, create_risk_stage
from tocsin.store.schema_version import open_database


class RiskStore:
    def __init__(self, stack: Stack, name: str) -> None:
        self.config_path = stack.root_directory / f"{name}.toml"
        write_settings(self.config_path, *stack.services, isolated=True)
        settings = load_settings(self.config_path)
        self.database = open_database(settings.database.get_secret_value(), create=True)
        self._context = PipelineContext.from_settings(
            settings, self.database, create_inference(settings), ManualClock(time.time())
        )
        self._senders, self._risk_stage, self._offsets = (
            SenderRegistry(settings),
            create_risk_stage(self._context, REPLAY_OPTIONS),
            count(),
        )

    def process_messages(self, payloads: Iterable[bytes]) -> None:
        """Block until every decision and score is committed. With `REPLAY_OPTIONS`, that includes deferred scoring."""
        for batch in batched(payloads, BATCH_SIZE):
            origin, arrival_time = Origin(str(next(self._offsets)), is_bus=True), ArrivalTime(time.time())
            store_inputs(
                self.database,
                self._context.audit_log,
                parse_hl7(b"\r".join(batch), origin, arrival_time, self._senders),
            )
            while self._risk_stage.process_batch():
                pass

    def execute_sql(self, *statements: str) -> None:
        with self.database.write() as transaction:
            for statement in statements:
                transaction.execute(text(statement))
