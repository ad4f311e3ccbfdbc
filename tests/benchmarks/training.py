"""Wall time and peak memory of one epoch of each training command, with an empty cache."""

from collections.abc import Iterator
from pathlib import Path

from deploy.local.stack import Stack
from tests.benchmarks.rows import DATA_DIRECTORY, Row, run_tocsin

_IMAGE_DIRECTORY, _CASES_PATH = DATA_DIRECTORY / "imaging", DATA_DIRECTORY / "text" / "case_reports.parquet"
_TRAINING_ARGUMENTS: dict[str, list[Path | str]] = {
    "risk": [DATA_DIRECTORY / "icu" / "sepsis2019_hourly.parquet"],
    "imaging": [_IMAGE_DIRECTORY / "nih_train_0.parquet", _IMAGE_DIRECTORY / "nih_val.parquet", "--views=1"],
    "summary": [_CASES_PATH, "--most=120"],
}


def run_benchmark(stack: Stack) -> Iterator[Row]:
    for name, arguments in _TRAINING_ARGUMENTS.items():
        command = ["train", name, *arguments, "--epochs=1", f"--out=trained-{name}"]
        yield from run_tocsin(command, cwd=stack.root_directory).build_rows(f"tocsin train {name}, one epoch")
