"""How the cost of one message scales when the stay, or a sequence of such messages, is ten times as long."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from statistics import median

from deploy.local.stack import Stack
from tests.benchmarks.risk_store import RiskStore
from tests.benchmarks.rows import Row, compare_durations, measure_duration_s
from tocsin.adapters.hl7.times import format_timestamp
from tocsin.common.clock import HOUR_S
from tocsin.tools.demo import messages

_MAX_RATIO = 2
_SAMPLE_COUNT = 15
_VITALS = {"heart_rate": 80, "respiratory_rate": 16, "spo2": 97, "systolic_bp": 120, "temperature": 37}
_NOW = (time.time() // HOUR_S - 48) * HOUR_S
_patient_ids = count(1)


def _create_bed() -> messages.Bed:
    return messages.Bed("GH", f"P{next(_patient_ids)}", "1960", "F", "ICU")


def _build_adt(trigger: str, bed: messages.Bed, sent_at: float, *segments: str) -> bytes:
    message = messages.build_admission(bed, sent_at).replace(b"ADT^A01^ADT_A01", f"ADT^{trigger}".encode())
    return b"\r".join((message, *map(str.encode, segments)))


def _build_obx(code: str, value: float, unit: str, observed_at: float) -> bytes:
    return f"\rOBX|9|NM|{code}^^LN||{value}|{unit}|||||F|||{format_timestamp(observed_at)}".encode()


def _time_stay(store: RiskStore, stay_minutes: int) -> dict[str, float]:
    """Return the median milliseconds for each kind of message, after `stay_minutes` of one message per minute."""
    bed, admitted_at = _create_bed(), _NOW - 60 * stay_minutes
    weight_segment = _build_obx("29463-7", 80, "kg", admitted_at)
    stay = (
        messages.build_results(bed, admitted_at + 60 * minute, _VITALS) + weight_segment
        for minute in range(stay_minutes)
    )
    store.process_messages([messages.build_admission(bed, admitted_at), *stay])
    store.execute_sql("ANALYZE")
    durations: dict[str, list[float]] = {}

    def time_messages(name: str, *payloads: bytes) -> None:
        durations.setdefault(name, []).append(1000 * measure_duration_s(partial(store.process_messages, payloads)))

    for index in range(_SAMPLE_COUNT):
        time_messages(
            "a message that repeats the admission weight",
            messages.build_results(bed, _NOW + 2 * index + 1, _VITALS) + weight_segment,
        )
        store.process_messages([result := messages.build_results(bed, _NOW + 2 * index + 2, _VITALS)])
        time_messages("a withdrawal", result.replace(b"|||||F", b"|||||W"))
    for index in range(_SAMPLE_COUNT):
        discharged_at = _NOW + (1 + 2 * index) * HOUR_S
        store.process_messages(
            [messages.build_results(bed, discharged_at - 1, _VITALS), _build_adt("A03", bed, discharged_at)]
        )
        time_messages("a readmission", messages.build_admission(bed, discharged_at + 1.5 * HOUR_S))
    return {name: median(values) for name, values in durations.items()}


def _build_updates(message_count: int) -> list[bytes]:
    bed = _create_bed()
    return [_build_adt("A08" if index else "A01", bed, _NOW + index) for index in range(message_count)]


def _build_merge_chain(message_count: int) -> list[bytes]:
    beds = [_create_bed() for _ in range(message_count + 1)]
    return [messages.build_results(bed, _NOW + index, _VITALS) for index, bed in enumerate(beds)] + [
        _build_adt("A40", beds[index + 1], _NOW + HOUR_S + index, f"MRG|{beds[index].patient_id}^^^GH^MR")
        for index in range(message_count)
    ]


def _build_back_charting(message_count: int) -> list[bytes]:
    bed = _create_bed()
    return [messages.build_results(bed, _NOW - index * HOUR_S, _VITALS) for index in range(message_count)]


def _build_sparse_message(value_count: int) -> list[bytes]:
    values = (_build_obx("8867-4", 80, "/min", _NOW - 72 * HOUR_S * index) for index in range(value_count))
    return [messages.build_results(_create_bed(), _NOW, {}) + b"".join(values)]


_WORKLOADS: dict[str, tuple[Callable[[int], list[bytes]], int]] = {
    "ADTs of one patient": (_build_updates, 300),
    "merges in a chain": (_build_merge_chain, 50),
    "hours back-charted in reverse": (_build_back_charting, 200),
    "values 72 h apart in one ORU": (_build_sparse_message, 12),
}


def run_benchmark(stack: Stack) -> Iterator[Row]:
    store = RiskStore(stack, "growth")
    short_stay, long_stay = (_time_stay(store, stay_minutes) for stay_minutes in (720, 7200))
    for name, duration_ms in long_stay.items():
        yield compare_durations(f"{name} after 5 days, ms, against 12 hours", duration_ms, short_stay[name], _MAX_RATIO)
    for name, (build_messages, size) in _WORKLOADS.items():
        small_duration_s, large_duration_s = (
            measure_duration_s(partial(store.process_messages, build_messages(factor * size))) for factor in (1, 10)
        )
        yield compare_durations(
            f"{10 * size} {name}, s, against {size}", large_duration_s, small_duration_s, 10 * _MAX_RATIO
        )
