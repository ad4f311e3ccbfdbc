"""Backlog, dead-letter, sender-clock and settings problems, as reported by `/readyz`, `doctor` and the board."""

from collections.abc import Iterable
from typing import NamedTuple

from tocsin.common.clock import DAY_S, HOUR_S
from tocsin.common.plurals import format_count
from tocsin.domain.drift import DriftResult
from tocsin.store import work_queue
from tocsin.store.database import Transaction
from tocsin.store.dead_letters import INTAKE_STAGE, count_dead_letters
from tocsin.store.feeds import FeedStatus
from tocsin.store.model_monitoring import load_drift_results
from tocsin.store.outbox import count_overdue_pages
from tocsin.store.work_queue import RISK_SCORES_QUEUE, Lane
from tocsin.store.workers import WorkerStatus, load_worker_statuses

_MAX_BACKLOG_AGE_S = 30
QUEUE_LABELS = {
    Lane.RISK: "Vital signs and results",
    Lane.IMAGING: "Images",
    Lane.NOTES: "Notes",
    RISK_SCORES_QUEUE: "Risk scores",
}


class Problem(NamedTuple):
    """One failed check. No field contains patient data."""

    check: str
    detail: str
    remedy: str
    is_error: bool = True


def format_duration(seconds: float) -> str:
    for limit_s, unit_s, unit in ((90, 1, "s"), (5400, 60, "min"), (2 * DAY_S, HOUR_S, "h")):
        if seconds < limit_s:
            return f"{seconds / unit_s:.0f} {unit}"
    return f"{seconds / DAY_S:.0f} d"


def _describe_backlog(queue: str, backlog: work_queue.Backlog) -> Problem:
    detail = f"{QUEUE_LABELS[queue]} are {format_duration(backlog.oldest_s)} behind."
    if backlog.retried_count:
        detail += f" Being retried: {backlog.retried_count:,} of {backlog.item_count:,}."
        remedy = "check the models and image stores; the worker's log names the cause"
    else:
        remedy = "start a worker with this lane, or add one"
    return Problem(f"work:{queue}", detail, remedy, is_error=queue != RISK_SCORES_QUEUE)


def _describe_dead_letters(counts: dict[str, int]) -> Problem:
    total_count = sum(counts.values())
    stage_counts = ", ".join(f"{stage}: {count}" for stage, count in counts.items())
    remedy = "see `tocsin dead-letters list`, fix the cause, then replay or discard"
    if INTAKE_STAGE in counts:
        remedy += "; for intake, have the sender resend"
    return Problem(
        "dead_letters", f"{format_count(total_count, 'item')} could not be processed ({stage_counts}).", remedy
    )


def _describe_overdue_pages(destination: str, page_count: int) -> Problem:
    pages = "1 page has" if page_count == 1 else f"{page_count} pages have"
    recipient = "the alerts topic" if destination == "alerts" else destination
    return Problem(
        f"pages:{destination}",
        f"{pages} not reached {recipient} in time. Check the open alerts, and tell the staff directly.",
        "restore the destination, and replay its dead letters if it has any; `tocsin doctor` tests the connection",
    )


def _describe_drift(results: Iterable[DriftResult]) -> Problem:
    labels = {
        "input": "{} values",
        "score": "{} scores",
        "sensitivity": "{} sensitivity against reports",
        "specificity": "{} specificity against reports",
    }
    signals = dict.fromkeys(
        labels[result.kind].format(result.name.partition(".")[0].replace("_", " ")) for result in results
    )
    detail = f"Drift from the calibration period: {', '.join(signals)}. Model alerts may be less reliable."
    return Problem("drift", detail, "check the feed's units and devices, then calibrate again", is_error=False)


def find_clock_problems(feeds: Iterable[FeedStatus]) -> list[Problem]:
    """A clock offset that intake corrects is a warning. An offset that makes intake drop values is an error."""
    return [
        Problem(f"clock:{feed.name}", warning.detail, warning.remedy, is_error=feed.has_future_values)
        for feed in feeds
        if (warning := feed.clock_warning)
    ]


def describe_settings_problem(worker: WorkerStatus) -> Problem | None:
    """A worker that cannot apply its changed settings keeps the previous ones."""
    check = f"settings:{worker.name}"
    if worker.error:
        detail = f"The changed settings are invalid, so the previous ones stay in use: {worker.error}"
        return Problem(check, detail, "fix the file, or this worker will not start again")
    if worker.restart_keys:
        detail = f"A restart is needed for the change to {', '.join(f'`{key}`' for key in worker.restart_keys)}."
        return Problem(check, detail, "restart this worker; until then it applies no change", is_error=False)
    return None


def find_settings_problems(transaction: Transaction) -> list[Problem]:
    return list(filter(None, map(describe_settings_problem, load_worker_statuses(transaction))))


def find_work_problems(transaction: Transaction) -> list[Problem]:
    problems = [_describe_overdue_pages(*item) for item in sorted(count_overdue_pages(transaction).items())]
    problems += [
        _describe_backlog(queue, backlog)
        for queue, backlog in work_queue.load_backlogs(transaction).items()
        if backlog.oldest_s > _MAX_BACKLOG_AGE_S
    ]
    if counts := count_dead_letters(transaction):
        problems.append(_describe_dead_letters(counts))
    if drifting := [result for result in load_drift_results(transaction) if result.is_drifting]:
        problems.append(_describe_drift(drifting))
    return problems
