"""Buffers per-sender statistics, and writes them to the database about once a second."""

from collections import Counter
from collections.abc import Iterable, Sequence

from tocsin.adapters.results.types import UNMAPPED_CODE
from tocsin.common.clock import Clock
from tocsin.common.logging import format_error, log
from tocsin.common.metrics import FAILURES
from tocsin.config.code_map import LocalCode
from tocsin.pipeline.intake.drop_reasons import iterate_drop_keys
from tocsin.pipeline.intake.isolation import write_isolated
from tocsin.pipeline.intake.parsing import ParsedInput
from tocsin.store import feeds
from tocsin.store.database import Database
from tocsin.store.dropped_values import DropKey, add_drop_counts
from tocsin.store.feeds import FeedStatistics

_FLUSH_INTERVAL_S = 1


def report_statistics_failure(_item: object, error: Exception) -> None:
    FAILURES.labels("feed_statistics").inc()
    log.error("a feed statistic could not be stored and was discarded", cause=format_error(error))


class FeedStatisticsBuffer:
    """The statistics are for monitoring only. A crash loses at most `_FLUSH_INTERVAL_S` of them, and no input."""

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self._statistics: dict[str, FeedStatistics] = {}
        self._unmapped_codes = Counter[LocalCode]()
        self._drop_counts = Counter[DropKey]()
        self._flushed_at = 0.0

    def add_inputs(self, batch: Iterable[ParsedInput]) -> None:
        for parsed_input in batch:
            if parsed_input.outcome == "quarantined":
                continue
            sender, received_at = parsed_input.sender, parsed_input.received
            sent_at = parsed_input.facts[0].sent if parsed_input.facts else received_at
            previous = self._statistics.get(sender) or FeedStatistics(0, received_at, received_at, sent_at, 0.0)
            self._statistics[sender] = FeedStatistics(
                previous.message_count + 1,
                previous.first_received_at,
                max(previous.last_received_at, received_at),
                sent_at,
                max(previous.max_gap_s, received_at - previous.last_received_at),
            )
            if parsed_input.notices:
                self._drop_counts.update(iterate_drop_keys(parsed_input))
                self._unmapped_codes.update(
                    result.code for result in parsed_input.unmapped if result.reason == UNMAPPED_CODE
                )

    def flush_if_due(self) -> None:
        if self._clock.now() - self._flushed_at >= _FLUSH_INTERVAL_S:
            self.flush()

    def flush(self) -> None:
        if not self._statistics:
            return
        now = self._clock.now()

        def write_senders(names: Sequence[str]) -> None:
            with self._database.write() as transaction:
                feeds.save_feed_statistics(transaction, {name: self._statistics[name] for name in names}, now)
            for name in names:
                del self._statistics[name]

        def write_codes(counts: Sequence[tuple[LocalCode, int]]) -> None:
            with self._database.write() as transaction:
                feeds.save_unmapped_codes(transaction, Counter(dict(counts)), now)

        def write_drops(counts: Sequence[tuple[DropKey, int]]) -> None:
            with self._database.write() as transaction:
                add_drop_counts(transaction, counts, now)
            for key, _ in counts:
                del self._drop_counts[key]

        write_isolated(list(self._drop_counts.items()), write_drops, report_statistics_failure)
        write_isolated(list(self._statistics), write_senders, report_statistics_failure)
        write_isolated(
            self._unmapped_codes.most_common(feeds.UNMAPPED_BATCH_SIZE), write_codes, report_statistics_failure
        )
        self._statistics, self._unmapped_codes, self._flushed_at = {}, Counter(), now
        self._drop_counts.clear()
