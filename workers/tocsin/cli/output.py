"""Terminal output: JSON Lines, tables and progress bars."""

import re
import sys
from collections.abc import Iterable, Sequence
from itertools import batched, groupby
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PRIORITY_STYLES = {"critical": "bold white on red", "high": "bold red", "medium": "yellow", "low": "dim"}
# Words of JSON keys that table headings replace. The keys themselves are a stable interface.
_HEADING_WORDS = {"film": "chest X-ray", "films": "chest X-rays", "folder": "directory"}
_ROWS_PER_TABLE = 200
_encode_json = msgspec.json.Encoder().encode

STDOUT = Console(highlight=False, markup=False, width=None if sys.stdout.isatty() else 150)
STDERR = Console(highlight=False, markup=False, stderr=True, soft_wrap=True)


def print_line(line: bytes) -> None:
    sys.stdout.buffer.write(line + b"\n")


def print_json(value: Any) -> None:
    print_line(_encode_json(value))


def sanitize_text(value: object) -> Text:
    """Return `value` as literal text, so that input data cannot inject Rich markup or terminal escape sequences."""
    if isinstance(value, Text):
        return value
    return Text(_CONTROL_CHARACTERS.sub(" ", "" if value is None else str(value)))


def format_priority(priority: str) -> Text:
    return Text(priority.upper(), style=_PRIORITY_STYLES[priority])


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def build_table(headings: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> Table:
    table = Table(
        box=box.SIMPLE_HEAD,
        title=title and _CONTROL_CHARACTERS.sub(" ", title),
        title_justify="left",
        title_style="bold",
    )
    for heading in headings:
        table.add_column(sanitize_text(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(sanitize_text, row))
    return table


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]], title: str | None = None) -> None:
    for batch in batched(rows, _ROWS_PER_TABLE):
        STDOUT.print(build_table(headings, batch, title))


def _format_heading(key: str) -> str:
    return " ".join(_HEADING_WORDS.get(word, word) for word in key.split("_"))


def _format_cell(row: dict[str, Any], key: str) -> object:
    value, interval = row.get(key), row.get(f"{key}_interval")
    display_value = f"{value:.3f}" if isinstance(value, float) else value
    return f"{display_value} ({interval[0]:.2f}-{interval[1]:.2f})" if interval else display_value


def print_rows(rows: Sequence[dict[str, Any]], as_json: bool, title: str | None = None) -> None:
    """Print JSON Lines, or a table in which each `KEY_interval` value follows the value of `KEY`."""
    if as_json:
        for row in rows:
            print_json(row)
        return
    keys = [key for key in dict.fromkeys(key for row in rows for key in row) if not key.endswith("_interval")]
    print_table(list(map(_format_heading, keys)), [[_format_cell(row, key) for key in keys] for row in rows], title)


def print_measures(rows: Iterable[dict[str, Any]], as_json: bool, **context: str) -> None:
    """Print one table for each run of rows with the same `measure`. `context` goes in the title, or each JSON row."""
    for measure, measure_rows in groupby(rows, key=lambda row: row["measure"]):
        if as_json:
            print_rows([context | row for row in measure_rows], as_json)
        else:
            table_rows = [{key: value for key, value in row.items() if key != "measure"} for row in measure_rows]
            print_rows(table_rows, as_json, ": ".join([*context.values(), _format_heading(measure)]))


def track_progress[Item](items: Sequence[Item], description: str) -> Iterable[Item]:
    """Show a progress bar while `items` is iterated, if stderr is a terminal and stdout is redirected."""
    if STDERR.is_terminal and not STDOUT.is_terminal:
        return track(items, description, console=STDERR, transient=True)
    return items
