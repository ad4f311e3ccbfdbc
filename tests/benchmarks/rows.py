"""Benchmark results and timing helpers."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data"


class Row(NamedTuple):
    """One measurement and its baseline."""

    name: str
    value: float | None
    """Tocsin's value, or None if this machine cannot measure it."""
    baseline: float | None = None
    ratio: float | None = None
    target: float | None = None
    is_target_met: bool | None = None


def compare_throughput(name: str, throughput: float, baseline_throughput: float, target: float | None = None) -> Row:
    """`target` is the minimum ratio of `throughput` to `baseline_throughput`."""
    return Row(
        name,
        throughput,
        baseline_throughput,
        throughput / baseline_throughput,
        target,
        None if target is None else throughput / baseline_throughput >= target,
    )


def compare_with_limit(name: str, value: float, limit: float) -> Row:
    return Row(name, value, target=limit, is_target_met=value <= limit)


def compare_durations(name: str, duration: float, baseline_duration: float, max_ratio: float) -> Row:
    """`max_ratio` limits the ratio of `duration` to `baseline_duration`."""
    return Row(
        name,
        duration,
        baseline_duration,
        duration / baseline_duration,
        max_ratio,
        duration / baseline_duration <= max_ratio,
    )


def measure_interleaved(round_count: int, *measurements: Callable[[], float]) -> list[float]:
    """Return each measurement's median. Interleaving them spreads background load equally."""
    return [
        median(samples)
        for samples in zip(*([measure() for measure in measurements] for _ in range(round_count)), strict=True)
    ]


def measure_duration_s(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_ms[Item](function: Callable[[Item], object], inputs: Iterable[Item]) -> float:
    return 1000 * median(measure_duration_s(partial(function, item)) for item in inputs)


class CommandResult(NamedTuple):
    duration_s: float
    peak_mb: float
    stdout: bytes

    def build_rows(self, name: str) -> list[Row]:
        return [Row(f"{name}, s", self.duration_s), Row(f"{name}, peak MB", self.peak_mb)]


def run_tocsin(
    arguments: Sequence[Any], extra_environment: Mapping[str, str] | None = None, cwd: Path | None = None
) -> CommandResult:
    start_time, command = (
        time.perf_counter(),
        [sys.executable, "-m", "tests.benchmarks.peak_memory", *map(str, arguments)],
    )
    environment = {**os.environ, **(extra_environment or {}), "PYTHONPATH": str(Path(__file__).parents[2])}
    process = subprocess.run(command, env=environment, capture_output=True, cwd=cwd, check=False)
    if process.returncode:
        raise RuntimeError(process.stderr.decode()[-2000:])
    return CommandResult(time.perf_counter() - start_time, int(process.stderr.split()[-1]) / 1024, process.stdout)
