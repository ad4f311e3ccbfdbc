"""Per-sender message statistics and unmapped observation codes."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import case, exists, select

from tocsin.common.clock import DAY_S, HOUR_S
from tocsin.config.code_map import LocalCode
from tocsin.config.settings import Settings
from tocsin.domain.clock_warnings import ClockWarning, build_clock_warning
from tocsin.store.database import Transaction
from tocsin.store.sender_clocks import load_sender_clocks
from tocsin.store.tables import feeds, unmapped

IMAGE_SENDER = "films"
"""The feed of every study reference."""
MAX_FEEDS = 100
UNMAPPED_BATCH_SIZE = 200
_FEED_EXPIRY_S = 7 * DAY_S
_MIN_SILENCE_S = 120
_MIN_BASELINE_MESSAGES = 20
_MIN_BASELINE_S = HOUR_S
# Images arrive in rounds, so only a whole day shows their usual gaps.
_MIN_IMAGE_BASELINE_S = DAY_S
# `usual_gap_s` decays with this half-life, so that it covers nightly idle periods but not an old outage.
_GAP_HALF_LIFE_S = 7 * DAY_S


class FeedStatistics(NamedTuple):
    message_count: int
    first_received_at: float
    last_received_at: float
    last_sent_at: float
    max_gap_s: float


class UnmappedCode(NamedTuple):
    code: LocalCode
    occurrence_count: int
    last_seen_at: float


class FeedStatus(NamedTuple):
    name: str
    messages: int
    quiet_s: float
    lag_s: float
    """The time that the latest message spent on the bus."""
    silent_after_s: float | None
    clock_offset_s: float | None = None
    """MSH-7 minus the arrival time, so negative for a slow clock. None until it is measured."""
    bus_clock_offset_s: float | None = None
    """The offset of the sender's bus record timestamps."""
    has_future_values: bool = False
    """Whether a value was dropped as `future_time` in the last hour, and the sender has not recovered since."""

    @property
    def clock_warning(self) -> ClockWarning | None:
        return build_clock_warning(
            self.name, self.clock_offset_s or 0, self.bus_clock_offset_s or 0, self.has_future_values
        )

    @property
    def is_silent(self) -> bool:
        return self.silent_after_s is not None and self.quiet_s > self.silent_after_s


def _has_baseline(name: str, message_count: int, observed_s: float) -> bool:
    """Whether the feed has sent for long enough to know its usual gap. One batch, however large, does not show it."""
    min_observed_s = _MIN_IMAGE_BASELINE_S if name == IMAGE_SENDER else _MIN_BASELINE_S
    return message_count >= _MIN_BASELINE_MESSAGES and observed_s >= min_observed_s


def load_unmapped_codes(transaction: Transaction, limit: int) -> list[UnmappedCode]:
    """Return the `limit` most frequent codes, including those that have been mapped since."""
    rows = transaction.fetch_rows(select(unmapped).order_by(unmapped.c.count.desc(), unmapped.c.code).limit(limit))
    return [UnmappedCode(LocalCode(*code), count, seen_at) for *code, count, seen_at in rows]


def save_feed_statistics(
    transaction: Transaction, statistics_by_sender: Mapping[str, FeedStatistics], now: float
) -> None:
    existing_rows = {row.name: row for row in transaction.fetch_rows(select(feeds))}
    for name, statistics in sorted(statistics_by_sender.items()):
        if name not in existing_rows and len(existing_rows) >= MAX_FEEDS:
            continue
        gap_s = statistics.max_gap_s
        if row := existing_rows.get(name):
            decayed_gap_s = row.usual_gap_s * 0.5 ** (
                max(0, statistics.last_received_at - row.received) / _GAP_HALF_LIFE_S
            )
            # Limit the growth per update, so that one outage does not raise `usual_gap_s` to hours.
            is_in_warmup = not _has_baseline(name, row.messages, row.received - row.first_received)
            gap_s = max(gap_s, statistics.first_received_at - row.received)
            gap_s = max(decayed_gap_s, gap_s if is_in_warmup else min(gap_s, 2 * decayed_gap_s + _MIN_SILENCE_S))
        values = {
            "received": statistics.last_received_at,
            "sent": statistics.last_sent_at,
            "recorded": now,
            "usual_gap_s": gap_s,
        }
        latest_received = case(
            (feeds.c.received > statistics.last_received_at, feeds.c.received), else_=statistics.last_received_at
        )
        updated_values = values | {"received": latest_received, "messages": feeds.c.messages + statistics.message_count}
        insert = transaction.upsert(feeds).values(
            name=name, messages=statistics.message_count, first_received=statistics.first_received_at, **values
        )
        transaction.execute(insert.on_conflict_do_update(index_elements=[feeds.c.name], set_=updated_values))


def _sanitize_text(text: str) -> str:
    return "".join(filter(str.isprintable, text))[:100]


def save_unmapped_codes(transaction: Transaction, codes: Counter[LocalCode], now: float) -> None:
    for code, count in sorted(codes.items()):
        values = {name: _sanitize_text(text) for name, text in code._asdict().items()}
        insert = transaction.upsert(unmapped).values(**values, count=count, seen=now)
        updated_values = {"count": unmapped.c.count + count, "seen": now}
        transaction.execute(
            insert.on_conflict_do_update(index_elements=list(unmapped.primary_key), set_=updated_values)
        )


def is_catching_up(transaction: Transaction, now: float, late_after_s: float) -> bool:
    """Whether intake stored a message in the last 5 s that was more than `late_after_s` old."""
    is_late = exists().where(feeds.c.recorded > now - 5, feeds.c.recorded - feeds.c.received > late_after_s)
    return bool(transaction.fetch_column(select(is_late))[0])


def load_feeds(transaction: Transaction, settings: Settings, now: float) -> list[FeedStatus]:
    """Return each sender's status. The silence limit is its `silent_after_s`, or else 3 times `usual_gap_s`."""
    limits = {name: source.silent_after_s for name, source in settings.sources.items() if source.silent_after_s}
    statuses = []
    rows = transaction.fetch_rows(select(feeds).order_by(feeds.c.name))
    clocks_by_name = load_sender_clocks(transaction, [row.name for row in rows])
    for row in rows:
        clocks = clocks_by_name[row.name]
        has_baseline = _has_baseline(row.name, row.messages, row.received - row.first_received)
        estimated_limit_s = max(_MIN_SILENCE_S, 3 * row.usual_gap_s) if has_baseline else None
        if row.name in limits or now - row.recorded < _FEED_EXPIRY_S:
            statuses.append(
                FeedStatus(
                    row.name,
                    row.messages,
                    max(0, now - row.received),
                    max(0, row.recorded - row.received),
                    limits.pop(row.name, estimated_limit_s),
                    clocks.message.offset_s,
                    clocks.bus.offset_s,
                    clocks.last_future_value_at is not None and now - clocks.last_future_value_at < HOUR_S,
                )
            )
    return [*statuses, *(FeedStatus(name, 0, float("inf"), 0, limit) for name, limit in limits.items())]
