"""Corrections, late facts and batch sizes, through the whole embedded pipeline."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import hl7
from tests.support.harness import FailableInference
from tests.support.parsing import parse_entry
from tocsin.adapters.inference.risk import fetch_model_metadata, run_risk_steps
from tocsin.domain.patients.batch_timeline import build_stays
from tocsin_schemas.tensors import RISK


def build_potassium_result(value, sent, status="F", observed_minute=0, patient="1"):
    return hl7.build_results(observed_minute, patient, sent, status, order="K1", potassium=value)


@pytest.mark.parametrize(
    ("versions", "value", "steps"),
    [
        ([(6.9, "F"), (4.1, "C")], 4.1, ["raised", "retracted"]),
        ([(4.1, "F"), (6.9, "C"), (4.1, "C")], 4.1, ["raised", "retracted"]),
        ([(6.9, "F"), (7.4, "C")], 7.4, ["raised", "updated"]),
        ([(6.9, "F"), (6.9, "W")], None, ["raised", "retracted"]),
        ([(6.9, "F"), (6.9, "W"), (6.9, "F")], None, ["raised", "retracted"]),
        ([(6.9, "F"), ('""', "D")], None, ["raised", "retracted"]),
        ([(6.9, "F"), ("HEMOLYZED", "C")], None, ["raised", "retracted"]),
        ([(6.9, "P"), ("HEMOLYZED", "F")], None, ["raised", "retracted"]),
        ([(6.9, "P"), (6.9, "F")], 6.9, ["raised"]),
        ([(6.9, "P"), ("", "U")], 6.9, ["raised"]),
        ([(4.4, "F"), (6.9, "P")], 4.4, []),
        ([(4.4, "C"), (6.9, "F")], 4.4, []),
        ([(0, "X")], None, []),
    ],
)
def test_the_effective_version_is_independent_of_the_order_of_arrival(harness, versions, value, steps):
    orders = list(itertools.permutations(enumerate(versions)))
    for patient, order in enumerate(orders, 1):
        harness.send_inputs(
            *(build_potassium_result(amount, 10 + index, status, patient=patient) for index, (amount, status) in order),
            batch_size=1,
        )
    assert [step for step, patient, _ in harness.get_alert_history() if patient == "GH/1"] == steps
    for view in harness.patients.values():
        assert view["observations"].get("potassium", {}).get("value") == value
        assert len(view["alerts"]) == ((value or 0) > 6.5)


@pytest.mark.parametrize("batch_size", [1, 10])
@pytest.mark.parametrize("corrected_minute", [-200, 5])
@pytest.mark.parametrize("in_order", [True, False])
def test_a_correction_that_changes_the_time_still_replaces_its_result(harness, batch_size, corrected_minute, in_order):
    pair = [build_potassium_result(6.9, 10), build_potassium_result(4.1, 20, "C", observed_minute=corrected_minute)]
    harness.send_inputs(
        *(pair if in_order else pair[::-1]), hl7.build_results(-400, sent=30, heart_rate=70), batch_size=batch_size
    )
    assert harness.get_latest_values()["potassium"] == 4.1
    assert harness.get_alert_transitions("critical_potassium") == (["raised", "retracted"] if in_order else [])


def test_deleting_the_latest_value_restores_the_previous_one(harness):
    harness.send_inputs(
        hl7.build_results(-3000, potassium=7),
        build_potassium_result(4, 5),
        build_potassium_result(4, 9, "D"),
        batch_size=1,
    )
    assert harness.get_latest_values() == {"potassium": 7}
    assert harness.get_alert_transitions("critical_potassium") == ["raised", "resolved", "raised"]


def test_a_back_charted_value_is_not_current_and_does_not_alert(harness):
    harness.send_inputs(
        hl7.build_results(0, heart_rate=76), hl7.build_results(-480, sent=5, heart_rate=152), batch_size=1
    )
    assert (harness.get_latest_values(), harness.get_alert_history()) == ({"heart_rate": 76}, [])


def test_duplicates_are_detected_by_content_regardless_of_msh_7_and_msh_10(harness):
    first = hl7.build_results(0, heart_rate=142)
    resent = first.replace(hl7.format_time(0).encode(), hl7.format_time(2).encode(), 1)
    harness.send_inputs(first, first).send_inputs(resent, hl7.build_results(0, "2", heart_rate=142))
    assert harness.outcome_counts == {"used": 2, "duplicate": 2}
    assert harness.get_alert_history() == [("raised", "GH/1", "news2"), ("raised", "GH/2", "news2")]


charted_values = st.tuples(
    st.sampled_from("ab"),
    st.sampled_from([0, 20, 61, 130, 245, 480, 485, 790, 6000]),
    st.sampled_from("FFFFPCD"),
    st.dictionaries(
        st.sampled_from(["heart_rate", "respiratory_rate", "spo2", "systolic_bp"]), st.integers(25, 99), min_size=1
    ),
)


@settings(max_examples=15)
@given(st.lists(charted_values, min_size=3, max_size=14), st.integers(0, 25), st.randoms(use_true_random=False))
def test_streaming_batching_shuffling_and_replaying_agree(create_harness, inference, events, merge_index, random):
    payloads = [
        hl7.build_results(
            observed_minute, patient, 6000 + index, status, order=f"{patient}{observed_minute}", **measurements
        )
        for index, (patient, observed_minute, status, measurements) in enumerate(events)
    ]
    if merge_index < len(payloads):
        payloads.insert(merge_index, hl7.build_merge("a", "b", 6000 + merge_index))
    unbatched, batched = create_harness().send_inputs(*payloads, batch_size=1), create_harness().send_inputs(*payloads)
    shuffled = create_harness().send_inputs(*random.sample(payloads, len(payloads)), batch_size=3)

    def get_risks(harness):
        return [event["risks"]["sepsis"]["6h"] for event in harness.get_events("risk")]

    # Timer events have the same times in both runs, but their order among patients depends on the batch size.
    assert sorted(event["id"] for event in unbatched.events) == sorted(event["id"] for event in batched.events)
    assert get_risks(unbatched) == pytest.approx(get_risks(batched), abs=1e-4)
    for stay in build_stays(fact for payload in payloads for fact in parse_entry(payload).facts):
        patient = stay.chart.patient
        assert unbatched.get_latest_values(patient) == shuffled.get_latest_values(patient)
        if stay.steps:
            metadata = run_risk_steps(inference, stay.steps, [], fetch_model_metadata(inference))
            last_step = stay.hours[max(hour for hour, step in stay.hours.items() if step.last_data_hour == hour)]
            replayed = last_step.outputs[list(metadata.heads).index("sepsis.6h")][0]
            for harness in (unbatched, shuffled):
                assert (harness.get_sepsis_risk(patient) or float("nan")) == pytest.approx(
                    replayed, abs=1e-4, nan_ok=True
                )


def test_withdrawing_the_first_value_moves_the_start_of_the_stay(create_harness):
    retained = hl7.build_results(790, **hl7.NORMAL_VITALS)
    first, withdrawn = (
        hl7.build_results(0, sent=800 + delay_minutes, status=status, heart_rate=60)
        for delay_minutes, status in enumerate("FD")
    )
    assert (
        create_harness().send_inputs(retained, first, withdrawn).get_sepsis_risk()
        == create_harness().send_inputs(retained).get_sepsis_risk()
    )


def count_steps_in_last_call(failable_inference):
    return len([inputs for name, inputs in failable_inference.calls if name == RISK.name][-1]["bins"])


def test_an_update_on_day_30_takes_two_steps_and_a_late_one_starts_at_a_checkpoint(create_harness, inference):
    failable_inference = FailableInference(inference)
    harness = create_harness(inference=failable_inference).send_inputs(
        *(hl7.build_results(60 * hour, **hl7.NORMAL_VITALS) for hour in range(720))
    )
    harness.send_inputs(hl7.build_results(60 * 720, **hl7.NORMAL_VITALS))
    assert count_steps_in_last_call(failable_inference) == 2
    harness.send_inputs(hl7.build_results(60 * 717, sent=60 * 720, order="late", lactate=2))
    assert 4 <= count_steps_in_last_call(failable_inference) <= 8


def test_a_result_dated_decades_ago_takes_a_bounded_number_of_steps(create_harness, inference):
    failable_inference = FailableInference(inference)
    harness = create_harness(inference=failable_inference).send_inputs(hl7.build_results(0, **hl7.NORMAL_VITALS))
    previous_risk = harness.get_sepsis_risk()
    harness.send_inputs(hl7.build_results(-20_000_000, sent=1, **hl7.SEPTIC_VITALS))
    assert count_steps_in_last_call(failable_inference) < 100 and harness.get_sepsis_risk() == pytest.approx(
        previous_risk, abs=1e-5
    )
