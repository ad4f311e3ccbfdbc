"""Alert lifecycles on an injected clock: the time, type and route of each event."""

from dataclasses import replace
from datetime import datetime

import pytest

from tests.support import hl7
from tests.support.hl7 import NORMAL_VITALS, build_results
from tests.support.images import build_dicom
from tests.support.parsing import parse_entry
from tocsin.common.clock import ArrivalTime, ManualClock
from tocsin.config.settings import Settings
from tocsin.pipeline.intake.writer import store_inputs
from tocsin.runtime.factory import create_risk_stage, create_timer_stage
from tocsin.store.audit_queries import iterate_audit_entries

NO_MODELS = {"risks": {name: {"enabled": False} for name in Settings().policy.risks}}
MEDIUM, HIGH = NORMAL_VITALS | {"heart_rate": 135}, NORMAL_VITALS | {"heart_rate": 135, "respiratory_rate": 22}
CRITICAL = HIGH | {"spo2": 88}


@pytest.fixture
def harness(create_harness):
    return create_harness(**NO_MODELS)


def get_timeline(harness, condition=None):
    """The minute and type of each event, and its route if it paged."""
    return [
        f"{(datetime.fromisoformat(event['time']) - hl7.START).total_seconds() / 60:g} {event['type'][6:]}"
        + (f" >{event['route']}" if event["page"] else "")
        for event in harness.get_events("alert")
        if condition in (None, event["condition"])
    ]


def test_an_unacknowledged_critical_alert_escalates_and_never_expires(create_harness, database_url):
    harness = (
        create_harness(database_url, **NO_MODELS)
        .send_inputs(build_results(0, potassium=7))
        .advance_to(4)
        .advance_to(7)
        .advance_to(60 * 24 * 30)
    )
    assert get_timeline(harness) == ["0 raised >bedside", "5 escalated >charge_nurse", "10 escalated >on_call_doctor"]


def test_acknowledging_stops_escalation_is_audited_and_lets_it_expire(harness):
    harness.send_inputs(build_results(0, potassium=7)).submit_action(
        "acknowledge", 7, version=1, comment="Repeat sent"
    ).advance_to(60 * 49)
    assert get_timeline(harness) == ["0 raised >bedside", "5 escalated >charge_nurse", "7 acknowledged", "2880 expired"]
    assert [(event["by"], event["comment"]) for event in harness.get_events("alert.ack")] == [("nurse", "Repeat sent")]
    rows = [
        row["detail"]
        for row in iterate_audit_entries(harness.database, harness.settings, "GH/1", None)
        if row["kind"] == "alert"
    ]
    assert [(row["by"], row["cause"]) for row in rows[1:]] == [
        ("tocsin", "not_acknowledged"),
        ("nurse", "acknowledged"),
        ("tocsin", "no_longer_confirmed"),
    ]
    assert [event["version"] for event in harness.get_events("alert")] == [1, 2, 3, 4]


def test_a_condition_that_is_still_present_does_not_expire(harness):
    harness.send_inputs(*(build_results(60 * hour, **MEDIUM) for hour in range(0, 100, 4)))
    assert get_timeline(harness) == ["0 raised >bedside"]


def test_a_critical_snooze_is_capped_and_ends_with_a_page(harness):
    harness.send_inputs(build_results(0, potassium=7)).submit_action("snooze", 1, minutes=240).advance_to(37)
    assert get_timeline(harness) == [
        "0 raised >bedside",
        "1 snoozed",
        "31 updated >bedside",
        "36 escalated >charge_nurse",
    ]


@pytest.mark.parametrize("verb", ["acknowledge", "snooze"])
def test_worsening_pages_again(harness, verb):
    harness.send_inputs(build_results(0, **MEDIUM)).submit_action(verb, 1, minutes=60).send_inputs(
        build_results(5, **MEDIUM), build_results(10, **CRITICAL)
    )
    assert get_timeline(harness)[2:] == ["10 updated >bedside"] and harness.get_events("alert")[-1]["state"] == "open"
    harness.submit_action("acknowledge", 11, version=2)
    assert len(get_timeline(harness)) == 3


def test_a_flapping_value_is_suppressed_for_an_hour_unless_it_is_worse(harness):
    vitals_by_minute = {
        0: MEDIUM,
        10: NORMAL_VITALS,
        20: MEDIUM,
        30: NORMAL_VITALS,
        40: HIGH,
        50: NORMAL_VITALS,
        100: HIGH,
        115: HIGH,
    }
    harness.send_inputs(*(build_results(minute, **vitals) for minute, vitals in vitals_by_minute.items()))
    assert get_timeline(harness) == [
        "0 raised >bedside",
        "10 resolved",
        "40 raised >bedside",
        "50 resolved",
        "115 raised >bedside",
    ]


def test_a_recurring_critical_condition_is_not_suppressed(harness):
    harness.send_inputs(
        build_results(0, potassium=7, **CRITICAL),
        build_results(2, potassium=4, **NORMAL_VITALS),
        build_results(4, potassium=7, **CRITICAL),
    )
    assert (
        harness.get_alert_transitions("news2")
        == harness.get_alert_transitions("critical_potassium")
        == ["raised", "resolved", "raised"]
    )


def test_a_note_that_a_clinician_resolved_stays_resolved_and_a_new_one_alerts(harness, backbones):
    harness.send_inputs(hl7.build_note("Echo shows tamponade.")).submit_action("resolve", 1).send_inputs(
        hl7.build_merge("9", "1", 200)
    )
    assert get_timeline(harness) == ["0 raised >bedside", "1 resolved"]
    assert get_timeline(harness.send_inputs(hl7.build_note("Recurrent tamponade.", 201, number="N2")))[2:] == [
        "201 raised >bedside"
    ]


def test_thresholds_and_routes_are_those_of_the_current_unit(create_harness):
    units = {"icu": {"lifecycle": {"route": "icu_desk"}, "critical_values": {"sodium": {"low": 110}}}}
    harness = create_harness(units=units, profile="ward", **NO_MODELS).send_inputs(
        hl7.build_adt("A01", 0), build_results(1, sodium=115, **MEDIUM)
    )
    harness.send_inputs(hl7.build_adt("A02", 2, location="ICU^5"), hl7.build_adt("A02", 3, location="WARD^1"))
    assert get_timeline(harness, "news2") == ["1 raised >icu_desk", "2 updated", "3 updated >bedside"]
    assert get_timeline(harness, "critical_sodium") == ["3 raised >bedside"]


@pytest.mark.parametrize(
    ("unit", "message"),
    [
        ({"mode": "live"}, "cannot be overridden"),
        ({"findings": {"mass": {}}}, "must also be configured"),
        ({"news2": {"x": 1}}, "no such key"),
    ],
)
def test_unit_overrides_are_validated(unit, message):
    with pytest.raises(ValueError, match=message):
        Settings(units={"ICU": unit})


def test_a_unit_does_not_enable_a_condition_that_the_site_disabled():
    assert "sepsis" not in Settings(units={"ICU": {}}, **NO_MODELS).policy.get_unit_policy("ICU").risks


def test_comfort_care_closes_alerts_and_raises_none_until_it_ends(create_harness, tmp_path):
    (tmp_path / "codes.csv").write_text("code,maps_to\nCMO,comfort_care\n")
    harness = create_harness(code_map=tmp_path / "codes.csv", **NO_MODELS)
    start_message, end_message = (
        hl7.build_oru(hl7.build_segment("OBX", f2="NM", f3="CMO", f5=value), minutes=minutes)
        for value, minutes in ((1, 1), (0, 3))
    )
    harness.send_inputs(build_results(0, **MEDIUM), start_message, build_results(2, **HIGH), end_message)
    assert get_timeline(harness) == ["0 raised >bedside", "1 resolved", "3 raised >bedside"]


def test_sepsis_a_consolidation_and_a_fever_are_one_story_and_one_page(create_harness, backbones):
    findings = {name: {"enabled": False} for name in Settings().policy.findings} | {
        "consolidation": {"threshold": 1e-5}
    }
    harness = create_harness(risks={"sepsis": {"threshold": 1e-4}}, findings=findings, routing={"images": ""})
    harness.send_inputs(build_results(0, **NORMAL_VITALS)).send_inputs(build_dicom(minutes=2)).send_inputs(
        hl7.build_note("Febrile overnight.", 4)
    )
    events = harness.get_events("alert")
    assert get_timeline(harness) == ["0 raised >bedside", "2 raised", "4 updated"]
    assert events[-1]["story"]["conditions"] == ["sepsis", "consolidation", "fever"]
    assert [event["story"]["rank"] for event in events] == sorted({event["story"]["rank"] for event in events})
    assert get_timeline(harness.submit_action("resolve", 6, "sepsis"))[3:] == ["6 resolved", "6 updated >bedside"]


def test_a_supporting_mention_raises_no_alert_and_separate_stories_page_separately(harness, backbones):
    assert get_timeline(harness.send_inputs(hl7.build_note("Febrile overnight."))) == []
    assert get_timeline(harness.send_inputs(build_results(1, potassium=7, **CRITICAL))) == ["1 raised >bedside"] * 2


def test_timer_events_are_independent_of_the_batch_size(create_harness):
    payloads = [build_results(0, potassium=7), *(build_results(minute, "2", **HIGH) for minute in range(1, 40, 3))]
    unbatched, batched = (
        create_harness(**NO_MODELS).send_inputs(*payloads, batch_size=batch_size) for batch_size in (1, 1000)
    )
    assert sorted(get_timeline(unbatched)) == sorted(get_timeline(batched)) and len(get_timeline(unbatched)) == 6


def test_after_downtime_only_conditions_that_are_still_present_page(harness):
    clock = ManualClock(hl7.get_time(0).timestamp())
    context = replace(harness.context, clock=clock)
    stages = (create_risk_stage(context), create_timer_stage(context))

    def process_at(minutes, **payloads):
        clock.advance_to(hl7.get_time(minutes).timestamp())
        inputs = [
            parse_entry(payload, ArrivalTime(hl7.get_time(int(sent[1:])).timestamp()))
            for sent, payload in payloads.items()
        ]
        store_inputs(harness.database, context.audit_log, inputs)
        while any([stage.process_batch() for stage in stages]):  # noqa: C419
            pass
        harness.replay.run_until_idle()
        return {
            patient: [
                f"{event['type'][6:]} {event['priority']} {event['page']}"
                for event in harness.get_events("alert")
                if event["patient"] == f"GH/{patient}"
            ]
            for patient in ("recovered", "transient", "persistent")
        }

    process_at(0, m0=build_results(0, "recovered", **CRITICAL))
    process_at(
        120,
        m10=build_results(10, "transient", **CRITICAL),
        m11=build_results(11, "persistent", **CRITICAL),
        m12=build_results(12, "recovered", **NORMAL_VITALS),
    )
    process_at(
        120.1, m20=build_results(20, "transient", **NORMAL_VITALS), m21=build_results(21, "persistent", **MEDIUM)
    )
    assert process_at(121) == {
        "recovered": ["raised critical True", "resolved critical False"],
        "transient": [],
        "persistent": ["raised medium True"],
    }
    assert harness.get_events("alert")[-1]["cause"] == "still_true_after_catching_up"


def test_a_destination_receives_only_the_pages_of_its_routes(create_harness):
    pager = {
        "type": "webhook",
        "url": "http://127.0.0.1:9",
        "secret": "a" * 44,
        "events": ["page"],
        "routes": ["charge_nurse"],
    }
    harness = create_harness(
        mode="live", destinations={"pager": pager}, topics={"paged_routes": ["bedside", "on_call_doctor"]}, **NO_MODELS
    )
    assert harness.send_inputs(build_results(0, potassium=7)).submit_action("acknowledge", 7).undelivered_counts == {
        "pager": 1
    }
