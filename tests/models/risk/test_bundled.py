"""Accuracy of the bundled risk model, and agreement between batch, replay and streaming predictions."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.support import hl7
from tests.support.commands import run_cli_json
from tests.support.harness import FailableInference
from tocsin.store.tables import charts
from tocsin.tools.demo.scenarios import build_stay_messages
from tocsin_models.common.config import ModelSources
from tocsin_models.risk.cohort import Cohort, Head
from tocsin_models.risk.datasets.loader import read_cohorts
from tocsin_models.risk.datasets.physionet import SEPSIS
from tocsin_models.risk.predictor import Predictor

NORMAL_VITALS = hl7.NORMAL_VITALS | {"diastolic_bp": 70, "mean_bp": 87}
ABNORMAL_VITALS = {
    "heart_rate": 98,
    "respiratory_rate": 21,
    "spo2": 94,
    "systolic_bp": 104,
    "temperature": 37.8,
    "diastolic_bp": 58,
    "mean_bp": 73,
}
NORMAL_LABS = {
    "creatinine": 0.9,
    "wbc": 7.5,
    "platelets": 240,
    "lactate": 1.1,
    "urea_nitrogen": 14,
    "potassium": 4.1,
    "glucose": 105,
}
ABNORMAL_LABS = {
    "creatinine": 1.4,
    "wbc": 12.5,
    "platelets": 140,
    "lactate": 1.9,
    "urea_nitrogen": 28,
    "potassium": 4.6,
    "glucose": 150,
}


@pytest.fixture(scope="module")
def predictor():
    return Predictor.load(ModelSources().risk_weights)


@pytest.fixture(scope="module")
def validation(shared_data, predictor):
    # The values are rounded, so that HL7 messages carry them exactly.
    cohorts = [replace(cohort, values=cohort.values.round(2)) for cohort in read_cohorts([shared_data / "icu"], "val")]
    return [(cohort, predictor.predict_risks(cohort)) for cohort in cohorts]


def test_validation_auroc_meets_minimum(validation):
    min_aurocs = {
        "sepsis.6h": 0.82,
        "mortality.stay": 0.82,
        "kidney_injury.24h": 0.8,
        "hypotension.6h": 0.8,
        "hypoxemia.6h": 0.82,
    }
    for cohort, risks in validation:
        for name in min_aurocs.keys() & risks.keys():
            labels = cohort.labels[Head.parse(name)]
            is_scored = np.isfinite(labels) & np.isfinite(risks[name])
            assert roc_auc_score(labels[is_scored], risks[name][is_scored]) >= min_aurocs[name], (cohort.name, name)


def test_risk_never_falls_as_the_horizon_grows(validation):
    _, risks = validation[0]
    for outcome in ("hypotension", "hypoxemia", "kidney_injury", "sepsis"):
        differences = np.diff([risks[f"{outcome}.{horizon}"] for horizon in ("6h", "12h", "24h")], axis=0)
        assert np.nanmin(differences) >= 0 < np.nanmedian(differences)


@pytest.mark.parametrize(
    ("name", "value", "outcome", "horizon"),
    [
        ("respiratory_rate", 29, "mortality", "stay"),
        ("lactate", 5, "mortality", "stay"),
        ("mean_bp", 66, "hypotension", "6h"),
        ("spo2", 91, "hypoxemia", "6h"),
        ("temperature", 39, "sepsis", "6h"),
    ],
)
def test_an_abnormal_value_raises_the_risk_and_is_a_factor(harness, name, value, outcome, horizon):
    for patient, overrides in (("normal", {}), ("abnormal", {name: value})):
        values = NORMAL_VITALS | NORMAL_LABS | overrides
        harness.send_inputs(*(hl7.build_results(60 * hour, patient, **values) for hour in range(4)))
    events = {event["patient"]: event for event in harness.get_events("risk")}
    assert events["GH/abnormal"]["risks"][outcome][horizon] > events["GH/normal"]["risks"][outcome][horizon]
    factors = events["GH/abnormal"]["details"][f"{outcome}.{horizon}"]["factors"]
    assert (name, value) in [(factor["name"], factor["value"]) for factor in factors if factor["effect"] > 0]


def test_a_patient_who_is_already_hypotensive_has_a_high_risk(harness):
    values = NORMAL_VITALS | {"systolic_bp": 80, "diastolic_bp": 42, "mean_bp": 55}
    harness.send_inputs(*(hl7.build_results(60 * hour, **values) for hour in range(3)))
    assert harness.get_events("risk")[-1]["risks"]["hypotension"]["6h"] > 0.6


def test_a_normal_lactate_is_cited_only_as_recently_measured(harness):
    harness.send_inputs(*(hl7.build_results(60 * hour, **ABNORMAL_VITALS, lactate=1 + hour / 5) for hour in range(4)))
    factors = [
        factor
        for event in harness.get_events("risk")
        for detail in event["details"].values()
        for factor in detail["factors"]
    ]
    raising_factors = [factor for factor in factors if factor["name"] == "lactate" and factor["effect"] > 0]
    assert {(factor["cause"], factor["value"]) for factor in raising_factors} == {("measured", None)}


def test_replay_and_streaming_risks_match_batch_predictions(validation, tmp_path, harness):
    sampled_stays = [
        (cohort, risks, index, stay)
        for cohort, risks in validation
        for index, stay in list(enumerate(cohort.iter_records()))[::200]
    ]
    payloads = [
        message for *_, stay in sampled_stays for _, message in build_stay_messages(stay, "", hl7.START.timestamp())
    ]
    (tmp_path / "stays.hl7").write_bytes(b"\r".join(payloads))
    replayed = defaultdict(list)
    for row in run_cli_json("risk", tmp_path / "stays.hl7"):
        replayed[row["patient"]].append(row["risks"])
    harness.send_inputs(b"\r".join(payloads), batch_size=500)
    streamed = {(event["patient"], event["observed_at"]): event["risks"] for event in harness.get_events("risk")}
    for cohort, risks, index, stay in sampled_stays:
        hours = replayed[f"CINC/{stay.patient_id}"]
        for outcome, horizon in map(Head.parse, risks):
            batch = risks[f"{outcome}.{horizon}"][cohort.starts[index] :][: len(hours)]
            np.testing.assert_allclose(np.array([hour[outcome][horizon] for hour in hours], float), batch, atol=1e-4)
            for hour, risk in enumerate(batch, 1):
                time = hl7.get_time(60 * (hour - len(stay.hours))).isoformat().replace("+00:00", "Z")
                if event := streamed.pop((f"CINC/{stay.patient_id}", time), None):
                    assert (event[outcome][horizon] or np.nan) == pytest.approx(risk, abs=1e-4, nan_ok=True)
    assert streamed == {}


@pytest.mark.parametrize("lab_interval_hours", [1, 8, 24, 1000])
@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize(
    ("vitals", "labs"),
    [(NORMAL_VITALS, NORMAL_LABS), (ABNORMAL_VITALS, ABNORMAL_LABS)],
    ids=["normal", "mildly abnormal"],
)
def test_constant_inputs_for_two_weeks_do_not_increase_risk(predictor, vitals, labs, noise, lab_interval_hours):
    stay_count, hours, baseline_values = 8, 14 * 24, {"age_years": 64} | vitals | labs
    deviations = [
        0 if name == "age_years" else noise * (0.5 if name in ("temperature", "spo2") else 4)
        for name in baseline_values
    ]
    values = np.array(list(baseline_values.values())) * np.random.default_rng(0).normal(
        1, deviations, (stay_count, hours, len(baseline_values))
    )
    values[:, np.arange(hours) % lab_interval_hours > 0, -len(labs) :] = np.nan
    starts, rows = np.arange(stay_count + 1) * hours, values.reshape(stay_count * hours, -1).astype(np.float32)
    cohort = Cohort("", list(baseline_values), rows, starts, np.arange(stay_count), {SEPSIS: None})
    daily_risks = predictor.predict_risks(cohort)["sepsis.6h"].reshape(stay_count, 14, 24).mean((0, 2))
    assert daily_risks[2:].max() < daily_risks[:2].mean() * 1.25 + 0.001


def test_per_second_and_hourly_sampling_give_similar_risks(harness):
    generator = np.random.default_rng(0)
    for hour in range(1, 4):
        seconds = range(3600 * hour - 600, 3600 * hour, 1 if hour == 3 else 20)
        monitor_messages = (
            hl7.build_results(
                second / 60,
                "monitor",
                **{name: round(value + generator.normal(0, value / 200), 1) for name, value in ABNORMAL_VITALS.items()},
            )
            for second in seconds
        )
        harness.send_inputs(b"\r".join(monitor_messages), hl7.build_results(60 * hour, "nurse", **ABNORMAL_VITALS))
    assert harness.get_sepsis_risk("GH/monitor") == pytest.approx(harness.get_sepsis_risk("GH/nurse"), rel=0.25)


def test_risk_event_reports_factors_trend_and_beyond_training(harness):
    for hour in range(50):
        harness.send_inputs(
            hl7.build_results(
                60 * hour,
                **NORMAL_VITALS | NORMAL_LABS | ({"temperature": 39.8, "heart_rate": 128} if hour > 46 else {}),
            )
        )
    first_event, *_, last_event = harness.get_events("risk")
    sepsis = last_event["details"]["sepsis.6h"]
    assert sepsis["trend"] == "rising" and first_event["details"]["sepsis.6h"]["trend"] is None
    assert ("temperature", 39.8) in [
        (factor["name"], factor["value"]) for factor in sepsis["factors"] if factor["effect"] > 0
    ]
    assert [event["details"]["mortality.stay"]["beyond_training"] for event in (first_event, last_event)] == [
        False,
        True,
    ]
    assert not last_event["details"]["kidney_injury.24h"]["beyond_training"]
    assert not sepsis["beyond_training"] and not harness.get_alert_history("mortality")


def test_step_count_and_chart_size_are_independent_of_stay_length(create_harness, inference):
    recording_inference, chart_sizes = FailableInference(inference), []
    harness = create_harness(inference=recording_inference)
    for start, end in ((0, 240), (240, 720)):
        harness.send_inputs(
            b"\r".join(
                hl7.build_results(60 * hour, **NORMAL_VITALS, urine_output=70, creatinine=1)
                for hour in range(start, end)
            )
        )
        harness.send_inputs(hl7.build_results(60 * end - 30, **NORMAL_VITALS))
        assert len(recording_inference.calls[-1][1]["bins"]) == 2
        with harness.database.read() as transaction:
            chart_sizes.append(len(transaction.fetch_rows(charts.select())[0].body))
    assert chart_sizes[1] == pytest.approx(chart_sizes[0], rel=0.02)
