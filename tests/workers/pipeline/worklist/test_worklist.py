from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import hl7
from tests.support.harness import ALWAYS_PNEUMOTHORAX, FailableInference
from tests.support.images import build_dicom
from tests.support.views import get_worklist_view
from tocsin.config.settings import Settings
from tocsin.domain.worklist import sort_studies
from tocsin.store.studies import WorklistPosition
from tocsin.tools import worklist_simulation

NEVER_CRITICAL = {"pneumothorax": {"threshold": 1}}
TIER_AND_URGENCY_LISTS = st.lists(
    st.tuples(st.sampled_from(["stat", "critical", "routine", "routine"]), st.none() | st.floats(0, 50)), max_size=12
)


@given(TIER_AND_URGENCY_LISTS, st.integers(-1, 6))
def test_ranking_never_delays_a_stat_overdue_or_unscored_study_behind_a_later_routine_one(
    tiers_and_urgencies, overdue_before
):
    arrivals = [
        WorklistPosition(str(index), index, *tier_and_urgency)
        for index, tier_and_urgency in enumerate(tiers_and_urgencies)
    ]
    ranked = sort_studies(arrivals[::-1], overdue_before)
    assert sorted(ranked, key=lambda position: position.arrived) == arrivals
    for arrival_index, position in enumerate(arrivals):
        ranked_index, later_urgent_count = (
            ranked.index(position),
            sum(other.tier != "routine" for other in arrivals[arrival_index + 1 :]),
        )
        if position.tier == "stat":
            assert ranked_index <= arrival_index
        elif position.tier == "routine" and (position.urgency is None or position.arrived <= overdue_before):
            assert ranked_index == arrival_index + later_urgent_count


def get_worklist_tiers(harness):
    return [(study["patient"][3:], study["tier"]) for study in get_worklist_view(harness.context, 0)["studies"]]


def build_study(patient, minutes=0, **tags):
    return build_dicom(minutes=minutes, PatientID=patient, AccessionNumber=f"A{patient}", **tags)


def test_order_priority_acuity_and_waiting_time_change_a_studys_position(create_harness, database_url, backbones):
    harness = create_harness(database_url, findings=NEVER_CRITICAL).send_inputs(
        *(build_study(patient, minute) for minute, patient in enumerate("abcd"))
    )
    assert [patient for patient, _ in get_worklist_tiers(harness)] == list("abcd")
    harness.send_inputs(
        hl7.build_results(5, "c", **hl7.SEPTIC_VITALS), hl7.build_order("d", "Ad", minutes=5, priority="S")
    )
    assert [patient for patient, _ in get_worklist_tiers(harness)] == list("dcab")
    assert get_worklist_tiers(harness.advance_to(80.5)) == [
        ("d", "stat"),
        ("a", "overdue"),
        ("c", "routine"),
        ("b", "routine"),
    ]
    assert [(event["patient"], event["tier"], event["position"]) for event in harness.worklist_events[-1:]] == [
        ("GH/a", "overdue", 2)
    ]
    assert len({event["id"] for event in harness.worklist_events}) == len(harness.worklist_events) == 7


def test_only_a_final_report_or_a_cancellation_clears_a_study(create_harness, backbones):
    harness = create_harness(findings=ALWAYS_PNEUMOTHORAX).send_inputs(
        hl7.build_order("b", "Ab"), build_study("a"), build_study("b")
    )
    harness.send_inputs(
        hl7.build_report("Clear.", 5, "a", "P", "Aa"), hl7.build_report("Clear.", 5, "someone", "F", "Aa")
    )
    assert sorted(get_worklist_tiers(harness)) == [("a", "critical"), ("b", "critical")]
    harness.send_inputs(
        hl7.build_report("Clear.", 6, "a", "F", "Aa"), hl7.build_order("b", "Ab", minutes=6, control="CA")
    )
    assert get_worklist_tiers(harness) == [] and {event["cause"] for event in harness.worklist_events[-2:]} == {
        "reported",
        "cancelled",
    }
    assert get_worklist_tiers(harness.send_inputs(hl7.build_report("Clear.", 7, "a", "W", "Aa"))) == [("a", "critical")]


def test_unscored_chest_studies_are_listed_and_priors_and_other_body_parts_are_not(
    create_harness, inference, backbones
):
    failable_inference = FailableInference(inference)
    harness = create_harness(inference=failable_inference, findings=NEVER_CRITICAL)
    harness.send_inputs(
        build_study("blank", pixels=np.zeros((64, 64), np.uint8)),
        build_study("old", -3000),
        build_study("knee", BodyPartExamined="KNEE"),
    )
    failable_inference.is_available = False
    assert get_worklist_tiers(harness.send_inputs(build_study("waiting", 1))) == [
        ("blank", "routine"),
        ("waiting", "routine"),
    ]
    assert get_worklist_tiers(harness.send_inputs(hl7.build_report("Clear.", 6, "waiting", "F", "Awaiting"))) == [
        ("blank", "routine")
    ]


def test_a_study_follows_a_merge_and_is_removed_after_a_patient_mismatch(create_harness, backbones):
    harness = (
        create_harness(findings=NEVER_CRITICAL)
        .send_inputs(build_study("a"), build_study("b", 1))
        .send_inputs(hl7.build_merge("a", "z", 2), hl7.build_order("other", "Ab"))
    )
    assert get_worklist_tiers(harness) == [("z", "routine")]


def test_fifo_wait_matches_the_erlang_c_formula_and_ranking_preserves_the_mean_wait():
    images = [
        worklist_simulation.LabelledImage(frozenset(labels), dict.fromkeys(labels, 0.5), labels)
        for labels in (["pneumothorax"], ["edema"], [])
    ]
    parameters = worklist_simulation.SimulationParameters(
        study_count=60_000,
        reader_count=2,
        utilization=0.7,
        read_minutes=5,
        pneumothorax_fraction=0.04,
        normal_fraction=0.5,
        stat_fraction=0.1,
    )
    fifo, ranked, _ = worklist_simulation.compute_wait_metrics(
        *worklist_simulation.simulate_reading(images, parameters, Settings().policy, seed=0)
    )
    assert fifo["mean_wait_minutes"] == pytest.approx(5 * 0.7**2 / (1 - 0.7**2), rel=0.08)
    assert ranked["mean_wait_minutes"] == pytest.approx(fifo["mean_wait_minutes"], rel=0.05)
    assert ranked["pneumothorax_wait_minutes"] < fifo["pneumothorax_wait_minutes"] / 2.5


def test_stat_orders_come_first_in_every_reading_order():
    images = [
        worklist_simulation.LabelledImage(frozenset(labels), {}, []) for labels in (["pneumothorax"], ["edema"], [])
    ]
    fifo_waits, stat_waits = (
        worklist_simulation.simulate_reading(
            images,
            worklist_simulation.SimulationParameters(2000, 2, 0.9, 5, 0.04, 0.5, stat_fraction),
            Settings().policy,
            0,
        )[0]
        for stat_fraction in (0, 0.3)
    )
    for order in worklist_simulation.READING_ORDERS[:2]:
        assert np.quantile(stat_waits[order], 0.4) < np.quantile(fifo_waits[order], 0.4)
    assert np.array_equal(*(stat_waits[order] for order in worklist_simulation.READING_ORDERS[:2]))


def test_resampled_waits_vary_only_if_the_images_of_a_class_differ():
    parameters = worklist_simulation.SimulationParameters(1000, 2, 0.85, 5, 0.1, 0.5, 0.1)
    found, missed, other, normal = (
        worklist_simulation.LabelledImage(frozenset(labels), dict.fromkeys(positives, 0.5), positives)
        for labels, positives in (
            (["pneumothorax"], ["pneumothorax"]),
            (["pneumothorax"], []),
            (["edema"], ["edema"]),
            ([], []),
        )
    )
    constant, varying = (
        list(
            islice(
                worklist_simulation.iterate_resampled_wait_ratios(
                    [found, second, other, normal], parameters, Settings().policy
                ),
                10,
            )
        )
        for second in (found, missed)
    )
    assert set(constant) == {1} and min(varying) < 0.7 < 1.3 < max(varying)
