"""The state of feeds, queues, models and deliveries, and the inputs that could not be processed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tocsin.adapters.inference.base import NOT_LOADED, Inference
from tocsin.common.clock import to_datetime
from tocsin.common.plurals import format_count
from tocsin.config.settings import Settings
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.problems import describe_settings_problem, find_clock_problems, find_work_problems, format_duration
from tocsin.store import board_queries
from tocsin.store.database import Database
from tocsin.store.dead_letters import count_dead_letters, load_dead_letters
from tocsin.store.dropped_values import load_drop_totals
from tocsin.store.feeds import IMAGE_SENDER, FeedStatus, is_catching_up, load_feeds, load_unmapped_codes
from tocsin.store.outbox import PARKED_SUFFIX, count_undelivered
from tocsin.store.quarantine import count_quarantined
from tocsin.store.work_queue import load_backlogs
from tocsin.store.workers import WorkerStatus, load_worker_statuses
from tocsin.web.response_models.operations import FeedView, OperationsView, QuarantinedInputView, StatusView, WorkerView
from tocsin.web.views.dead_letters import build_dead_letter_view
from tocsin.web.views.dropped_values import build_dropped_values_views, build_unmapped_code_views
from tocsin.web.views.quarantine import load_quarantined_input_views
from tocsin_schemas.tensors import IMAGING, MODELS

_MAX_TABLE_ROWS = 50
_MAX_SCANNED_ROWS = 2000
"""How many quarantined inputs and unmapped codes are read, before they are grouped or filtered."""
_TIME_TOLERANCE_S = 0.001
_MODEL_OUTAGE_WARNINGS = {
    "risk": "Risks are not being scored. NEWS2 and the other rules still alert.",
    "film": "Images are not being scored. They keep their position on the worklist.",
    "notes": "Notes are not being read.",
}


def _is_latest_quarantined(feed: FeedStatus, quarantined_inputs: Iterable[QuarantinedInputView], now: float) -> bool:
    # An input that is quarantined after parsing is also its feed's latest message, with the same time.
    accepted_until = now - feed.quiet_s + _TIME_TOLERANCE_S
    return any(
        view["sender"] == feed.name and view["received"].timestamp() > accepted_until for view in quarantined_inputs
    )


def _describe_silence(feed: FeedStatus, quarantined_inputs: Iterable[QuarantinedInputView], now: float) -> str:
    subject = "The image feed" if feed.name == IMAGE_SENDER else f"The feed {feed.name}"
    if _is_latest_quarantined(feed, quarantined_inputs, now):
        return f"{subject} sends messages that cannot be read. They are in quarantine."
    if not feed.messages:
        return f"{subject} has never sent a message."
    return f"{subject} has been silent for {format_duration(feed.quiet_s)}."


def load_status_view(database: Database, inference: Inference, settings: Settings, now: float) -> StatusView:
    """Return the warnings for every page's banner, and the fingerprint of the open alerts."""
    with database.read() as transaction:
        feeds = load_feeds(transaction, settings, now)
        silent_feeds = [feed for feed in feeds if feed.is_silent]
        quarantined_inputs = load_quarantined_input_views(transaction, _MAX_TABLE_ROWS) if silent_feeds else []
        has_intake_backlog = is_catching_up(transaction, now, settings.policy.lifecycle.catch_up_after_s)
        work_problems, undelivered_counts = find_work_problems(transaction), count_undelivered(transaction)
        fingerprint = board_queries.compute_open_alerts_fingerprint(transaction)
    warnings = [_describe_silence(feed, quarantined_inputs, now) for feed in silent_feeds]
    warnings += [
        _MODEL_OUTAGE_WARNINGS[name]
        for name, model in MODELS.items()
        if name in _MODEL_OUTAGE_WARNINGS and inference.get_status(model) not in ("ok", NOT_LOADED)
    ]
    warnings += [problem.detail for problem in (*work_problems, *find_clock_problems(feeds))]
    if database.recent_storage_error:
        warnings.insert(0, "The database refuses writes. Nothing new is being stored, and nothing new can alert.")
    warnings += [
        f"{destination.removesuffix(PARKED_SUFFIX)} has rejected {format_count(event_count, 'event')}."
        for destination, event_count in undelivered_counts.items()
        if destination.endswith(PARKED_SUFFIX)
    ]
    if has_intake_backlog:
        warnings.append("Catching up after an outage. What is shown may be out of date.")
    return {"warnings": warnings, "stamp": fingerprint}


def _build_feed_view(feed: FeedStatus, quarantined_inputs: Sequence[QuarantinedInputView], now: float) -> FeedView:
    warning = feed.clock_warning
    return {
        "name": feed.name,
        "messages": feed.messages,
        "quiet_s": feed.quiet_s if math.isfinite(feed.quiet_s) else None,
        "lag_s": feed.lag_s,
        "silent_after_s": feed.silent_after_s,
        "clock_offset_s": feed.clock_offset_s,
        "bus_clock_offset_s": feed.bus_clock_offset_s,
        "has_future_values": feed.has_future_values,
        "clock_warning": {"detail": warning.detail, "remedy": warning.remedy} if warning else None,
        "is_silent": feed.is_silent,
        "quarantined": len(quarantined_inputs),
        "is_latest_quarantined": _is_latest_quarantined(feed, quarantined_inputs, now),
    }


def _build_feed_views(
    feeds: Sequence[FeedStatus], quarantined_inputs: Iterable[QuarantinedInputView], now: float
) -> list[FeedView]:
    """A sender whose every message is quarantined has no statistics, and is listed after the others."""
    inputs_by_sender = defaultdict(list)
    for view in quarantined_inputs:
        if view["sender"]:
            inputs_by_sender[view["sender"]].append(view)
    known_names = {feed.name for feed in feeds}
    new_feeds = [FeedStatus(name, 0, math.inf, 0, None) for name in inputs_by_sender if name not in known_names]
    return [
        _build_feed_view(feed, inputs_by_sender[feed.name], now)
        for feed in (*feeds, *sorted(new_feeds[:_MAX_TABLE_ROWS]))
    ]


def _build_worker_view(worker: WorkerStatus) -> WorkerView:
    problem = describe_settings_problem(worker)
    return {
        "name": worker.name,
        "roles": list(worker.roles),
        "policy_version": worker.policy_version,
        "code_map_version": worker.code_map_version,
        "loaded": to_datetime(worker.loaded_at),
        "needs_restart": bool(worker.restart_keys),
        "problem": {"detail": problem.detail, "remedy": problem.remedy} if problem else None,
    }


def load_operations_view(context: PipelineContext, sender: str | None = None, offset: int = 0) -> OperationsView:
    """`sender` and `offset` select the page of quarantined inputs."""
    database, inference, settings, now = context.database, context.inference, context.settings, context.clock.now()
    with database.read() as transaction:
        feeds, backlogs = load_feeds(transaction, settings, now), load_backlogs(transaction)
        dead_letters = load_dead_letters(transaction, limit=_MAX_TABLE_ROWS)
        dead_letter_counts = count_dead_letters(transaction)
        quarantined_inputs = load_quarantined_input_views(transaction, _MAX_SCANNED_ROWS)
        quarantined_count = count_quarantined(transaction)
        unmapped_codes = load_unmapped_codes(transaction, _MAX_SCANNED_ROWS)
        drop_totals, workers = load_drop_totals(transaction, now), load_worker_statuses(transaction)
        undelivered_counts = count_undelivered(transaction)
    selected_inputs = [view for view in quarantined_inputs if sender in (None, view["sender"])][offset:]
    return {
        "dead_lettered": sum(dead_letter_counts.values()),
        "dead_letters": [build_dead_letter_view(dead_letter) for dead_letter in dead_letters],
        "database_error": database.recent_storage_error,
        "feeds": _build_feed_views(feeds, quarantined_inputs, now),
        "lanes": [
            {
                "name": name,
                "pending": backlog.item_count,
                "retried": backlog.retried_count,
                "oldest_s": backlog.oldest_s if backlog.item_count else None,
            }
            for name, backlog in backlogs.items()
        ],
        "image_runtime": (runtime := inference.get_runtime(IMAGING)) and ", ".join(runtime),
        "models": {name: inference.get_status(model) for name, model in MODELS.items()},
        "undelivered": undelivered_counts,
        "quarantined": quarantined_count,
        "quarantine": selected_inputs[:_MAX_TABLE_ROWS],
        "has_older_quarantine": len(selected_inputs) > _MAX_TABLE_ROWS,
        "unmapped": build_unmapped_code_views(unmapped_codes, context.code_map)[:_MAX_TABLE_ROWS],
        "dropped": build_dropped_values_views(drop_totals),
        "workers": list(map(_build_worker_view, workers)),
    }
