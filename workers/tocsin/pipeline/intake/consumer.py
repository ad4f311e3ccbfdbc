"""The intake stage, which consumes the bus. Offsets are committed only after the batch is in the database."""

import time
from collections.abc import Sequence
from functools import partial

from tocsin.adapters.bus.base import Bus, Consumer, ConsumerRecord
from tocsin.adapters.fhir.entries import DEFAULT_SOURCE, Entry, is_fhir
from tocsin.common.clock import ArrivalTime
from tocsin.config.code_map import CodeMap
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.pipeline.intake.acknowledgements import parse_acknowledgement
from tocsin.pipeline.intake.clock_tracker import ClockTracker
from tocsin.pipeline.intake.feed_statistics import FeedStatisticsBuffer
from tocsin.pipeline.intake.fhir import create_index, parse_fhir_records, read_record_entries
from tocsin.pipeline.intake.offsets import OffsetTracker
from tocsin.pipeline.intake.parsing import Origin, ParsedInput, parse_hl7, parse_reference
from tocsin.pipeline.intake.writer import BATCH_SIZE, store_inputs
from tocsin.pipeline.stage import Stage
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Database
from tocsin.store.dead_letters import INTAKE_STAGE

_POLL_TIMEOUT_S = 0.2
# Minimum interval between non-empty polls. One transaction costs as much CPU as 30 messages, so batching is cheaper.
# The first poll after an idle period is not delayed.
_MIN_POLL_INTERVAL_S = 0.03


class IntakeStage(Stage):
    name = INTAKE_STAGE

    def __init__(
        self, settings: Settings, database: Database, audit_log: AuditLog, bus: Bus, code_map: CodeMap | None = None
    ) -> None:
        self._settings = settings
        self._senders = SenderRegistry(settings, code_map)
        self._clock_tracker = ClockTracker(settings, database, self._senders, database.clock)
        self._database = database
        self._audit_log = audit_log
        self._feed_statistics = FeedStatisticsBuffer(database, database.clock)
        self._bus = bus
        self._consumer: Consumer | None = None
        self._next_poll_time = 0.0
        self._polled_count = 0
        self._offsets = OffsetTracker(database, audit_log)

    def apply_settings(self, settings: Settings, code_map: CodeMap) -> None:
        """Use the policy and `code_map` from the next batch on. The new registry also discards the cached results."""
        self._senders = SenderRegistry(settings, code_map)
        self._clock_tracker = ClockTracker(settings, self._database, self._senders, self._database.clock)

    def _parse_records(self, records: Sequence[ConsumerRecord]) -> list[ParsedInput]:
        topics = self._settings.topics
        inputs_by_index: dict[int, list[ParsedInput]] = {}
        fhir_records: dict[int, tuple[list[Entry], float]] = {}
        for index, record in enumerate(records):
            origin = Origin(f"{record.topic}/{record.partition}/{record.offset}", is_bus=True)
            inputs_by_index[index] = []
            if record.topic == topics.studies:
                inputs_by_index[index] = [parse_reference(record.value, origin, record.time)]
            elif record.topic == topics.acknowledgements:
                with self._database.read() as transaction:
                    inputs_by_index[index] = [parse_acknowledgement(transaction, record.value, origin, record.time)]
            elif record.topic != topics.hl7 or is_fhir(record.value):
                source = DEFAULT_SOURCE if record.topic == topics.hl7 else record.topic
                fhir_records[index] = read_record_entries(record.value, origin.location, source), record.time
            else:
                inputs_by_index[index] = parse_hl7(record.value, origin, ArrivalTime(record.time), self._senders)
        if fhir_records:
            resource_index, is_live = create_index(self._database), self._settings.policy.mode == "live"
            fhir_inputs = parse_fhir_records(list(fhir_records.values()), resource_index, self._senders, is_live)
            inputs_by_index |= zip(fhir_records, fhir_inputs, strict=True)
        return [parsed_input for inputs in inputs_by_index.values() for parsed_input in inputs]

    def has_backlog(self) -> bool:
        return self._polled_count >= BATCH_SIZE // 2

    def process_batch(self) -> bool:
        topics = self._settings.topics
        self._consumer = self._consumer or self._bus.subscribe(
            topics.input_topics, self._settings.kafka.group, self._offsets.get_resume_offsets
        )
        time.sleep(max(0, self._next_poll_time - time.monotonic()))
        try:
            if records := self._consumer.poll(BATCH_SIZE, _POLL_TIMEOUT_S):
                self._next_poll_time = time.monotonic() + _MIN_POLL_INTERVAL_S
                self._store_records(self._consumer, records)
        except BaseException:
            # The consumer's position is past the failed batch. A new consumer resumes from the last commit.
            self.close()
            raise
        self._polled_count = len(records)
        self._feed_statistics.flush_if_due()
        return bool(records)

    def _store_records(self, consumer: Consumer, records: Sequence[ConsumerRecord]) -> None:
        batch = self._parse_records([record for record in records if not record.gap])
        advance_offsets = partial(self._offsets.advance_offsets, records=records)
        # Acknowledgements are not a feed: they have no sender's clock, and their absence is no fault.
        feed_inputs = [parsed_input for parsed_input in batch if parsed_input.kind != "acknowledgement"]
        if batch:
            self._clock_tracker.correct_times(feed_inputs)
            store_inputs(self._database, self._audit_log, batch, advance_offsets)
        else:
            with self._database.write() as transaction:
                advance_offsets(transaction)
        self._offsets.mark_committed(records)
        consumer.commit(records)
        self._feed_statistics.add_inputs(feed_inputs)

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        self._offsets = OffsetTracker(self._database, self._audit_log)
        if consumer:
            consumer.close()
