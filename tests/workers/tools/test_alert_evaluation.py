import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.commands import run_cli_json
from tests.support.hl7 import build_adt, build_results
from tocsin.common.errors import SetupError
from tocsin.config.settings import Settings
from tocsin.tools.alert_evaluation.evaluation import evaluate_data_set
from tocsin.tools.alert_evaluation.sources import Selection, read_data_sets
from tocsin.tools.alert_evaluation.stays import find_crises

SETTINGS = Settings(risks={name: {"enabled": False} for name in Settings().policy.risks})
MIMIC_TABLES = {
    "icu/icustays": "subject_id,hadm_id,stay_id,first_careunit,intime,outtime\n1,20,300,MICU,{0}:30:00,{1}2:30:00",
    "hosp/patients": "subject_id,gender,anchor_age,anchor_year\n1,F,60,2149",
    "icu/chartevents": "subject_id,charttime,itemid,valuenum\n"
    "1,{1}0:00:00,220052,50\n1,{1}0:00:00,220181,70\n1,{1}0:00:00,223761,98.6",
    "hosp/labevents": "subject_id,charttime,itemid,valuenum,storetime,specimen_id,value\n"
    "1,{1}0:00:00,50821,30,{1}1:00:00,7,30\n1,{1}0:00:00,50818,50,{1}1:00:00,7,50\n1,{1}0:00:00,52033,,,7,VEN.",
    "icu/outputevents": "subject_id,charttime,itemid,value\n1,{1}0:00:00,226559,40",
    "icu/inputevents": "subject_id,starttime,endtime,itemid,amount,rate,rateuom\n"
    "1,{1}0:00:00,{1}1:00:00,221906,1,0.1,mcg/kg/min\n1,{1}1:00:00,{1}2:00:00,221906,1,0.2,mcg/kg/min",
    "icu/procedureevents": "subject_id,starttime,endtime,itemid\n1,{1}0:00:00,{1}1:00:00,225792",
    "hosp/diagnoses_icd": "subject_id,hadm_id,icd_code,icd_version\n1,20,5856,9\n1,20,5849,9",
    "hosp/procedures_icd": "subject_id,hadm_id,chartdate,icd_code,icd_version\n1,20,2150-01-01,3612,9",
}


def evaluate_paths(paths, inference, **selection):
    (data_set,) = read_data_sets(paths, Selection(**selection), SETTINGS)
    return {row["measure"]: row for row in reversed(evaluate_data_set(data_set, SETTINGS, inference))}


@pytest.mark.parametrize(
    ("name", "values", "expected_hours"),
    [
        ("mean_bp", [54, 55, 54, None, 54], []),
        ("spo2", [84, 84, 84, *[95] * 4, 84, 84, *[95] * 5, 84, 84], [1, 15]),
        ("heart_rate", [35, 160, 161], [2]),
    ],
)
def test_crises_follow_their_definition(name, values, expected_hours):
    rows = {hour: {name: value} for hour, value in enumerate(values) if value is not None}
    assert [crisis.time / 3600 for crisis in find_crises(rows)] == expected_hours


def test_the_command_reports_message_files_that_overlap_in_time(tmp_path):
    for patient, pressures in (("1", [80, 50, 80, 80, 40, 40, 80]), ("2", [80] * 7)):
        readings = (build_results(60 * hour, patient, mean_bp=value) for hour, value in enumerate(pressures, 1))
        stay = build_adt("A01", 0, patient), *readings, build_adt("A03", 12 * 60, patient)
        (tmp_path / f"{patient}.hl7").write_bytes(b"\r".join(stay))
    risks = {f"TOCSIN_RISKS__{name.upper()}__ENABLED": "false" for name in Settings().policy.risks}
    rows = run_cli_json("eval", "alerts", tmp_path, "--plots", tmp_path / "plots", env=risks)
    total, crises = rows[:2]
    assert (total["used_inputs"], total["stays"], total["patient_days"], total["pages"]) == (18, 2, 1, 2)
    assert (total["pages_per_day_interval"], total["time_under_alert"]) == ([0, 4], 3 / 24)
    assert (crises["crises"], crises["paged"], crises["alert_ahead"], crises["median_lead_hours"]) == (1, 1, 1, 3)
    assert (rows[-1]["condition"], rows[-1]["priority"], rows[-1]["pages"]) == ("critical_mean_bp", "critical", 2)
    assert (tmp_path / "plots" / "alerts-messages.png").read_bytes().startswith(b"\x89PNG")


def test_a_crisis_is_no_warning_of_itself(tmp_path, inference):
    readings = [build_results(60 * hour, heart_rate=135, mean_bp=value) for hour, value in enumerate([70, 70, 50, 50])]
    (tmp_path / "stay.hl7").write_bytes(b"\r".join([build_adt("A01", -1), *readings]))
    crises = evaluate_paths([tmp_path], inference)["crises"]
    assert (crises["paged"], crises["alert_ahead"], crises["page_ahead"]) == (1, 0, 0)


def test_a_site_export_is_replayed_by_split_with_a_limit_and_a_unit(tmp_path, inference):
    events = [
        {
            "stay_id": f"a|{index}",
            "split": "val" if index else "test",
            "time": float(hour),
            "name": name,
            "value": value,
        }
        for index in range(4)
        for hour in range(12)
        for name, value in (("heart_rate", 135.0), ("mean_bp", 80.0))
    ]
    pq.write_table(pa.Table.from_pylist(events), tmp_path / "events.parquet")
    pq.write_table(pa.table({"stay_id": ["a|0"], "outcome": ["death"], "time": [1.0]}), tmp_path / "outcomes.parquet")
    totals = [
        evaluate_paths([tmp_path], inference, split="val", max_stay_count=2, unit=unit)["total"]
        for unit in (None, "7W")
    ]
    assert [(total["stays"], total["patient_days"], total["pages"]) for total in totals] == [(2, 1, 0), (2, 1, 2)]


def test_mimic_tables_are_read_as_published(tmp_path):
    for name, content in MIMIC_TABLES.items():
        path = tmp_path / f"{name}.csv.gz"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(content.format("2150-01-01 08", "2150-01-01 1").encode()))
    (data_set,) = read_data_sets([tmp_path], Selection(), SETTINGS)
    (inputs,) = data_set.batches
    assert {parsed.outcome for parsed in inputs} == {"used"}
    values = [
        ((parsed.received - inputs[0].received) / 3600, value.name, round(value.value, 1))
        for parsed in inputs
        for fact in parsed.facts
        for value in getattr(fact, "observations", ())
    ]
    assert sorted(values) == [
        *((1.5, "mean_bp", 50), (1.5, "norepinephrine", 0.1), (1.5, "temperature", 37), (1.5, "urine_output", 40)),
        *((1.5, "ventilation", 2), (2.5, "norepinephrine", 0.2), (2.5, "pvco2", 50), (2.5, "ventilation", 0)),
        (3.5, "norepinephrine", 0),
    ]
    assert b"|5856^" in inputs[0].payload and b"5849" not in inputs[0].payload and b"PR1|1||3612" in inputs[1].payload
    (tmp_path / "hosp" / "patients.csv.gz").unlink()
    with pytest.raises(SetupError, match="table patients is missing"):
        list(read_data_sets([tmp_path], Selection(), SETTINGS))


def test_input_without_measurements_is_an_error(tmp_path, inference):
    (tmp_path / "letter.txt").write_text("not a message")
    with pytest.raises(SetupError, match=r"no stay has a measurement \(inputs: 1 quarantined"):
        evaluate_paths([tmp_path], inference)
    with pytest.raises(SetupError, match="apply to tables"):
        evaluate_paths([tmp_path], inference, split="val")
