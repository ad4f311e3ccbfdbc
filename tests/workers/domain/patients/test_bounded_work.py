"""The work that one message causes, counted in facts loaded and model steps, does not grow with the stay."""

import pytest

from tests.support import hl7
from tests.support.harness import FailableInference
from tests.support.hl7 import NORMAL_VITALS, build_adt, build_results
from tests.support.parsing import parse_entry
from tocsin.adapters.inference.local import LocalInference
from tocsin.domain.patients import chart_updater
from tocsin.pipeline.intake.writer import store_inputs
from tocsin.pipeline.risk import batch
from tocsin.runtime.factory import REPLAY_OPTIONS, create_risk_stage
from tocsin.store import history
from tocsin_models.common.config import ModelSources
from tocsin_models.risk.predictor import Predictor

INTERVAL_MINUTES, MESSAGE_COUNT = 10, 6 * 24 * 4
END = INTERVAL_MINUTES * MESSAGE_COUNT


def build_vitals_with_weight(minutes, order=None):
    weight = hl7.build_obx("weight", 80, f14=hl7.format_time(0))
    return (
        build_results(minutes, order=order, **NORMAL_VITALS | {"heart_rate": 60 + minutes % 37})
        + f"\r{weight}".encode()
    )


@pytest.fixture
def failable_inference(inference):
    return FailableInference(inference)


@pytest.fixture
def measure_work(monkeypatch, failable_inference):
    """Returns the stored facts read and the model steps computed while sending the payloads."""
    rows, stream = [], history.StoredFacts._stream_rows

    def record_rows(*arguments, **parameters):
        for row in stream(*arguments, **parameters):
            rows.append(row)
            yield row

    monkeypatch.setattr(history.StoredFacts, "_stream_rows", record_rows)

    def send_and_count(harness, *payloads, **options):
        rows.clear()
        failable_inference.calls.clear()
        harness.send_inputs(*payloads, **options)
        return len(rows), sum(len(inputs["bins"]) for _, inputs in failable_inference.calls)

    return send_and_count


@pytest.mark.parametrize("order", [None, "constant"])
def test_a_repeated_weight_a_withdrawal_and_a_readmission_load_few_facts(
    create_harness, failable_inference, measure_work, order
):
    stay_payloads = [build_vitals_with_weight(minutes, order) for minutes in range(0, END, INTERVAL_MINUTES)]
    harness = create_harness(inference=failable_inference).send_inputs(
        build_adt("A01", 0), build_results(9, weight=82), *stay_payloads
    )
    assert measure_work(harness, build_vitals_with_weight(END, order)) == (0, 1)
    fact_count, step_count = measure_work(
        harness, build_results(END, sent=END + 1, status="W", order=order, heart_rate=70)
    )
    assert fact_count < 50 and step_count < 6
    assert harness.get_latest_values()["heart_rate"] == 60 + (END - INTERVAL_MINUTES) % 37
    assert measure_work(harness, build_adt("A08", END + 2), build_adt("A03", END + 3), batch_size=1) == (0, 0)
    assert (
        measure_work(harness, build_adt("A01", END + 600, visit="V2")) == (0, 0) and harness.get_latest_values() == {}
    )


def test_reverse_back_charting_is_recomputed_once(create_harness, failable_inference, measure_work):
    stay_payloads = [
        build_results(60 * hour, sent=60 * 600, **NORMAL_VITALS | {"heart_rate": 60 + hour % 50}) for hour in range(600)
    ]
    harness = create_harness(inference=failable_inference)
    assert measure_work(harness, *stay_payloads[::-1])[1] < 10_000
    assert harness.get_sepsis_risk() == pytest.approx(
        create_harness().send_inputs(*stay_payloads).get_sepsis_risk(), abs=1e-5
    )


def test_values_days_apart_in_one_message_cost_only_the_steps_of_the_last(
    create_harness, failable_inference, measure_work
):
    observations = (hl7.build_obx("heart_rate", 70, f14=hl7.format_time(-72 * 60 * index)) for index in range(120))
    harness = create_harness(inference=failable_inference)
    assert measure_work(harness, hl7.build_oru(*observations, hl7.build_obx("potassium", 7)))[1] < 30
    assert harness.get_alert_transitions("critical_potassium") == ["raised"] and harness.outcome_counts == {"used": 1}


def test_a_chain_of_merges_reads_each_record_once(create_harness, failable_inference, measure_work):
    harness = create_harness(inference=failable_inference).send_inputs(
        *(build_results(index, str(index), **NORMAL_VITALS) for index in range(1, 42))
    )
    assert (
        measure_work(harness, *(hl7.build_merge(index, index + 1, 50 + index) for index in range(1, 41)))[0] <= 2 * 41
    )
    assert [len(view["aliases"]) for view in harness.patients.values()] == [40]


def test_a_crisis_pages_while_a_new_model_recomputes_in_chunks(
    create_harness, failable_inference, database_url, tmp_path, monkeypatch
):
    for module, name in (
        (history, "_CHUNK_FACTS"),
        (batch, "_MAX_DEFERRED_STEPS"),
        (chart_updater, "_DEFERRED_BATCH_HOURS"),
    ):
        monkeypatch.setattr(module, name, 10)
    predictor = Predictor.load(ModelSources().risk_weights)
    predictor.network.recur.weight_hh_l0.mul_(0.5)
    predictor.save(tmp_path / "new")
    stay_payloads = [
        build_results(30 * index, patient, **NORMAL_VITALS | {"heart_rate": 60 + index % 30})
        for index in range(120)
        for patient in "12"
    ]
    harness = create_harness(database_url, failable_inference).send_inputs(*stay_payloads[:-2])
    failable_inference.inference = LocalInference(ModelSources(risk_weights=tmp_path / "new"))
    stage, crisis = create_risk_stage(harness.context, REPLAY_OPTIONS), build_results(3600, "2", potassium=7)
    for payloads in (stay_payloads[-2:], [], [crisis]):
        store_inputs(harness.database, harness.context.audit_log, list(map(parse_entry, payloads)))
        stage.process_batch()
    view = harness.patients["GH/2"]
    assert (view["risk_status"], view["alerts"][0]["condition"]) == ("not_scored", "critical_potassium")
    harness.replay.run_until_idle()
    expected = create_harness(inference=failable_inference.inference).send_inputs(*stay_payloads, crisis)
    for patient in ("GH/1", "GH/2"):
        assert harness.get_sepsis_risk(patient) == pytest.approx(expected.get_sepsis_risk(patient), abs=1e-5)
