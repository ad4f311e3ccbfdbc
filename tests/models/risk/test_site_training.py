"""Training and serving a site-specific outcome from events, notes and images."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import hl7
from tests.support.commands import run_cli, run_cli_json
from tests.support.images import build_dicom
from tocsin.adapters.inference.local import LocalInference
from tocsin.config.settings import load_settings
from tocsin_models.common.config import ModelSources
from tocsin_models.common.errors import ModelInputError
from tocsin_models.risk.cohort import Cohort, Head
from tocsin_models.risk.datasets.loader import read_cohorts
from tocsin_models.risk.evaluation.alert_simulation import AlertSimulator, compute_utility_gains
from tocsin_models.risk.evaluation.note_encoder import extract_case
from tocsin_models.risk.model import RiskModel
from tocsin_models.risk.predictor import Predictor

BLEEDING_NOTE, NORMAL_NOTE = "Drains are filling briskly. Looks pale.", "Drains are dry. Comfortable."


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """Train and calibrate a model. Half of the positive stays have a high heart rate, and the rest only a note."""
    directory = tmp_path_factory.mktemp("site")
    generator = np.random.default_rng(0)
    events = []
    outcomes = []
    for stay in range(900):
        kind, split = stay % 5, ("train", "train", "train", "train", "val", "test")[stay // 5 % 6]
        rows = [(hour, "heart_rate", generator.normal(80 + 35 * (kind == 0), 6), None) for hour in range(5)]
        rows += [(hour, "respiratory_rate", generator.normal(16, 2), None) for hour in range(5)]
        rows += [
            (0, "note", None, BLEEDING_NOTE if kind == 1 else NORMAL_NOTE),
            (1, "film.effusion", generator.random(), None),
        ]
        events += [
            dict(zip(("time", "name", "value", "text"), row, strict=True), stay_id=stay, split=split) for row in rows
        ]
        # Label noise keeps the risks from saturating at 0 or 1, where further inputs would have no effect.
        is_mislabelled = split != "test" and stay % 23 == 0
        outcomes += [{"stay_id": stay, "outcome": "bleeding", "time": 5.5}] * ((kind < 2) != is_mislabelled)
    for name, rows in (("events", events), ("outcomes", outcomes)):
        pq.write_table(pa.Table.from_pylist(rows), directory / f"{name}.parquet")
    run_cli_json(
        "train",
        "risk",
        directory,
        "--outcome",
        "bleeding.6h",
        "--outcome",
        "bleeding.stay",
        "--out",
        directory / "new",
        "--epochs",
        12,
    )
    (directory / "site.toml").write_text('include = ["thresholds.toml"]\n[models]\nrisk_weights = "new"')
    (directory / "thresholds.toml").touch()
    run_cli_json(
        "calibrate",
        "risk",
        directory,
        "--out",
        directory / "thresholds.toml",
        "--budget",
        "bleeding=2",
        "--config",
        directory / "site.toml",
    )
    return directory


def test_model_learns_from_values_and_notes_and_meets_alert_budget(site_directory):
    rows = run_cli_json(
        "eval", "risk", site_directory, "--config", site_directory / "site.toml", "--plots", site_directory / "plots"
    )
    model_rows = [row for row in rows if row["head"] == "bleeding.6h" and row["model"] != "NEWS2"]
    assert model_rows[0]["auroc"] > 0.97 and (site_directory / "plots" / "bleeding.6h.png").exists()
    (alerts,) = (row for row in model_rows if row.get("at") == "configured")
    assert alerts["sensitivity"] > 0.9 and alerts["alerts_per_day"] < 2.3


def test_note_and_image_inputs_match_between_streaming_and_training(
    site_directory, create_harness, backbones, tmp_path
):
    models = LocalInference(ModelSources(risk_weights=site_directory / "new"))
    rule = load_settings(site_directory / "site.toml").policy.risks["bleeding"].model_dump()
    harness = create_harness(inference=models, risks={"bleeding": rule})
    vitals = [hl7.build_results(60 * hour, born="", heart_rate=80, respiratory_rate=16) for hour in range(3)]
    for payload in (*vitals, hl7.build_note(BLEEDING_NOTE, 0)):
        harness.send_inputs(payload)
    risks = [event["risks"]["bleeding"]["6h"] for event in harness.get_events("risk")]
    assert risks[-1] > risks[-2] and harness.get_alert_transitions("bleeding")[0] == "raised"
    assert harness.get_events("risk")[-1]["details"]["bleeding.6h"]["factors"][0]["name"] == "notes"
    (tmp_path / "stay.hl7").write_bytes(b"\r".join((*vitals, hl7.build_note(BLEEDING_NOTE, 0))))
    assert run_cli_json("risk", tmp_path / "stay.hl7", "--config", site_directory / "site.toml")[-1]["risks"][
        "bleeding"
    ]["6h"] == pytest.approx(risks[-1], abs=1e-4)

    harness.send_inputs(build_dicom(minutes=30))
    run_cli_json("export", "risk", tmp_path / "export", "--db", harness.database_url)
    split = pq.read_table(tmp_path / "export" / "events.parquet")["split"][0].as_py()
    pq.write_table(
        pa.table({"stay_id": ["x"], "outcome": ["bleeding"], "time": [1.0]}), tmp_path / "export" / "outcomes.parquet"
    )
    (cohort,) = read_cohorts([tmp_path / "export"], split, [Head("bleeding", "6h")])
    streamed = harness.patients["GH/1"]["risks"]["bleeding"]["6h"]
    assert "film.effusion" in cohort.columns and streamed != risks[-1]
    assert Predictor.load(site_directory / "new").predict_risks(cohort)["bleeding.6h"][-1] == pytest.approx(
        streamed, abs=1e-4
    )


def test_death_and_kdigo_stages_are_exported_from_the_store(harness, tmp_path):
    harness.send_inputs(
        hl7.build_adt("A01", 0),
        *(
            hl7.build_results(600 * step + 1, creatinine=value, **hl7.NORMAL_VITALS)
            for step, value in enumerate((1, 1.4, 2.1))
        ),
    )
    harness.send_inputs(hl7.build_adt("A03", 1500, f30="Y"), hl7.build_results(0, "2", **hl7.NORMAL_VITALS))
    assert run_cli_json("export", "risk", tmp_path, "--db", harness.database_url)[0]["stays"] == 2
    rows = pq.read_table(tmp_path / "outcomes.parquet").to_pylist()
    expected = {
        "mortality": hl7.get_time(1500),
        "kidney_injury": hl7.get_time(660),
        "kidney_injury_stage_1": hl7.get_time(601),
        "kidney_injury_stage_2": hl7.get_time(1201),
    }
    assert {row["outcome"]: row["time"] for row in rows if row["time"]} == expected
    assert sum(row["followed_until"] is not None for row in rows) == len(rows) / 2 and "GH" not in repr(rows)


def test_exported_stay_has_the_rule_labels_of_every_episode(harness, tmp_path):
    pressures = [80, 80, 80, 60, 60, 60, *[80] * 8, 60, 60, 60]
    harness.send_inputs(*(hl7.build_results(60 * hour, mean_bp=value) for hour, value in enumerate(pressures)))
    run_cli_json("export", "risk", tmp_path, "--db", harness.database_url)
    rows = pq.read_table(tmp_path / "outcomes.parquet").to_pylist()
    assert [row["time"] for row in rows if row["outcome"] == "hypotension"] == [hl7.get_time(300), hl7.get_time(960)]
    split, head = pq.read_table(tmp_path / "events.parquet")["split"][0].as_py(), Head("hypotension", "3h")
    (cohort,) = read_cohorts([tmp_path], split, [head])
    assert cohort.labels[head][[0, 1, 2, 12, 13]].tolist() == [0, 0, 1, 0, 1]


def test_external_validation_table_is_read_only_as_the_test_split(shared_data):
    table = shared_data / "icu" / "eicu_demo_hourly.parquet"
    (cohort,) = read_cohorts([table], "test")
    assert len(cohort.patients) == 1125 and np.nansum(cohort.labels[Head("mortality", "stay")]) == 36
    for split in ("train", "val"):
        with pytest.raises(ModelInputError):
            read_cohorts([table], split)


def test_unlabelled_outcome_is_rejected(site_directory, tmp_path):
    result = run_cli(
        "train",
        "risk",
        site_directory,
        "--outcome",
        "bleeding.6h",
        "--outcome",
        "tamponade.6h",
        "--out",
        tmp_path / "x",
        status=2,
    )
    assert "tamponade.6h" in result.stderr


def test_few_positive_stays_neither_train_a_model_nor_enable_paging(site_directory, tmp_path):
    events = pq.read_table(site_directory / "events.parquet", filters=[("stay_id", "<", 30)])
    outcomes = pq.read_table(site_directory / "outcomes.parquet", filters=[("stay_id", "<", 30)])
    for name, table in (("events", events), ("outcomes", outcomes)):
        pq.write_table(table, tmp_path / f"{name}.parquet")
    result = run_cli("train", "risk", tmp_path, "--outcome", "bleeding.6h", "--out", tmp_path / "weights", status=2)
    assert "bleeding.6h has 7 positive patients in the split train, and needs 23 more" in result.stderr

    options = ("--out", tmp_path / "thresholds.toml", "--config", site_directory / "site.toml")
    (row,) = run_cli_json("calibrate", "risk", tmp_path, *options)
    assert row["result"].startswith("does not page: needs") and row["positive_patients"] == 3
    assert not load_settings(tmp_path / "thresholds.toml").policy.risks["bleeding"].calibrated
    assert load_settings(site_directory / "site.toml").policy.risks["bleeding"].calibrated


def test_inputs_everything_trains_weights_that_cannot_be_served(site_directory, tmp_path):
    options = ["--outcome", "bleeding.6h", "--inputs", "everything", "--epochs", 1, "--out", tmp_path / "weights"]
    (row,) = run_cli_json("train", "risk", site_directory, *options)
    assert row["head"] == "bleeding.6h" and row["val_auroc"] > 0.5
    with pytest.raises(ModelInputError, match="--inputs everything"):
        RiskModel(ModelSources(risk_weights=tmp_path / "weights"))


def test_eval_notes_compares_the_encoders_with_bag_of_words(tmp_path):
    reports = [
        "A man had fever. He had a rash. He was in shock. He was intubated. He died.",
        "A man had fever. He had a rash. He was alert. He was eating. He went home.",
    ]
    table = pa.table({"doc_id": range(100), "text": reports * 50})
    pq.write_table(table, tmp_path / "reports.parquet")
    rows = run_cli_json("eval", "notes", tmp_path / "reports.parquet", "--epochs", 1)
    assert [row["model"] for row in rows] == ["bag of words", "encoder", "encoder with target replication"]
    assert rows[0]["auroc"] == 1


def build_two_stay_cohort(onset):
    labels = {Head("sepsis", "6h"): np.zeros(60)}
    hours_to_onset = {"sepsis": np.r_[onset - np.arange(30), np.full(30, np.inf)]}
    return Cohort("", [], np.empty((60, 0)), np.array([0, 30, 60]), np.arange(2), labels, hours_to_onset)


def test_simulated_alerts_respect_suppression_and_true_positive_window():
    scores = np.zeros(60)
    scores[[2, 4, 15, 16, 40, 45, 46]] = 1
    alerts = AlertSimulator(build_two_stay_cohort(26), Head("sepsis", "6h"), scores).simulate_alerts(0.5)
    assert (alerts.alert_counts.tolist(), alerts.false_alert_counts.tolist(), alerts.lead_hours[0]) == (
        [2, 2],
        [1, 2],
        11,
    )


def test_utility_matches_physionet_breakpoints():
    gains, _ = compute_utility_gains(build_two_stay_cohort(26), "sepsis")
    assert gains[[0, 14, 17, 20, 29, 45]] == pytest.approx([-0.05, 0, 0.5, 1, 2, -0.05])


def test_case_report_input_excludes_the_outcome():
    report_text = "A man came with fever. His father died young. He had a rash. It spread. Palliative care was called. "
    assert extract_case(report_text + "He died on day 3. An autopsy was done. It showed little.") == (
        "A man came with fever. He had a rash. It spread.",
        True,
    )
    assert extract_case(report_text + "He went home.")[1] is False
