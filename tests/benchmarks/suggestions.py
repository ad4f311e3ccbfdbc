"""The accuracy of `inspect --unmapped --draft` on the labels of the MIMIC-III and MIMIC-IV demos.

Only the labels with an even item id may be used to improve the suggestions. The odd ones are the test split.
"""

import csv
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from deploy.local.stack import Stack
from tests.benchmarks.rows import DATA_DIRECTORY, Row
from tocsin.adapters.hl7.tokenizer import STANDARD_DELIMITERS
from tocsin.domain.measurements.codes import LOINC

MIN_ACCURACY = 0.9
_MAX_VALUES_PER_LABEL = 30
# Model-labelled. Every other laboratory item has the measurement of its LOINC code in the MIMIC dictionary, or none.
_MEASURES_BY_ITEM = {
    item_id: name
    for name, item_ids in {
        "heart_rate": (211, 220045),
        "respiratory_rate": (618, 220210),
        "spo2": (646, 220277),
        "temperature": (676, 678, 223761, 223762, 50825),
        "systolic_bp": (51, 455, 220050, 220179),
        "diastolic_bp": (8368, 8441, 220051, 220180),
        "mean_bp": (52, 456, 220052, 220181),
        "fio2": (190, 223835),
        "oxygen_flow": (470, 223834),
        "supplemental_oxygen": (467, 226732),
        "gcs": (198,),
        "gcs_eye": (184, 220739),
        "gcs_verbal": (723, 223900),
        "gcs_motor": (454, 223901),
        "weight": (763, 224639, 226512),
        "height": (226730,),
        "urine_output": (
            40055,
            40061,
            40065,
            40069,
            40085,
            40473,
            41184,
            44676,
            226559,
            226560,
            226561,
            226567,
            226627,
            226631,
        ),
        "chest_tube_output": (40049, 40076, 41707, 226588, 226589, 226590, 226592),
        "inr": (51237,),
        "creatinine": (52024,),
    }.items()
    for item_id in item_ids
}


class Label(NamedTuple):
    item_id: int
    text: str
    expected: str
    """Empty if Tocsin has no measurement for the label."""
    results: list[tuple[str, str]]
    """Values and units."""

    @property
    def split(self) -> str:
        return "test" if self.item_id % 2 else "development"


def load_labels(directory: Path) -> list[Label]:
    """Return each item once. Its text does not name its specimen, so urine "Glucose" differs only in its values."""
    labels: dict[int, Label] = {}
    for path in sorted(directory.glob("mimic?demo_*.parquet")):
        if path.stem.endswith(("vitals", "labevents", "outputevents")):
            columns = {"itemid", "label", "value", "valuenum", "valueuom", "loinc_code"} & set(
                pq.read_schema(path).names
            )
            for row in pq.read_table(path, columns=sorted(columns)).to_pylist():
                item_id = row["itemid"]
                expected = _MEASURES_BY_ITEM.get(item_id) or LOINC.get(row.get("loinc_code"), "")
                label = labels.setdefault(item_id, Label(item_id, row["label"] or "", expected, []))
                # De-identification replaced some texts with underscores.
                values = (value for value in (row.get("value"), row.get("valuenum")) if value not in (None, "___"))
                if len(label.results) < _MAX_VALUES_PER_LABEL and (value := next(values, None)) is not None:
                    label.results.append((str(value), row["valueuom"] or ""))
    return [label for label in labels.values() if label.results]


def _build_message(label: Label) -> str:
    escape = STANDARD_DELIMITERS.escape_text
    header = f"MSH|^~\\&|EHR|H|||20260101||ORU^R01|{label.item_id}|P|2.5.1\rPID|||1\rOBR||||FLOWSHEET\r"
    code = f"{label.item_id}^{escape(label.text)}^L"
    return header + "".join(f"OBX||ST|{code}||{escape(value)}|{escape(unit)}\r" for value, unit in label.results)


def run_draft(labels: list[Label]) -> dict[int, str]:
    """Return the suggestion that the command gives for each item id."""
    with tempfile.TemporaryDirectory() as directory:
        messages_path, draft_path = Path(directory, "labels.hl7"), Path(directory, "draft.csv")
        messages_path.write_text("".join(map(_build_message, labels)), encoding="utf-8")
        arguments = ["inspect", str(messages_path), "--unmapped", "--draft", str(draft_path)]
        subprocess.run([sys.executable, "-m", "tocsin", *arguments], check=True, capture_output=True)
        rows = csv.DictReader(draft_path.read_text(encoding="utf-8-sig").splitlines())
        return {int(row["code"]): row["suggestion"] for row in rows if not row["value_sent"]}


def run_benchmark(_stack: Stack | None = None) -> Iterator[Row]:
    labels = load_labels(DATA_DIRECTORY / "icu")
    suggestions = run_draft(labels)
    for split in ("development", "test"):
        outcomes = Counter(
            (bool(label.expected), suggestions.get(label.item_id, "") == label.expected)
            for label in labels
            if label.split == split
        )
        known_count, other_count = (outcomes[is_known, True] + outcomes[is_known, False] for is_known in (True, False))
        accuracy = outcomes[True, True] / known_count
        name = f"right first suggestion, {known_count} {split} labels with a measurement"
        yield Row(name, accuracy, target=MIN_ACCURACY, is_target_met=accuracy >= MIN_ACCURACY)
        yield Row(f"any suggestion, {other_count} {split} labels without one", outcomes[False, False] / other_count)
