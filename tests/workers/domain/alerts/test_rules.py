import pytest

from tests.support import hl7
from tests.support.hl7 import NORMAL_VITALS, build_results
from tocsin.domain.alerts.news2 import get_points
from tocsin.store.tables import bus_records

# Both boundaries of every band on the Royal College of Physicians' chart.
NEWS2_BANDS = {
    "respiratory_rate": {8: 3, 9: 1, 11: 1, 12: 0, 20: 0, 21: 2, 24: 2, 25: 3},
    "spo2": {91: 3, 92: 2, 93: 2, 94: 1, 95: 1, 96: 0},
    "systolic_bp": {90: 3, 91: 2, 100: 2, 101: 1, 110: 1, 111: 0, 219: 0, 220: 3},
    "heart_rate": {40: 3, 41: 1, 50: 1, 51: 0, 90: 0, 90.4: 0, 90.5: 1, 110: 1, 111: 2, 130: 2, 131: 3},
    "temperature": {35.0: 3, 35.1: 1, 36.0: 1, 36.1: 0, 38.0: 0, 38.1: 1, 39.0: 1, 39.1: 2},
    "gcs": {14: 3, 15: 0},
    "fio2": {21: 0, 24: 2},
    "oxygen_flow": {0: 0, 0.5: 2},
}


@pytest.mark.parametrize("name", NEWS2_BANDS)
def test_news2_points(name):
    assert {value: get_points(name, value) for value in NEWS2_BANDS[name]} == NEWS2_BANDS[name]


def test_one_alert_is_raised_updated_and_resolved(harness):
    changes = [
        {},
        {"heart_rate": 135},
        {"heart_rate": 138},
        {"heart_rate": 135, "spo2": 90, "respiratory_rate": 30},
        {"heart_rate": 115, "spo2": 94},
        {},
    ]
    harness.send_inputs(*(build_results(minute, **NORMAL_VITALS | change) for minute, change in enumerate(changes)))
    events = [event for event in harness.get_events("alert") if event["condition"] == "news2"]
    assert [(event["type"], event["priority"], event["version"], event["time"][11:16]) for event in events] == [
        ("alert.raised", "medium", 1, "08:01"),
        ("alert.updated", "critical", 2, "08:03"),
        ("alert.resolved", "critical", 3, "08:05"),
    ]
    assert events[0]["reasons"] == ["NEWS2 at least 3: heart rate 135 /min (+3)"]
    assert events[0]["rank"] < events[1]["rank"] and len({event["alert_id"] for event in events}) == 1


def test_missing_data_never_resolves_an_alert(harness):
    harness.send_inputs(build_results(0, respiratory_rate=35), build_results(600, heart_rate=70, spo2=99))
    assert harness.get_alert_transitions("news2") == ["raised"]
    assert "respiratory_rate" in harness.get_events("risk")[-1]["news2"]["missing"]
    assert harness.send_inputs(build_results(610, respiratory_rate=14)).get_alert_transitions("news2") == [
        "raised",
        "resolved",
    ]


def test_insufficient_data_gives_a_status_and_no_risk(harness):
    (event,) = harness.send_inputs(build_results(0, sodium=140)).events
    assert (event["status"], event["risks"]["sepsis"]["6h"], event["news2"]) == ("too_little_data", None, None)


def test_adult_scores_are_not_applied_to_a_child(harness):
    (event,) = harness.send_inputs(build_results(0, born="20250101", heart_rate=140, respiratory_rate=34)).events
    assert (event["status"], event["news2"]) == ("not_adult", None)


def test_values_older_than_the_maximum_age_do_not_alert(harness):
    assert (
        harness.send_inputs(build_results(0, sent=7 * 1440, potassium=7, **hl7.SEPTIC_VITALS)).get_alert_history() == []
    )


@pytest.mark.parametrize(
    ("value_text", "alert_count"), [("6.5", 1), ("6.4", 0), ("2.5", 1), (">9", 1), ("<7", 0), ("<2", 1)]
)
def test_critical_values(harness, value_text, alert_count):
    assert len(harness.send_inputs(build_results(0, potassium=value_text)).get_alert_history()) == alert_count


def test_a_critical_value_is_not_masked_by_a_normal_one_with_the_same_time(harness):
    harness.send_inputs(
        build_results(0, order="Z", potassium=4),
        build_results(0, order="A", potassium=7),
        build_results(0, order="ZZ", potassium=4.1),
    )
    assert harness.get_alert_transitions("critical_potassium") == ["raised"]


def test_the_sepsis_model_alerts_for_septic_values_and_not_for_normal_ones(harness):
    for hour in range(12):
        septic_values = hl7.SEPTIC_VITALS | {"wbc": 24, "lactate": 3.8, "fio2": 60} if hour > 5 else NORMAL_VITALS
        harness.send_inputs(
            build_results(60 * hour, "ill", **septic_values), build_results(60 * hour, "well", **NORMAL_VITALS)
        )
    assert [entry for entry in harness.get_alert_history("sepsis") if entry[0] != "updated"] == [
        ("raised", "GH/ill", "sepsis")
    ]


def get_alert_topics(harness):
    with harness.database.read() as transaction:
        rows = transaction.fetch_rows(bus_records.select().where(bus_records.c.topic.like("tocsin.alerts%")))
    return {(row.topic, b'"condition":"sepsis"' in row.value) for row in rows}


@pytest.mark.parametrize(
    ("mode", "calibrated", "rule_topic", "model_topic"),
    [("shadow", True, ".shadow", ".shadow"), ("live", False, "", ".shadow"), ("live", True, "", "")],
)
def test_in_live_mode_rules_always_page_and_a_model_only_if_calibrated(
    create_harness, mode, calibrated, rule_topic, model_topic
):
    other_risks = {name: {"enabled": False} for name in ("hypotension", "hypoxemia")}
    harness = create_harness(mode=mode, risks={"sepsis": {"threshold": 1e-4, "calibrated": calibrated}, **other_risks})
    harness.send_inputs(build_results(0, **hl7.SEPTIC_VITALS))
    assert get_alert_topics(harness) == {(f"tocsin.alerts{rule_topic}", False), (f"tocsin.alerts{model_topic}", True)}


def test_live_mode_supersedes_a_shadow_alert_only_on_a_new_value(create_harness):
    shadow = create_harness().send_inputs(build_results(0, potassium=7), build_results(0, "2", potassium=7))
    live = create_harness(shadow.database_url, mode="live").send_inputs(build_results(3, potassium=7.1))
    assert [(event["type"], event["mode"], event["patient"]) for event in live.get_events("alert")] == [
        ("alert.resolved", "shadow", "GH/1"),
        ("alert.raised", "live", "GH/1"),
    ]
