"""Throughput and latency of vital signs from Kafka to Kafka, against the baseline workers."""

import os
import signal
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import cycle, islice

import numpy as np
import psycopg

from deploy.local.stack import Stack
from tests.benchmarks.peak_memory import read_peak_memory_kb
from tests.benchmarks.rows import (
    DATA_DIRECTORY,
    Row,
    compare_durations,
    compare_throughput,
    compare_with_limit,
    measure_interleaved,
)
from tests.benchmarks.trials import Trial, VitalsMessage, load_vitals_feed, start_trial
from tocsin.adapters.bus.base import ProducerRecord
from tocsin.adapters.dicom.image_sources import ImageSources
from tocsin.adapters.dicom.references import build_study_reference
from tocsin.tools.demo.messages import Bed
from tocsin.tools.demo.scenarios import build_dicom_study

_BED_COUNT, _BACKLOG_SIZE = 500, 30_000
_RISK_TOLERANCE = 1e-4
_LOAD_DURATION_S, _TICK_S = 10, 0.02
_IMAGE_COUNT = 500


def _read_database_bytes(trial: Trial) -> int:
    """Leaves out the two queues, whose space is reused."""
    query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE relname NOT IN ('work', 'outbox')"
    with psycopg.connect(trial.settings.database.get_secret_value()) as connection:
        return int(connection.execute(query).fetchall()[0][0] or 0)


@dataclass
class _BacklogRuns:
    stack: Stack
    worker: str
    peak_mb: float = 0
    """Of the main process."""
    database_bytes: float = 0
    """The growth for each message, with indexes and without vacuuming."""
    sepsis_risks: Mapping[tuple[str, float], float | None] = field(default_factory=dict)

    def measure_throughput(self) -> float:
        """Return messages per second while draining a backlog that was published while the worker was suspended."""
        stream = iter(load_vitals_feed(_BED_COUNT))
        with start_trial(self.stack, self.worker, stream) as (trial, process):
            initial_bytes = _read_database_bytes(trial)
            os.killpg(process.pid, signal.SIGSTOP)
            trial.send_messages(list(islice(stream, _BACKLOG_SIZE)))
            start_time = time.time()
            os.killpg(process.pid, signal.SIGCONT)
            trial.wait_for_results()
            self.peak_mb = max(self.peak_mb, read_peak_memory_kb(process.pid) / 1024)
            self.database_bytes = (_read_database_bytes(trial) - initial_bytes) / _BACKLOG_SIZE
            end_time, self.sepsis_risks = max(trial.read_publish_times().values()), trial.sepsis_risks
        return _BACKLOG_SIZE / (end_time - start_time)

    def compute_equal_fraction(self, other: "_BacklogRuns") -> float:
        risks = np.array([(risk, other.sepsis_risks[key]) for key, risk in self.sepsis_risks.items()], float)
        return float(np.isclose(risks[:, 0], risks[:, 1], rtol=0, atol=_RISK_TOLERANCE, equal_nan=True).mean())


def _measure_latency_ms(trial: Trial, stream: Iterator[VitalsMessage], messages_per_s: float) -> list[float]:
    """Return the median and p99, from a message's scheduled send time until its result is on the risk topic."""
    scheduled_times: dict[tuple[str, float], float] = {}
    start_time = time.time()
    for tick in range(1, int(_LOAD_DURATION_S / _TICK_S) + 1):
        time.sleep(max(0, (scheduled_time := start_time + tick * _TICK_S) - time.time()))
        if batch := list(islice(stream, int(tick * _TICK_S * messages_per_s) - len(scheduled_times))):
            scheduled_times |= dict.fromkeys(((vitals.patient, vitals.time) for vitals in batch), scheduled_time)
            trial.send_messages(batch)
    trial.wait_for_results()
    publish_times = trial.read_publish_times()
    return list(
        map(
            float,
            np.percentile(
                [1000 * (publish_times[key] - scheduled_time) for key, scheduled_time in scheduled_times.items()],
                [50, 99],
            ),
        )
    )


def _enqueue_images(trial: Trial) -> None:
    image_sources, source_paths = (
        ImageSources(trial.settings),
        cycle(sorted((DATA_DIRECTORY / "imaging" / "dicom" / "rewrapped").iterdir())),
    )
    images = (
        build_dicom_study(Bed("NIH", str(index), "", "", ""), next(source_paths), time.time())
        for index in range(_IMAGE_COUNT)
    )
    trial.bus.publish(
        [
            ProducerRecord(
                trial.settings.topics.studies, None, build_study_reference(image_sources.save_to_inbox(image))
            )
            for image in images
        ]
    )
    # Wait for the decoder processes to start.
    time.sleep(4)


def _build_latency_rows(stack: Stack, messages_per_s: float, load_label: str) -> Iterator[Row]:
    stream, name = iter(load_vitals_feed(_BED_COUNT)), f"vitals latency, {load_label}"
    with start_trial(stack, "tocsin", stream) as (trial, _):

        def measure_p99_with_image_backlog() -> float:
            _enqueue_images(trial)
            return _measure_latency_ms(trial, stream, messages_per_s)[1]

        median_ms, p99_ms = np.median(
            [_measure_latency_ms(trial, stream, messages_per_s) for _ in range(3)], axis=0
        ).tolist()
        yield from (Row(f"{name}: median ms", median_ms), compare_with_limit(f"{name}: p99 ms", p99_ms, 250))
        yield compare_durations(
            f"{name}: p99 ms behind {_IMAGE_COUNT} chest X-rays",
            measure_interleaved(3, measure_p99_with_image_backlog)[0],
            p99_ms,
            2,
        )


def run_benchmark(stack: Stack) -> Iterator[Row]:
    runs = {worker: _BacklogRuns(stack, worker) for worker in ("tocsin", "tocsin-2", "quix", "quix-split")}
    medians = measure_interleaved(3, *(worker_runs.measure_throughput for worker_runs in runs.values()))
    throughputs = dict(zip(runs, medians, strict=True))
    for peer, peer_label, target in (("quix", "python-hl7", 2.5), ("quix-split", "str.split", 1.0)):
        for worker, label in (("tocsin", "1 process"), ("tocsin-2", "2 processes")):
            name = f"vitals, messages/s, {label}, against Quix Streams with {peer_label}"
            yield compare_throughput(name, throughputs[worker], throughputs[peer], target)
        equal_fraction = runs["tocsin"].compute_equal_fraction(runs[peer])
        yield Row(f"vitals, fraction of risks that equal those of Quix Streams with {peer_label}", equal_fraction)
    yield compare_with_limit("vitals, the worker's peak MB", runs["tocsin"].peak_mb, 300)
    yield compare_with_limit("vitals, bytes of database growth for each message", runs["tocsin"].database_bytes, 1000)
    yield from _build_latency_rows(stack, throughputs["tocsin"] / 2, "at half the maximum throughput")
    yield from _build_latency_rows(stack, 100, "at 100 messages/s")
