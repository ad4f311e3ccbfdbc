import pytest

from tests.benchmarks.suggestions import MIN_ACCURACY, load_labels, run_draft
from tocsin.domain.measurements.suggestions import suggest_measure


@pytest.mark.parametrize(
    ("code", "text", "unit", "values", "expected"),
    [
        ("1", "Pottasium (POC)", "mmol/L", ["4.1"], "potassium"),
        ("K", "", "mEq/L", ["4.1"], "potassium"),
        ("1", "Hämoglobin", "g/L", ["120"], "hemoglobin"),
        ("1", "Calcium", "mmol/L", ["2.3", "2.2"], "calcium"),
        ("1", "Calcium", "mmol/L", ["1.15", "1.2"], "ionized_calcium"),
        ("1", "CO2", "mmol/L", ["24"], "bicarbonate"),
        ("1", "BP", "", ["120/80"], "blood_pressure"),
        ("1", "NBP mean", "mmHg", ["85"], "mean_bp"),
        ("1", "O2 Device", "", ["Nasal cannula"], "supplemental_oxygen"),
        ("1", "", "Cel", ["37"], "temperature"),
        ("1", "", "mmHg", ["80"], None),
        ("1", "Fetal heart rate", "bpm", ["140"], None),
        ("1", "Sodium, urine", "mmol/L", ["130"], None),
        ("1", "Pulmonary artery systolic", "mmHg", ["85"], None),
        ("1", "Lactate dehydrogenase", "U/L", ["200"], None),
        ("1", "Temperature site", "", ["Oral"], None),
    ],
)
def test_suggestion_follows_text_unit_and_values(code, text, unit, values, expected):
    assert suggest_measure(code, text, unit, values) == expected


def test_draft_suggests_the_right_measurement_for_the_mimic_test_labels(shared_data):
    labels = [label for label in load_labels(shared_data / "icu") if label.expected and label.split == "test"]
    suggestions = run_draft(labels)
    assert len(labels) >= 50
    assert sum(suggestions[label.item_id] == label.expected for label in labels) >= MIN_ACCURACY * len(labels)
