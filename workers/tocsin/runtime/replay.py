"""Runs every stage in turn on one thread and the embedded bus, so that the same inputs give the same events."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import batched, islice
from pathlib import Path

from tocsin.adapters.bus.base import Bus
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.common.clock import MIN_TIMESTAMP, ManualClock
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.intake.feed_statistics import FeedStatisticsBuffer
from tocsin.pipeline.intake.parsing import OUTCOMES, ParsedInput
from tocsin.pipeline.intake.writer import BATCH_SIZE, store_inputs
from tocsin.pipeline.relay import TopicDestination
from tocsin.runtime.factory import REPLAY_OPTIONS, create_output_stages, create_processing_stages
from tocsin.store import work_queue
from tocsin.store.dead_letters import DeadLetter, load_dead_letters
from tocsin.store.outbox import OutboxRow
from tocsin.store.statistics import QuarantineReason, count_inputs_by_outcome, load_quarantine_reasons
from tocsin.store.work_queue import Lane

_LEASE_POLL_INTERVAL_S = 0.05


class _RecordingDestination(TopicDestination):
    def __init__(self, bus: Bus, topic: str, delivered_rows: list[OutboxRow]) -> None:
        super().__init__(bus, topic)
        self._delivered_rows = delivered_rows

    def deliver(self, group: Sequence[OutboxRow]) -> None:
        super().deliver(group)
        self._delivered_rows += group


class ReplayRunner:
    def __init__(
        self, context: PipelineContext, on_event: Callable[[bytes], None], extra_image_directories: Sequence[Path] = ()
    ) -> None:
        self.clock = ManualClock()
        self.context = context = replace(context, clock=self.clock)
        self.notice_counts = Counter[str]()
        self._feed_statistics = FeedStatisticsBuffer(context.database, self.clock)
        self._on_event = on_event
        self._delivered_rows: list[OutboxRow] = []
        self._input_ids: list[int] = []
        self._started_at = context.database.clock.now()
        bus = DatabaseBus(context.database)
        destinations = {
            name: _RecordingDestination(bus, topic, self._delivered_rows)
            for name, topic in context.settings.topics.output_topics.items()
        }
        processing_stages = create_processing_stages(context, list(Lane), REPLAY_OPTIONS, extra_image_directories)
        self._stages = [*filter(None, processing_stages), *create_output_stages(context, destinations)]

    def ingest_inputs(self, stream: Iterable[ParsedInput], batch_size: int = BATCH_SIZE) -> None:
        stream = iter(stream)
        while batch := list(islice(stream, batch_size)):
            self._input_ids += store_inputs(self.context.database, self.context.audit_log, batch)
            self.notice_counts.update(notice.reason for parsed_input in batch for notice in parsed_input.notices)
            arrival_times = (parsed_input.received for parsed_input in batch if parsed_input.facts)
            self.clock.advance_to(max(arrival_times, default=MIN_TIMESTAMP))
            self._feed_statistics.add_inputs(batch)
            self._feed_statistics.flush()
            self.run_until_idle()

    def run_until_idle(self) -> None:
        """Return when the only queued work has been postponed because a model or an image source is unavailable."""
        while True:
            for stage in self._stages:
                while stage.process_batch():
                    pass
            for row in sorted(self._delivered_rows):
                self._on_event(row.payload)
            self._delivered_rows.clear()
            with self.context.database.read() as transaction:
                if not work_queue.count_pending(transaction, only_unattempted=True):
                    return
            # The remaining work is leased by another process, or by one that was killed.
            time.sleep(_LEASE_POLL_INTERVAL_S)

    def count_outcomes(self) -> dict[str, int]:
        """Read this run's outcomes from the database, because a stage can quarantine an input that intake accepted."""
        counts: dict[str, int] = dict.fromkeys(OUTCOMES, 0)
        with self.context.database.read() as transaction:
            for input_ids in batched(self._input_ids, BATCH_SIZE):
                for outcome, count in count_inputs_by_outcome(transaction, input_ids).items():
                    counts[outcome] += count
            counts["pending"] = sum(work_queue.count_pending(transaction).values())
        if dead_letters := self.list_dead_letters():
            counts["dead_lettered"] = len(dead_letters)
        return counts

    def list_dead_letters(self) -> list[DeadLetter]:
        """Return this run's dead letters, oldest first."""
        with self.context.database.read() as transaction:
            dead_letters = load_dead_letters(transaction)
        return [dead_letter for dead_letter in reversed(dead_letters) if dead_letter.time >= self._started_at]

    def list_quarantined(self) -> list[QuarantineReason]:
        """Return this run's quarantined inputs, in order of input id."""
        with self.context.database.read() as transaction:
            return sorted(
                reason
                for input_ids in batched(self._input_ids, BATCH_SIZE)
                for reason in load_quarantine_reasons(transaction, input_ids)
            )

    def close(self) -> None:
        for stage in self._stages:
            stage.close()
