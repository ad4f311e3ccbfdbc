import pytest

from tests.support import hl7
from tests.support.harness import FailableInference
from tests.support.hl7 import NORMAL_VITALS, SEPTIC_VITALS, build_results
from tests.support.parsing import parse_entry
from tocsin.adapters.inference.local import LocalInference
from tocsin.common.retry import RetryPolicy
from tocsin.pipeline.intake.writer import store_inputs
from tocsin.pipeline.risk import stage as risk_stage
from tocsin.pipeline.risk.claim import claim_patients
from tocsin.runtime.factory import REPLAY_OPTIONS, create_notes_stage, create_risk_stage
from tocsin.store import tables, work_queue
from tocsin.store.leases import LeaseLostError
from tocsin_models.common.config import ModelSources
from tocsin_models.risk.predictor import Predictor

STAY = [build_results(60 * hour, **(SEPTIC_VITALS if hour > 9 else NORMAL_VITALS)) for hour in range(14)]


def enqueue_messages(harness, *payloads):
    store_inputs(harness.database, harness.context.audit_log, [parse_entry(payload) for payload in payloads])


def test_a_batch_of_many_patients_is_one_model_call(create_harness, inference):
    failable_inference = FailableInference(inference)
    harness = create_harness(inference=failable_inference).send_inputs(
        *(build_results(minute, bed, **NORMAL_VITALS) for minute in (0, 70) for bed in range(1, 51))
    )
    assert [len(inputs["bins"]) for _, inputs in failable_inference.calls if len(inputs["bins"])] == [150]
    assert len(harness.get_events("risk")) == 100


def test_rules_alert_during_a_model_outage_and_scoring_resumes_automatically(create_harness, inference, monkeypatch):
    monkeypatch.setattr(risk_stage, "_MODEL_RETRY", RetryPolicy((0,)))
    late_message = build_results(130, sent=800, order="late", lactate=3)
    failable_inference = FailableInference(inference)
    harness = create_harness(inference=failable_inference).send_inputs(*STAY[:9])
    failable_inference.is_available = False
    harness.send_inputs(*STAY[9:], late_message, batch_size=2)
    assert harness.get_alert_history() == [("raised", "GH/1", "news2")]
    assert (harness.patients["GH/1"]["risk_status"], harness.get_sepsis_risk(), harness.outcome_counts["pending"]) == (
        "not_scored",
        None,
        1,
    )
    failable_inference.is_available = True
    harness.retry_pending_work()
    assert harness.get_sepsis_risk() == pytest.approx(
        create_harness().send_inputs(*STAY, late_message).get_sepsis_risk(), abs=1e-5
    )
    assert "pending" not in harness.outcome_counts


def test_a_new_model_recomputes_the_stay(create_harness, inference, database_url, tmp_path):
    predictor = Predictor.load(ModelSources().risk_weights)
    predictor.network.recur.weight_hh_l0.mul_(0.5)
    predictor.save(tmp_path / "new")
    failable_inference, new_inference = (
        FailableInference(inference),
        LocalInference(ModelSources(risk_weights=tmp_path / "new")),
    )
    harness = create_harness(database_url, failable_inference).send_inputs(*STAY[:-1])
    failable_inference.inference = new_inference
    harness.send_inputs(STAY[-1])
    old_event, deferred_event, new_event = harness.get_events("risk")[-3:]
    assert deferred_event["status"] == "not_scored" and old_event["model_version"] != new_event["model_version"]
    assert harness.get_sepsis_risk() == pytest.approx(
        create_harness(inference=new_inference).send_inputs(*STAY).get_sepsis_risk(), abs=1e-5
    )


def test_a_worker_that_lost_its_lease_writes_nothing(create_harness, inference, database_url):
    other_worker = create_harness(database_url)

    class StallingInference(FailableInference):
        def infer(self, *arguments, **options):
            other_worker.replay.run_until_idle()
            return super().infer(*arguments, **options)

    stalled_worker = create_harness(database_url, StallingInference(inference), lease_s=1e-6)
    enqueue_messages(stalled_worker, build_results(0, potassium=7))
    with pytest.raises(LeaseLostError):
        create_risk_stage(stalled_worker.context, REPLAY_OPTIONS).process_batch()
    other_worker.replay.run_until_idle()
    assert (
        other_worker.get_alert_transitions("critical_potassium") == ["raised"]
        and len(other_worker.get_events("risk")) == 1
    )


def test_a_chart_that_cannot_be_decoded_is_rebuilt_from_its_facts(harness):
    harness.send_inputs(build_results(0, "broken", **NORMAL_VITALS))
    with harness.database.write() as transaction:
        transaction.execute(tables.charts.update().values(body=b"not a chart"))
    harness.send_inputs(build_results(5, "broken", potassium=7), build_results(5, "2", potassium=7))
    assert harness.get_alert_history() == [
        ("raised", f"GH/{patient}", "critical_potassium") for patient in ("broken", "2")
    ]
    assert harness.get_latest_values("GH/broken") == NORMAL_VITALS | {"potassium": 7} and harness.outcome_counts == {
        "used": 3
    }
    versions = [event["version"] for event in harness.get_events("risk") if event["patient"] == "GH/broken"]
    assert versions[0] < versions[1]


def test_a_discharge_waits_for_the_note_before_it(harness, backbones):
    enqueue_messages(harness, hl7.build_note("Echo shows tamponade."), hl7.build_adt("A03", 5))
    create_risk_stage(harness.context, REPLAY_OPTIONS).process_batch()
    with harness.database.read() as transaction:
        assert work_queue.count_pending(transaction) == {"notes": 1, "risk": 1}
    create_notes_stage(harness.context).process_batch()
    harness.replay.run_until_idle()
    assert harness.get_alert_transitions("tamponade") == ["raised", "resolved"]


def test_under_a_backlog_a_claim_takes_its_patients_items_from_beyond_the_queue_head(harness):
    enqueue_messages(
        harness, *(build_results(minute, bed, **NORMAL_VITALS) for minute in range(9) for bed in (1, 2, 3))
    )
    with harness.context.leases.hold("risk") as lease, harness.database.write() as transaction:
        claim = claim_patients(transaction, lease, limit=6, max_patients=1)
    (items,) = claim.items.values()
    times = [item.stored_fact.fact.sent for item in items]
    assert [time - times[0] for time in times] == [60 * minute for minute in range(6)]
