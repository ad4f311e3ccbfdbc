"""Gauges that are read from the database on each Prometheus scrape. Most have the same value on every worker."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import get_args

from prometheus_client import Gauge

from tocsin.adapters.inference.base import NOT_LOADED
from tocsin.common import metrics
from tocsin.common.errors import UnavailableError
from tocsin.domain.drift import DriftResult
from tocsin.pipeline.context import PipelineContext
from tocsin.runtime.supervisor import STATUS_OK, STATUS_STARTING
from tocsin.store import feeds, statistics, work_queue
from tocsin.store.dead_letters import count_dead_letters
from tocsin.store.discrepancies import DiscrepancyKind, count_discrepancies
from tocsin.store.model_monitoring import load_drift_results
from tocsin.store.outbox import PARKED_SUFFIX, count_overdue_pages, count_undelivered
from tocsin_schemas.events import Priority, Tier
from tocsin_schemas.tensors import IMAGING, MODELS


def _set_gauge(gauge: Gauge, values: Mapping[str, float], default_labels: Iterable[str] = ()) -> None:
    gauge.clear()
    for name, value in {**dict.fromkeys(default_labels, 0), **values}.items():
        gauge.labels(str(name)).set(value)


def _set_clock_gauges(senders: Sequence[feeds.FeedStatus]) -> None:
    _set_gauge(metrics.SENDER_FUTURE_VALUES, {sender.name: sender.has_future_values for sender in senders})
    metrics.SENDER_CLOCK_OFFSET_SECONDS.clear()
    for sender in senders:
        for clock, offset_s in (("message", sender.clock_offset_s), ("bus", sender.bus_clock_offset_s)):
            if offset_s is not None:
                metrics.SENDER_CLOCK_OFFSET_SECONDS.labels(sender.name, clock).set(offset_s)


def _set_drift_gauges(results: Sequence[DriftResult]) -> None:
    metrics.DRIFT.clear()
    metrics.DRIFTING.clear()
    for *labels, value, is_drifting in results:
        metrics.DRIFT.labels(*labels).set(value)
        metrics.DRIFTING.labels(*labels).set(is_drifting)


def refresh_gauges(context: PipelineContext, get_stage_statuses: Callable[[], Mapping[str, str]]) -> None:
    _set_gauge(
        metrics.STAGE_UP,
        {name: status in (STATUS_OK, STATUS_STARTING) for name, status in get_stage_statuses().items()},
    )
    settings = context.settings
    _set_gauge(
        metrics.MODEL_UP,
        {name: context.inference.get_status(model) in ("ok", NOT_LOADED) for name, model in MODELS.items()},
    )
    metrics.IMAGE_RUNTIME.clear()
    if runtime := context.inference.get_runtime(IMAGING):
        metrics.IMAGE_RUNTIME.labels(*runtime).set(1)
    destinations = [
        *settings.topics.output_topics,
        *settings.live_destinations,
        *(name + PARKED_SUFFIX for name in settings.live_destinations),
    ]
    with suppress(UnavailableError), context.database.read() as transaction:
        senders = feeds.load_feeds(transaction, settings, context.clock.now())
        backlogs = work_queue.load_backlogs(transaction)
        _set_gauge(metrics.PENDING_WORK, {name: backlog.item_count for name, backlog in backlogs.items()})
        _set_gauge(metrics.RETRIED_WORK, {name: backlog.retried_count for name, backlog in backlogs.items()})
        _set_gauge(metrics.OLDEST_WORK_SECONDS, work_queue.get_oldest_item_ages(transaction), backlogs)
        _set_gauge(metrics.DEAD_LETTERS, count_dead_letters(transaction), work_queue.Lane)
        _set_gauge(metrics.PENDING_DELIVERIES, count_undelivered(transaction), destinations)
        _set_gauge(metrics.OVERDUE_PAGES, count_overdue_pages(transaction), ["alerts", *settings.live_destinations])
        _set_gauge(metrics.OPEN_ALERTS, statistics.count_open_alerts_by_priority(transaction), Priority)
        _set_gauge(metrics.UNREAD_STUDIES, statistics.count_unread_studies_by_tier(transaction), get_args(Tier))
        discrepancy_counts = count_discrepancies(transaction, is_reviewed=False)
        _set_gauge(metrics.UNREVIEWED_DISCREPANCIES, discrepancy_counts, get_args(DiscrepancyKind))
        _set_gauge(metrics.FEED_IDLE_SECONDS, {feed.name: feed.quiet_s for feed in senders})
        _set_gauge(metrics.FEED_LAG_SECONDS, {feed.name: feed.lag_s for feed in senders})
        _set_gauge(metrics.FEED_SILENT, {feed.name: feed.is_silent for feed in senders})
        _set_clock_gauges(senders)
        _set_drift_gauges(load_drift_results(transaction))
        metrics.WARD_PATIENTS.set(statistics.count_ward_patients(transaction))
