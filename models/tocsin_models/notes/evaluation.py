"""Evaluation of assertion detection on labelled sentences."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tocsin_models.common import bootstrap
from tocsin_models.common.csv_columns import ColumnType
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.parquet import read_table
from tocsin_models.notes.assertion import Assertion, detect_assertions
from tocsin_models.notes.sentences import Sentence

_SPLITS = ("val", "test")
_COLUMN_TYPES = {
    "sentence": ColumnType.VERBATIM,
    "start": ColumnType.INTEGER,
    "end": ColumnType.INTEGER,
    "negated": ColumnType.BOOLEAN,
}


def read_sentences(table: Path, split: str) -> list[dict[str, Any]]:
    """Return the rows of `split`, which has half of the reports. Rows without a concept span are dropped."""
    if split not in _SPLITS:
        raise ModelInputError(f"--split must be val or test, not {split}")
    rows = read_table(
        table, ["report", "sentence", "start", "end", "negated", "temporality"], _COLUMN_TYPES
    ).to_pylist()
    return [row for row in rows if _SPLITS[zlib.crc32(str(row["report"]).encode()) % 2] == split and row["start"] >= 0]


def evaluate_assertions(rows: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    # Convert to lower case, because the table writes each concept in upper case.
    predictions = [detect_assertions(Sentence(row["sentence"].lower(), ""), row["start"], row["end"]) for row in rows]
    weights = bootstrap.compute_bootstrap_weights([row["report"] for row in rows])
    for assertion in (Assertion.NEGATED, Assertion.HISTORICAL, Assertion.HYPOTHETICAL):
        labels = np.array(
            [row["negated"] if assertion is Assertion.NEGATED else row["temporality"] == assertion for row in rows]
        )
        metrics = bootstrap.compute_classification_metrics(
            labels, np.array([assertion in assertions for assertions in predictions]), weights
        )
        summary = bootstrap.summarize_metrics(**{name: metrics[name] for name in ("f1", "sensitivity", "specificity")})
        yield {
            "measure": "assertion",
            "kind": assertion.value,
            "sentences": len(rows),
            "positives": int(labels.sum()),
            **summary,
        }
