"""500 bedside monitors that each send every second for 10 minutes, with a crisis every few seconds."""

import json
import time
from collections.abc import Iterator
from contextlib import closing

import numpy as np
from kafka import KafkaConsumer, TopicPartition

from deploy.local.stack import Stack
from tests.benchmarks.peak_memory import read_peak_memory_kb
from tests.benchmarks.rows import Row, compare_durations, compare_with_limit
from tests.benchmarks.trials import Trial, VitalsMessage, start_trial
from tocsin.tools.demo.messages import Bed, build_admission, build_results

_BED_COUNT = 500
_DURATION_S = 600
_TICKS_PER_S = 10
_CRISIS_INTERVAL_S = 5
# The mean and the standard deviation of each value.
_VITALS = {"heart_rate": (80, 4), "spo2": (97, 1), "respiratory_rate": (16, 1), "systolic_bp": (120, 5)}


def _build_message(bed: Bed, timestamp: float, rng: np.random.Generator, **changes: float) -> VitalsMessage:
    values = {name: min(round(rng.normal(*shape)), 100 if name == "spo2" else 300) for name, shape in _VITALS.items()}
    return VitalsMessage(bed.patient, timestamp, build_results(bed, timestamp, values | changes), None)


def _read_alert_times(trial: Trial) -> dict[str, float]:
    """Return the broker's append time of each patient's first critical alert."""
    topic, alert_times = trial.settings.topics.shadow_alerts, dict[str, float]()
    with closing(
        KafkaConsumer(bootstrap_servers=trial.settings.kafka.servers, auto_offset_reset="earliest")
    ) as consumer:
        consumer.assign([TopicPartition(topic, index) for index in consumer.partitions_for_topic(topic)])
        while batches := consumer.poll(timeout_ms=3000):
            for record in (record for records in batches.values() for record in records):
                if (event := json.loads(record.value))["priority"] == "critical":
                    alert_times.setdefault(event["patient"], record.timestamp / 1000)
    return alert_times


def run_benchmark(stack: Stack) -> Iterator[Row]:
    rng, first_time = np.random.default_rng(0), time.time() // 1 - 60
    beds = [Bed("MONITOR", f"M{index}", "19600101", "F", f"ICU^{index}") for index in range(_BED_COUNT)]
    first_messages = [
        VitalsMessage(
            bed.patient, first_time, _build_message(bed, first_time, rng).payload, build_admission(bed, first_time - 60)
        )
        for bed in beds
    ]
    stream = iter(first_messages)
    with start_trial(stack, "tocsin", stream) as (trial, process):
        trial.send_messages(list(stream))
        trial.wait_for_results()
        crisis_times, megabytes, start_time = dict[str, float](), list[float](), time.time() // 1 + 1
        for tick in range(_DURATION_S * _TICKS_PER_S):
            time.sleep(max(0, (scheduled_time := start_time + tick / _TICKS_PER_S) - time.time()))
            second, phase = divmod(tick, _TICKS_PER_S)
            batch = [_build_message(bed, start_time + second, rng) for bed in beds[phase::_TICKS_PER_S]]
            if tick % (_CRISIS_INTERVAL_S * _TICKS_PER_S) == 0:
                bed = Bed("CRISIS", f"C{len(crisis_times)}", "19600101", "M", f"CCU^{len(crisis_times)}")
                crisis_times[bed.patient] = scheduled_time
                batch.append(_build_message(bed, start_time + second, rng, heart_rate=0, systolic_bp=40))
                megabytes.append(read_peak_memory_kb(process.pid) / 1024)
            trial.send_messages(batch)
        sent_at = time.time()
        trial.wait_for_results()
        yield compare_with_limit(
            "monitors at 1 Hz: s until the last result, after the last message", time.time() - sent_at, 2
        )
        alert_times = _read_alert_times(trial)
    delays = [alert_times.get(patient, np.inf) - sent_time for patient, sent_time in crisis_times.items()]
    yield Row("monitors at 1 Hz: median s from a crisis to its alert", float(np.median(delays)))
    yield compare_with_limit(f"monitors at 1 Hz: the slowest of {len(delays)} crisis alerts, s", float(max(delays)), 2)
    name = "monitors at 1 Hz: peak MB at the end, against that after a third"
    yield compare_durations(name, megabytes[-1], megabytes[len(megabytes) // 3], 1.05)
