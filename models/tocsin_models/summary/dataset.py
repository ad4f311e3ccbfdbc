"""Tables of texts and their summaries."""

from pathlib import Path
from typing import NamedTuple

from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.parquet import read_table


class SummaryPair(NamedTuple):
    text: str
    summary: str


def read_pairs(table: Path, row_filter: str | None, max_pairs: int | None = None) -> list[SummaryPair]:
    """Read the pairs that match `row_filter` (COLUMN=VALUE), sampling at most `max_pairs` at a regular stride."""
    column, _, value = (row_filter or "").partition("=")
    rows = read_table(table, ["text", "summary", *filter(None, [column])]).to_pylist()
    pairs = [
        SummaryPair(row["text"], row["summary"])
        for row in rows
        if row["text"] and row["summary"] and (not row_filter or str(row[column]) == value)
    ]
    if not pairs:
        raise ModelInputError(f"{table} has no matching row with both a text and a summary")
    return pairs[:: max(1, len(pairs) // max_pairs)][:max_pairs] if max_pairs else pairs
