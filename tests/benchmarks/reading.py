"""HL7 parsing throughput on the public messages: bytes to normalised facts, against python-hl7's parse alone."""

import time
from collections.abc import Callable, Iterator

import hl7

from tests.benchmarks.rows import DATA_DIRECTORY, Row, compare_throughput, measure_duration_s, measure_interleaved
from tocsin.adapters.hl7.framing import split_messages
from tocsin.adapters.hl7.times import parse_date, parse_timestamp
from tocsin.common.clock import ArrivalTime
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.pipeline.intake.parsing import Origin, parse_hl7

_PASS_COUNT = 15


def _time_uncached_s(run_pass: Callable[[], object]) -> float:
    # Clear the caches, so that a repeated pass parses every timestamp again.
    parse_timestamp.cache_clear()
    parse_date.cache_clear()
    return measure_duration_s(run_pass)


def run_benchmark(_: object) -> Iterator[Row]:
    """python-hl7 receives text that is already decoded, split and cleaned."""
    payloads = [path.read_bytes() for path in sorted((DATA_DIRECTORY / "hl7" / "public").glob("*/*.hl7"))]
    texts = [message.payload.decode(errors="replace") for payload in payloads for message in split_messages(payload)]
    cleaned_texts = ["\r".join(filter(None, message.replace("\n", "\r").split("\r"))) for message in texts]
    senders, origin, arrival_time = (
        SenderRegistry(Settings(accept_processing_ids=("P", "T", "D"))),
        Origin("", False),
        ArrivalTime(time.time()),
    )

    def parse_with_tocsin() -> int:
        senders.get_dialect_cache.cache_clear()
        return sum(len(parse_hl7(payload, origin, arrival_time, senders)) for payload in payloads)

    def parse_with_python_hl7() -> int:
        return sum(len(hl7.parse(text)) for text in cleaned_texts)

    duration_s, baseline_duration_s = measure_interleaved(
        _PASS_COUNT, lambda: _time_uncached_s(parse_with_tocsin), lambda: _time_uncached_s(parse_with_python_hl7)
    )
    yield compare_throughput(
        "HL7 samples to facts, messages/s, against python-hl7",
        len(texts) / duration_s,
        len(texts) / baseline_duration_s,
        5,
    )
