"""Reads tables of labelled sentences."""

from pathlib import Path
from typing import NamedTuple

from tocsin_models.common.csv_columns import ColumnType
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.parquet import has_columns, read_table
from tocsin_models.complications.rules import LABELS, NOT_SIGNIFICANT
from tocsin_models.notes.assertion import AFFIRMED, Assertion

CORPUS_DIRECTORY = Path(__file__).with_name("corpus")


class LabelledSentence(NamedTuple):
    condition: str
    label: str
    text: str
    patient: str = ""

    @property
    def is_affirmed(self) -> bool:
        return self.label in AFFIRMED


def read_sentences(path: Path, *, has_patients: bool = False) -> list[LabelledSentence]:
    """Read the columns `condition`, `text`, and either `assertion` (one of `LABELS`) or `expected` (1 or 0).

    With `has_patients`, `patient_id` is required too.
    """
    column = "assertion" if has_columns(path, ["condition", "assertion", "text"]) else "expected"
    columns = ["condition", column, "text", *(["patient_id"] if has_patients else [])]
    rows = read_table(path, columns, {"expected": ColumnType.BOOLEAN, "patient_id": ColumnType.IDENTIFIER}).to_pylist()
    sentences = []
    for row_number, row in enumerate(rows, 1):
        if not row["condition"] or not row["text"] or row[column] is None:
            raise ModelInputError(f"{path}, sentence {row_number}: condition, {column} or text is empty")
        if has_patients and row["patient_id"] in (None, ""):
            raise ModelInputError(f"{path}, sentence {row_number}: patient_id is empty")
        label = row[column] if column == "assertion" else Assertion.PRESENT if row[column] else NOT_SIGNIFICANT
        if (label := label.lower()) not in LABELS:
            raise ModelInputError(f"{path}, sentence {row_number}: assertion must be one of {', '.join(LABELS)}")
        condition = "_".join(row["condition"].lower().split())
        sentences.append(LabelledSentence(condition, label, row["text"], str(row.get("patient_id", ""))))
    if not sentences:
        raise ModelInputError(f"{path} has no sentences")
    return sentences
