"""Bugs to inject into the workers, to test the checker. Each has a delay that widens its race window."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tocsin.adapters.bus.kafka_consumer import KafkaGroupConsumer
from tocsin.adapters.hl7.listener import _GroupCommit
from tocsin.pipeline.intake.offsets import OffsetTracker
from tocsin.pipeline.relay import TopicDestination
from tocsin.pipeline.risk.stage import RiskStage
from tocsin.store import charts
from tocsin.store.leases import Lease, LeaseManager

_WINDOW_S = 3


def _mark_window_open(bug: str) -> None:
    Path(os.environ["CHAOS_DIRECTORY"], f"{bug}.window").touch()


def is_window_open(directory: Path, bug: str) -> bool:
    """Whether killing the process now, or within a second, loses data through `bug`."""
    marker_path = directory / f"{bug}.window"
    return marker_path.exists() and time.time() - marker_path.stat().st_mtime < _WINDOW_S - 1


def _inject_early_offset_commit() -> None:
    poll = KafkaGroupConsumer.poll

    def poll_and_commit(consumer: KafkaGroupConsumer, *arguments: Any) -> Any:
        if records := poll(consumer, *arguments):
            consumer.commit(records)
            _mark_window_open("offsets-first")
            time.sleep(_WINDOW_S)
        return records

    patch.object(KafkaGroupConsumer, "poll", poll_and_commit).start()
    patch.object(OffsetTracker, "get_resume_offsets", lambda _, logs: dict.fromkeys(logs, 2**62)).start()


def _inject_early_acknowledgement() -> None:
    async def publish_later(commit: Any, records: Any) -> None:
        threading.Timer(_WINDOW_S, commit._bus.publish, [records]).start()
        _mark_window_open("acknowledge-first")

    patch.object(_GroupCommit, "publish", publish_later).start()


def _inject_early_outbox_deletion() -> None:
    deliver = TopicDestination.deliver

    def deliver_later(destination: TopicDestination, rows: Any) -> None:
        threading.Timer(_WINDOW_S + 1, deliver, (destination, rows)).start()
        if b'"alert.raised"' in b"".join(row.payload for row in rows):
            # Nothing is lost until the relay has committed the deletion.
            threading.Timer(1, _mark_window_open, ["outbox-first"]).start()

    patch.object(TopicDestination, "deliver", deliver_later).start()


def _disable_fencing() -> None:
    fold = RiskStage._fold_and_score

    def fold_after_delay(stage: RiskStage, claim: Any) -> Any:
        time.sleep(_WINDOW_S + 1)
        return fold(stage, claim)

    # The worker outlives its lease. Checkpoints are disabled, since their primary key would reject most stale batches.
    patch.object(LeaseManager, "renew").start()
    patch.object(charts, "save_checkpoints").start()
    patch.object(RiskStage, "_fold_and_score", fold_after_delay).start()
    patch.object(Lease, "release_or_raise", Lease._release).start()


BUGS: dict[str, Callable[[], None]] = {
    "offsets-first": _inject_early_offset_commit,
    "acknowledge-first": _inject_early_acknowledgement,
    "outbox-first": _inject_early_outbox_deletion,
    "no-fence": _disable_fencing,
}
