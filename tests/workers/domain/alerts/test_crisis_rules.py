"""The default crisis limits, and the monitor artefacts that must not page."""

from datetime import datetime

import pytest

from tests.support import hl7
from tests.support.hl7 import NORMAL_VITALS, build_results
from tocsin.config.settings import Settings

NO_MODELS = {"risks": {name: {"enabled": False} for name in Settings().policy.risks}}
STABLE = NORMAL_VITALS | {"diastolic_bp": 64, "mean_bp": 83}
FLUSH = {"systolic_bp": 298, "diastolic_bp": 292, "mean_bp": 295}
ZEROING = {"systolic_bp": 22, "diastolic_bp": 19, "mean_bp": 20}


@pytest.fixture
def harness(create_harness):
    return create_harness(**NO_MODELS)


def get_page_seconds(harness):
    pages = (event for event in harness.get_events("alert") if event["page"] and event["type"] != "alert.escalated")
    return [(datetime.fromisoformat(page["time"]) - hl7.START).total_seconds() for page in pages]


def send_readings(harness, readings, interval_s=60, status="R"):
    return harness.send_inputs(
        *(build_results(index * interval_s / 60, status=status, **row) for index, row in enumerate(readings))
    )


LIMIT_CASES = {
    "heart_rate": ([0, 35, 160], [36, 159]),
    "mean_bp": ([55], [56]),
    "systolic_bp": ([70], [71]),
    "spo2": ([85], [86]),
    "respiratory_rate": ([0, 45], [6, 44]),
    "pao2": ([45], [46]),
    "paco2": ([70], [69]),
    "fibrinogen": ([100], [101]),
    "inr": ([5], [4.9]),
    "ionized_calcium": ([0.78, 1.6], [0.79]),
    "troponin_i": ([10], [9]),
}


def test_each_default_limit_pages_at_its_boundary_value(harness):
    cases = [(name, value) for name, groups in LIMIT_CASES.items() for group in groups for value in group]
    harness.send_inputs(*(build_results(0, f"{name}-{value}", **{name: value}) for name, value in cases))
    paged = {
        event["patient"] for event in harness.get_events("alert") if event["page"] and event["condition"] != "news2"
    }
    assert paged == {
        f"GH/{name}-{value}" for name, (critical_values, _) in LIMIT_CASES.items() for value in critical_values
    }


@pytest.mark.parametrize(
    ("name", "minutes", "later_value", "expected"),
    [
        ("hemoglobin", 180, 9.3, ["hemoglobin 9.3 g/dL has fallen from 12.5 in 3 h"]),
        ("hemoglobin", 180, 6, ["hemoglobin 6 g/dL is at or below 6.5 and has fallen from 12.5 in 3 h"]),
        ("hemoglobin", 180, 9.5, []),
        ("hemoglobin", 49 * 60, 8, []),
        ("platelets", 180, 45, ["platelets 45 10*3/uL has fallen from 260 in 3 h"]),
    ],
)
def test_a_steep_fall_alerts(harness, name, minutes, later_value, expected):
    harness.send_inputs(
        build_results(0, hemoglobin=12.5, platelets=260), build_results(minutes, **{name: later_value}), batch_size=1
    )
    assert [reason for event in harness.get_events("alert") for reason in event["reasons"]] == expected


def test_correcting_the_earlier_value_retracts_a_fall(harness):
    harness.send_inputs(
        build_results(0, hemoglobin=14),
        build_results(60, hemoglobin=9),
        build_results(0, sent=62, status="C", hemoglobin=9.4),
    )
    assert harness.get_alert_transitions("critical_hemoglobin") == ["raised", "retracted"]


def test_fall_percent_is_rejected_for_a_measurement_without_a_series():
    with pytest.raises(ValueError, match="sodium: fall_percent applies only to hemoglobin and platelets"):
        Settings(critical_values={"sodium": {"fall_percent": 10}})


@pytest.mark.parametrize(
    ("name", "unit", "series", "condition"),
    [("glucose", "mmol/L", [2.5], "critical_glucose"), ("creatinine", "umol/L", [100, 126.5], "kdigo_kidney_injury")],
)
def test_a_limit_applies_to_values_in_si_units(harness, name, unit, series, condition):
    harness.send_inputs(
        *(hl7.build_oru(hl7.build_obx(name, value, unit=unit), minutes=60 * hour) for hour, value in enumerate(series))
    )
    assert harness.get_alert_transitions(condition) == ["raised"]


@pytest.mark.parametrize("status", ["R", "F"])
@pytest.mark.parametrize("artefact", [FLUSH, ZEROING])
def test_a_flushed_or_zeroed_arterial_line_does_not_page(harness, status, artefact):
    send_readings(harness, [STABLE, STABLE | artefact, STABLE | artefact, STABLE], status=status).advance_to(60)
    assert harness.get_events("alert") == []


@pytest.mark.parametrize("artefact", [STABLE | {"heart_rate": 0}, {"heart_rate": 0}, {"mean_bp": 30}])
def test_a_single_artefact_does_not_page(harness, artefact):
    assert send_readings(harness, [STABLE, artefact, STABLE]).advance_to(60).get_events("alert") == []


@pytest.mark.parametrize(
    ("arrest", "expected_delay_s"),
    [
        ({"heart_rate": 0} | ZEROING, 0),
        ({"heart_rate": 0, "spo2": 60}, 0),
        ({"heart_rate": 0}, 30),
        (STABLE | {"systolic_bp": 62, "diastolic_bp": 30, "mean_bp": 41}, 30),
        (STABLE | ZEROING, 90),
        (STABLE | {"heart_rate": 0}, 90),
    ],
)
def test_an_unverified_arrest_pages_before_unverified_persist_s(harness, arrest, expected_delay_s):
    send_readings(harness, [STABLE, *[arrest] * 12], interval_s=10)
    assert get_page_seconds(harness) == [10 + expected_delay_s]
    assert [event["priority"] for event in harness.get_events("alert") if event["page"]] == ["critical"]


def test_an_unverified_arrest_pages_after_the_confirmation_timeout(create_harness, database_url):
    harness = send_readings(create_harness(database_url, **NO_MODELS), [STABLE, {"heart_rate": 0}]).advance_to(3)
    (event,) = harness.get_events("alert")
    assert (event["type"], event["version"], get_page_seconds(harness)) == ("alert.raised", 1, [135])


def test_an_unverified_worsening_is_debounced_and_pages_after_the_confirmation_timeout(harness):
    harness.send_inputs(build_results(0, heart_rate=165)).submit_action("acknowledge", 1)
    harness.send_inputs(
        *(build_results(minute, status="R", heart_rate=rate) for minute, rate in {2: 0, 3: 166, 4: 0}.items())
    )
    assert get_page_seconds(harness.advance_to(6)) == [0, 315]


def test_resolving_does_not_discard_an_unconfirmed_worsening(harness):
    harness.send_inputs(build_results(0, heart_rate=165), build_results(1, status="R", heart_rate=0)).submit_action(
        "resolve", 2
    )
    assert get_page_seconds(harness.advance_to(3)) == [0, 135]


def test_a_value_that_oscillates_around_its_limit_pages_once(harness):
    send_readings(harness, [{"mean_bp": value} for value in (54, 57, 55, 58, 53, 70)], status="F")
    assert harness.get_alert_transitions("critical_mean_bp") == ["raised", "resolved"]


@pytest.mark.parametrize(("heart_rate", "expected"), [(170, []), (240, ["raised"]), (0, ["raised"])])
def test_an_infant_pages_only_outside_its_own_range(harness, heart_rate, expected):
    assert (
        harness.send_inputs(build_results(0, born="20260101", heart_rate=heart_rate)).get_alert_transitions(
            "critical_heart_rate"
        )
        == expected
    )


@pytest.mark.parametrize(
    ("name", "expected_minutes"),
    [
        ("asystole-only", [60]),
        ("hypotension-only", [60]),
        ("potassium-rising", [6, 120]),
        ("ventilated-then-arrest", [360, 366]),
    ],
)
def test_each_crisis_of_the_case_files_pages_as_critical(harness, shared_data, name, expected_minutes):
    harness.send_inputs((shared_data / "cases" / "alerts" / f"{name}.hl7").read_bytes())
    pages = [event for event in harness.get_events("alert") if event["page"] and event["type"] != "alert.escalated"]
    times = {datetime.fromisoformat(page["time"]) for page in pages if page["priority"] == "critical"}
    assert sorted((time.hour - 8) * 60 + time.minute for time in times) == expected_minutes
