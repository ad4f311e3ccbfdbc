"""Sends a feed in rounds, injects one fault per round, and waits until the backlog is empty."""

import random
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial
from typing import NamedTuple

from tests.chaos.cluster import Cluster
from tests.chaos.evidence import Evidence
from tests.chaos.faults import FAULTS
from tests.chaos.feed import Feed, FeedItem
from tests.chaos.senders import Senders

_MAX_CONCURRENT_FAULTS = 3
_STALL_TIMEOUT_S = 300


class Round(NamedTuple):
    fault: str
    items: list[FeedItem]


def build_rounds(feed: Feed, faults: Sequence[str]) -> list[Round]:
    round_size = -(-len(feed.messages) // len(faults))
    return [
        Round(fault, feed.messages[index * round_size : (index + 1) * round_size] + feed.build_fault_items(fault))
        for index, fault in enumerate(faults)
    ]


def _wait_until(cluster: Cluster, is_reached: Callable[[int, int, int, int], bool], timeout_s: float) -> None:
    """Return once `is_reached` holds, or after `timeout_s` without progress. The checker reports stalled work."""
    last_progress, progressed_at = None, time.monotonic()
    while (
        not ((progress := cluster.read_progress()) and is_reached(*progress))
        and time.monotonic() - progressed_at < timeout_s
    ):
        if progress != last_progress:
            last_progress, progressed_at = progress, time.monotonic()
        time.sleep(0.3)


def _has_processed(count: int, consumed_count: int, queued: int, *_: int) -> bool:
    return consumed_count - queued >= count


def drain_and_collect_evidence(
    cluster: Cluster, senders: Senders, items: Sequence[FeedItem], timeout_s: float = _STALL_TIMEOUT_S
) -> Evidence:
    record_count = senders.count_bus_records()
    _wait_until(cluster, lambda consumed_count, *queued: consumed_count >= record_count and not any(queued), timeout_s)
    # Timers emit events for as long as a worker runs, so the relays stop last.
    for worker in cluster.workers:
        worker.drain()
    _wait_until(cluster, lambda *progress: not progress[-1], timeout_s)
    for relay in cluster.relays:
        relay.drain()
    topics = cluster.settings.topics
    names = topics.model_dump() | topics.output_topics
    return Evidence(
        cluster.url, cluster.kafka.servers, names, items, cluster.pager.received, cluster.unreported_outage_count
    )


def run_rounds(
    cluster: Cluster, rounds: Sequence[Round], seed: int | None, timeout_s: float = _STALL_TIMEOUT_S
) -> Evidence:
    """Send `rounds` and collect the evidence. If `seed` is None, no fault is injected."""
    rng, started_at = random.Random(seed), time.monotonic()
    active_faults: dict[str, Future[None]] = {}
    with (
        closing(Senders(cluster, has_faults=seed is not None)) as senders,
        ThreadPoolExecutor(1 + _MAX_CONCURRENT_FAULTS) as pool,
    ):
        sent_count = 0
        for index, (name, items) in enumerate(rounds, 1):
            fault = FAULTS[name]
            unfinished = [future for future in active_faults.values() if not future.done()]
            if len(unfinished) >= _MAX_CONCURRENT_FAULTS:
                wait(unfinished, return_when="FIRST_COMPLETED")
            if fault.component in active_faults:
                active_faults.pop(fault.component).result()
            send_future = pool.submit(senders.send_items, items)
            if seed is not None:
                time.sleep(rng.uniform(0.2, 1.2) * (name != "full image store"))
                print(f"{time.monotonic() - started_at:6.0f} s, {sent_count:,} sent: {index} {name}", file=sys.stderr)
                active_faults[fault.component] = pool.submit(fault.inject, cluster, random.Random(rng.random()))
            send_future.result()
            # Allow a backlog of two rounds, so that each fault interrupts work in progress.
            sent_count += len(items)
            _wait_until(cluster, partial(_has_processed, sent_count - 2 * len(items)), timeout_s=10)
        for future in active_faults.values():
            future.result()
        print(f"{senders.refused_image_count} images were refused and resent", file=sys.stderr)
        sent_items = [item for _, items in rounds for item in items]
        return drain_and_collect_evidence(cluster, senders, sent_items, timeout_s)
