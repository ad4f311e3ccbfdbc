"""`make bench`. Starts its own servers, so those of `make services` are not affected."""

import json
import logging
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from pkgutil import resolve_name

from deploy.local.service import DOWNLOAD_DIRECTORY, ServiceUnavailableError
from deploy.local.stack import Stack
from tests.benchmarks.rows import DATA_DIRECTORY, Row
from tocsin.cli.output import print_table

BENCHMARKS = (
    "reading",
    "vitals",
    "monitors",
    "long_stay",
    "growth",
    "model_change",
    "crises",
    "fhir_input",
    "suggestions",
    "listeners",
    "films",
    "answers",
    "gpu",
    "site",
    "literature",
    "commands",
    "model_commands",
    "training",
)
_IN_PROCESS_BENCHMARKS = {"crises", "fhir_input", "suggestions", "films", "answers", "gpu", "model_commands"}
_RESULTS_PATH = DOWNLOAD_DIRECTORY.parent / "bench.json"
# The JSON key of each field of `Row`.
_RESULT_KEYS = ("name", "ours", "peer", "ratio", "target", "met")


def _format_value(value: object) -> object:
    return (
        f"{value:,.{0 if abs(value) >= 100 else 2 if abs(value) >= 1 else 4}f}" if isinstance(value, float) else value
    )


def _save_results(rows: list[Row]) -> None:
    """Merge `rows` into the results file by name, keeping the rows of other benchmarks."""
    previous_rows = json.loads(_RESULTS_PATH.read_text()) if _RESULTS_PATH.exists() else []
    rows_by_name = {
        row["name"]: row for row in (*previous_rows, *(dict(zip(_RESULT_KEYS, row, strict=True)) for row in rows))
    }
    _RESULTS_PATH.write_text(json.dumps(list(rows_by_name.values()), indent=1))


def _run_benchmark(name: str, stack: Stack) -> bool:
    """Return False if the benchmark raises, so that the remaining ones still run."""
    try:
        benchmark: Callable[[Stack], Iterable[Row]] = resolve_name(f"tests.benchmarks.{name}:run_benchmark")
        _save_results(rows := list(benchmark(stack)))
    except Exception:
        traceback.print_exc()
        return False
    print_table(Row._fields, [list(map(_format_value, row)) for row in rows], name)
    sys.stdout.flush()
    return True


def main() -> None:
    if not DATA_DIRECTORY.is_dir():
        sys.exit("The benchmark replays public ICU stays, which it expects in ../shared/data. See docs/training.md.")
    names = sys.argv[1:] or BENCHMARKS
    if unknown_names := set(names) - {*BENCHMARKS}:
        sys.exit(f"{', '.join(unknown_names)}: unknown; the benchmarks are {', '.join(BENCHMARKS)}")
    logging.disable(logging.CRITICAL)
    with tempfile.TemporaryDirectory(prefix="tocsin-bench-") as root_directory:
        stack = Stack(Path(root_directory))
        try:
            if not _IN_PROCESS_BENCHMARKS.issuperset(names):
                stack.start()
            failed_names = [name for name in names if not _run_benchmark(name, stack)]
        except ServiceUnavailableError as error:
            sys.exit(str(error))
        finally:
            stack.stop()
            stack.postgres.remove_data()
    sys.exit(f"These benchmarks failed: {', '.join(failed_names)}" if failed_names else 0)


if __name__ == "__main__":
    main()
