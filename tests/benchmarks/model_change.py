"""Rescoring 200 patients after a risk model change: duration, memory, and page latency during it."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from kafka import KafkaConsumer
from msgspec.structs import replace
from sqlalchemy import delete

from deploy.local.stack import Stack
from tests.benchmarks.risk_store import RiskStore
from tests.benchmarks.rows import Row, compare_with_limit
from tocsin.adapters.bus.base import ProducerRecord
from tocsin.adapters.bus.kafka import KafkaBus
from tocsin.config.settings import load_settings
from tocsin.domain.patients.chart import decode_chart
from tocsin.store import charts, tables, work_queue
from tocsin.tools.demo import messages

_PATIENT_COUNT, _STAY_MINUTES = 200, 3240
_MAX_MEMORY_MB = 500
_CRISIS_INTERVAL_S = 2
_VITALS = {"heart_rate": 80, "respiratory_rate": 16, "spo2": 97, "systolic_bp": 120, "temperature": 37}
_COPY_FACTS = (
    "INSERT INTO facts SELECT id - n * 1e6, input_id - n * 1e6, patient || n, kind, latest_time, key, received, "
    f"body FROM generate_series(1::int8, {_PATIENT_COUNT}) AS n, facts"
)


def _create_bed(suffix: object = "") -> messages.Bed:
    return messages.Bed("GH", f"P{suffix}", "1960", "F", "ICU")


def _fill_store(store: RiskStore, minutes: int) -> None:
    """Process one stay, and copy its facts and chart to each patient under another model version."""
    bed, end_time = _create_bed(), time.time() - 60
    store.process_messages(
        messages.build_results(bed, end_time - 60 * minute, _VITALS) for minute in range(minutes)[::-1]
    )
    store.execute_sql(_COPY_FACTS, "ANALYZE")
    with store.database.write() as transaction:
        chart = decode_chart(charts.load_charts(transaction, [bed.patient])[bed.patient].body or b"")
        assert chart.model_state.checkpoint
        checkpoint = replace(chart.model_state.checkpoint, model_version="previous")
        model_state = replace(chart.model_state, checkpoint=checkpoint)
        copies = [
            replace(chart, patient=f"{bed.patient}{index + 1}", model_state=model_state)
            for index in range(_PATIENT_COUNT)
        ]
        charts.save_charts(transaction, copies, {})
        transaction.execute(delete(tables.outbox))


def _read_peak_memory_mb(process_id: int) -> float:
    return int(Path(f"/proc/{process_id}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def _count_unscored(store: RiskStore) -> int:
    with store.database.read() as transaction:
        return sum(work_queue.count_pending(transaction).values())


def _measure_rescoring(stack: Stack, factor: int) -> Iterator[Row]:
    store = RiskStore(stack, f"model-change-{factor}")
    _fill_store(store, factor * _STAY_MINUTES)
    settings, latencies_s = load_settings(store.config_path), list[float]()
    topics = settings.topics
    with closing(KafkaBus(settings)) as bus, store.config_path.with_suffix(".log").open("wb") as log:
        bus.ensure_topics({topics.hl7, topics.shadow_alerts})
        consumer = KafkaConsumer(
            topics.shadow_alerts, bootstrap_servers=settings.kafka.servers, auto_offset_reset="earliest"
        )

        def publish_results(index: int, values: dict[str, int]) -> None:
            payload = messages.build_results(_create_bed(index % _PATIENT_COUNT + 1), time.time(), values)
            bus.publish([ProducerRecord(topics.hl7, b"", payload)])

        def time_page(index: int) -> float:
            start_time = time.time()
            publish_results(index, {"potassium": 7 + index // _PATIENT_COUNT})
            while time.time() < start_time + 60:
                for record in (record for records in consumer.poll(100).values() for record in records):
                    if (event := json.loads(record.value))["page"] and event["type"] != "alert.escalated":
                        return float(record.timestamp / 1000 - start_time)
            raise TimeoutError("a crisis value was not paged within 60 s")

        worker = subprocess.Popen(
            [sys.executable, "-m", "tocsin", "run", "--config", store.config_path], stdout=log, stderr=log
        )
        try:
            time_page(0)  # Blocks until the worker has started.
            start_time = time.monotonic()
            for index in range(_PATIENT_COUNT):
                publish_results(index, _VITALS)
            while not latencies_s or _count_unscored(store):
                latencies_s.append(time_page(len(latencies_s) + 1))
                time.sleep(_CRISIS_INTERVAL_S)
            duration_s, peak_mb = time.monotonic() - start_time, _read_peak_memory_mb(worker.pid)
        finally:
            worker.kill()
            worker.wait()
            consumer.close()
    name = f"model change, {_PATIENT_COUNT} patients of {factor * _STAY_MINUTES:,} messages"
    yield compare_with_limit(f"{name}: worker's peak MB", peak_mb, _MAX_MEMORY_MB)
    yield Row(f"{name}: all rescored, s", duration_s)
    yield Row(f"{name}: slowest crisis page meanwhile, s", max(latencies_s))
    yield Row(f"{name}: crisis pages timed", len(latencies_s))


def run_benchmark(stack: Stack) -> Iterator[Row]:
    for factor in (1, 10):
        yield from _measure_rescoring(stack, factor)
