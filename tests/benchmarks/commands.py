"""Wall time and peak memory of the common commands, on a small and a large input."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from deploy.local.stack import Stack, write_settings
from tests.benchmarks.films import get_full_size_path
from tests.benchmarks.rows import DATA_DIRECTORY, Row, compare_with_limit, measure_interleaved, run_tocsin
from tests.benchmarks.trials import load_vitals_feed


def _prepare_commands(directory: Path, message_count: int, note_count: int, image_path: Path) -> list[list[str]]:
    (directory / "notes").mkdir(parents=True)
    feed = sorted(load_vitals_feed(500), key=lambda vitals: vitals.patient)[:message_count]
    payloads = (payload for vitals in feed for payload in (vitals.admission, vitals.payload) if payload)
    (directory / "feed.hl7").write_bytes(b"\r".join(payloads))
    for index, text in enumerate(
        pq.read_table(DATA_DIRECTORY / "text" / "mtsamples.parquet")["text"].to_pylist()[:note_count]
    ):
        (directory / "notes" / f"{index}.txt").write_text(text, encoding="utf-8")
    return [
        *([name, "feed.hl7"] for name in ("inspect", "ingest", "risk")),
        *(name.split() for name in ("patients", "audit verify", "report")),
        ["score", str(image_path)],
        ["ground", str(image_path), "--phrase=effusion"],
        *([name, "notes"] for name in ("diagnose", "summarize")),
    ]


def _measure_startup_s(stack: Stack) -> float:
    """Time `tocsin run` with every role, on the real services and an empty database."""
    write_settings(config_path := stack.root_directory / "start-up.toml", *stack.services, isolated=True)
    start_time, command = time.perf_counter(), [sys.executable, "-m", "tocsin", "run", "--config", str(config_path)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as worker:
        assert worker.stderr and any(b'"running"' in line for line in worker.stderr)
        worker.kill()
        return time.perf_counter() - start_time


def run_benchmark(stack: Stack) -> Iterator[Row]:
    yield compare_with_limit(
        "tocsin --help, s", measure_interleaved(5, lambda: run_tocsin(["--help"]).duration_s)[0], 0.3
    )
    yield Row("tocsin run, start-up time, s", measure_interleaved(3, partial(_measure_startup_s, stack))[0])
    sizes = {"small": (50, 1, get_full_size_path("J2KR")), "large": (25_000, 60, DATA_DIRECTORY / "imaging" / "dicom")}
    for size, inputs in sizes.items():
        commands = _prepare_commands(stack.root_directory / f"commands-{size}", *inputs)
        for command in (*commands, *([["demo"], ["doctor"]] if size == "small" else [])):
            result = run_tocsin([*command, "--json"], cwd=stack.root_directory / f"commands-{size}")
            yield from result.build_rows(f"tocsin {command[0]}, {size}")
