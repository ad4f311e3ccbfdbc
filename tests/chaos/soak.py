"""Runs a worker and a relay under a constant load, and samples their resident memory every second."""

import re
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from tests.chaos.cluster import Cluster
from tests.chaos.evidence import Evidence
from tests.chaos.feed import Feed
from tests.chaos.running import drain_and_collect_evidence
from tests.chaos.senders import Senders

_IMAGE_INTERVAL_S = 20
_WINDOW_COUNT = 6


def read_resident_mb(pid: int) -> float:
    match = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) / 1024 if match else 0


def run_soak(cluster: Cluster, feed: Feed, seconds: int) -> tuple[Evidence, list[float]]:
    """Return the evidence, and the median resident memory in MB for each of `_WINDOW_COUNT` equal time windows."""
    rate, started_at, items, memory_samples = len(feed.messages) // seconds, time.monotonic(), [], []
    with closing(Senders(cluster, has_faults=False)) as senders:
        for second in range(seconds):
            batch = feed.messages[second * rate : (second + 1) * rate]
            batch += feed.build_fault_items("") if second % _IMAGE_INTERVAL_S == 0 else []
            senders.send_items(batch)
            items += batch
            memory_samples.append(
                sum(read_resident_mb(process.child.pid) for process in (*cluster.workers, *cluster.relays))
            )
            time.sleep(max(0, started_at + second + 1 - time.monotonic()))
        window_size = seconds // _WINDOW_COUNT
        medians = [
            round(median(memory_samples[index * window_size : (index + 1) * window_size]), 1)
            for index in range(_WINDOW_COUNT)
        ]
        return drain_and_collect_evidence(cluster, senders, items), medians
