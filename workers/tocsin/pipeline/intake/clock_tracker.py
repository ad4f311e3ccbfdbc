"""Measures each sender's clock offsets, so that inputs from a slow clock are not classified as a backlog."""

import math
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from tocsin.common.clock import MIN_TIMESTAMP, ArrivalTime, Clock
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.domain.clock_offsets import Sample, SenderClocks
from tocsin.pipeline.intake.feed_statistics import report_statistics_failure
from tocsin.pipeline.intake.isolation import write_isolated
from tocsin.pipeline.intake.parsing import ParsedInput, parse_again
from tocsin.store.database import Database
from tocsin.store.sender_clocks import load_sender_clocks, lock_sender_clocks, save_sender_clocks

_SYNC_INTERVAL_S = 10
_MAX_CACHED_SENDERS = 10_000
_FUTURE_VALUE_WARNING_S = 300


class ClockTracker:
    """Reads and writes a sender's stored estimates at most every `_SYNC_INTERVAL_S`, and uses a cache in between."""

    def __init__(
        self, settings: Settings, database: Database, senders: SenderRegistry, clock: Clock | None = None
    ) -> None:
        self._database, self._senders, self._clock = database, senders, clock or Clock()
        self._backlog_s = settings.policy.lifecycle.catch_up_after_s
        # A smaller offset cannot make an input late, and is left visible as latency.
        self._min_offset_s = self._backlog_s / 4
        self._clocks: dict[str, SenderClocks] = {}
        self._synced_at: dict[str, float] = {}

    def correct_times(self, batch: Sequence[ParsedInput]) -> None:
        """Correct each input's `received` and set its facts' `clock_offset_s`, in place. May raise Unavailable."""
        now = self._clock.now()
        inputs_by_sender: dict[str, list[ParsedInput]] = defaultdict(list)
        for parsed_input in batch:
            if parsed_input.facts:
                inputs_by_sender[parsed_input.sender].append(parsed_input)
        if len(self._clocks) > _MAX_CACHED_SENDERS:
            self._clocks, self._synced_at = {}, {}
        offsets: dict[str, list[tuple[float, float]]] = {}

        def sync_estimates(names: Sequence[str]) -> None:
            with self._database.write() as transaction:
                lock_sender_clocks(transaction)
                clocks = load_sender_clocks(transaction, names)
                measured_offsets = {
                    name: self._measure_offsets(clocks[name], inputs_by_sender[name], now) for name in names
                }
                save_sender_clocks(transaction, clocks)
            offsets.update(measured_offsets)
            self._clocks |= clocks

        due_names = [
            name for name in inputs_by_sender if abs(now - self._synced_at.get(name, MIN_TIMESTAMP)) >= _SYNC_INTERVAL_S
        ]
        write_isolated(due_names, sync_estimates, report_statistics_failure)
        self._synced_at |= dict.fromkeys(due_names, now)
        for name, sender_inputs in inputs_by_sender.items():
            if name not in offsets:
                offsets[name] = self._measure_cached_offsets(name, sender_inputs, now)
            for parsed_input, (received, message_offset_s) in zip(sender_inputs, offsets[name], strict=True):
                if received != parsed_input.received:
                    self._set_arrival_time(parsed_input, received)
                if message_offset_s < -self._min_offset_s:
                    parsed_input.facts = [
                        replace(fact, clock_offset_s=round(message_offset_s)) for fact in parsed_input.facts
                    ]

    def _measure_cached_offsets(
        self, name: str, sender_inputs: Sequence[ParsedInput], now: float
    ) -> list[tuple[float, float]]:
        clocks = self._clocks.setdefault(name, SenderClocks())
        previous_offsets = clocks.message.offset_s or 0, clocks.bus.offset_s or 0
        measured_offsets = self._measure_offsets(clocks, sender_inputs, now)
        current_offsets = clocks.message.offset_s or 0, clocks.bus.offset_s or 0
        if math.dist(previous_offsets, current_offsets) > self._min_offset_s:
            del self._synced_at[name]
        return measured_offsets

    def _measure_offsets(
        self, clocks: SenderClocks, sender_inputs: Sequence[ParsedInput], now: float
    ) -> list[tuple[float, float]]:
        """Update `clocks`. Return each input's arrival time on Tocsin's clock, and the offset of its MSH-7."""
        bus_offsets = clocks.bus.update(
            [Sample(parsed_input.received, now) for parsed_input in sender_inputs], self._backlog_s
        )
        arrivals = [
            min(now, parsed_input.received - offset_s) if offset_s < -self._min_offset_s else parsed_input.received
            for parsed_input, offset_s in zip(sender_inputs, bus_offsets, strict=True)
        ]
        samples = {
            index: Sample(parsed_input.message_time, arrivals[index])
            for index, parsed_input in enumerate(sender_inputs)
            if parsed_input.message_time is not None
        }
        offsets = clocks.message.update(list(samples.values()), self._backlog_s) if samples else []
        offset_by_index = dict(zip(samples, offsets, strict=True))
        if any(notice.reason == "future_time" for parsed_input in sender_inputs for notice in parsed_input.notices):
            clocks.last_future_value_at = now
        elif now - (clocks.last_future_value_at or now) > _FUTURE_VALUE_WARNING_S:
            clocks.last_future_value_at = None
        return [(arrival, offset_by_index.get(index, 0.0)) for index, arrival in enumerate(arrivals)]

    def _set_arrival_time(self, parsed_input: ParsedInput, received: float) -> None:
        """Parse the input again, because a missing or ambiguous time is derived from `received`."""
        reparsed_input = parse_again(
            parsed_input.kind, parsed_input.payload, parsed_input.origin, ArrivalTime(received), self._senders
        )
        parsed_input.received, parsed_input.facts = received, reparsed_input.facts
