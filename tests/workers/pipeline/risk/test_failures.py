"""A failure in any phase of the risk stage dead-letters only the fact that caused it."""

import pytest

from tests.support import hl7
from tests.support.failures import fail_when
from tests.support.hl7 import NORMAL_VITALS, build_results
from tocsin.domain.alerts.engine import AlertEngine
from tocsin.domain.patients.chart_updater import ChartUpdater
from tocsin.domain.patients.facts import Visit
from tocsin.domain.patients.merge_group import MergeGroup
from tocsin.store import charts


def get_dead_letter_keys(harness):
    return [(dead_letter.stage, dead_letter.subject) for dead_letter in harness.list_dead_letters()]


FAILING_CALLS = {
    "fold": (MergeGroup, "apply_fact", lambda _, stored: isinstance(stored.fact, Visit)),
    "decide": (AlertEngine, "apply_assessment", lambda _, assessment, __: isinstance(assessment.stored.fact, Visit)),
    "save": (
        charts,
        "save_charts",
        lambda _, changed_charts, __: any(chart.encounter.number for chart in changed_charts),
    ),
}


@pytest.mark.parametrize("phase", FAILING_CALLS)
def test_a_failing_fact_is_dead_lettered_and_the_same_patient_still_alerts(create_harness, database_url, phase):
    other_messages = [build_results(2, str(bed), **NORMAL_VITALS) for bed in range(3, 9)]
    harness = create_harness(database_url)
    with fail_when(*FAILING_CALLS[phase]):
        harness.send_inputs(
            build_results(0, **NORMAL_VITALS),
            hl7.build_adt("A02", 1),
            *other_messages,
            build_results(2, potassium=7),
            build_results(2, "2", potassium=7),
        )
    assert harness.get_alert_history() == [("raised", f"GH/{patient}", "critical_potassium") for patient in "12"]
    assert get_dead_letter_keys(harness) == [("risk", "GH/1")] and "pending" not in harness.outcome_counts
    assert len(harness.get_events("risk")) == 9


def test_a_crisis_pages_even_if_no_fact_can_be_folded_into_the_chart(harness):
    harness.send_inputs(hl7.build_adt("A01", 0), build_results(1, **NORMAL_VITALS))
    with fail_when(ChartUpdater, "apply_results", lambda updater, *_: updater.chart.model_state.risk_version > 0):
        harness.send_inputs(build_results(2, potassium=7), build_results(3, potassium=7.1))
    (page,) = harness.get_events("alert")
    assert (page["page"], page["condition"], page["location"]) == (True, "critical_potassium", "ICU^4^B")
    assert get_dead_letter_keys(harness) == [("risk", "GH/1")] * 2
