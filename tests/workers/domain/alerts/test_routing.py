"""Which route each page goes to, and which destinations receive it."""

from datetime import datetime

import pytest
from pydantic import ValidationError
from sqlalchemy import select

from tests.support import hl7
from tests.support.harness import ALWAYS_PNEUMOTHORAX
from tests.support.hl7 import NORMAL_VITALS, build_adt, build_results
from tests.support.images import build_dicom
from tocsin.config.settings import Settings
from tocsin.domain.policy.model import Policy
from tocsin.store import tables
from tocsin.store.outbox import OutboxRow
from tocsin.tools.doctor.route_checks import check_routes

NO_MODELS = {"risks": {name: {"enabled": False} for name in Settings().policy.risks}}
LIVE_PNEUMOTHORAX = {
    "mode": "live",
    "findings": ALWAYS_PNEUMOTHORAX | {"pneumothorax": {"threshold": 1e-4, "calibrated": True}},
    "complications": {"pneumothorax": {"calibrated": True}},
}
MEDIUM = NORMAL_VITALS | {"heart_rate": 135}
CRITICAL = MEDIUM | {"respiratory_rate": 22, "spo2": 88}
WARD_ADMISSION = build_adt("A01", 0, location="WEST^1")


def build_pager(*routes, events=("page",)):
    return {"type": "webhook", "url": "http://127.0.0.1:9", "secret": "a" * 44, "events": events, "routes": routes}


def get_pages(harness, condition=None):
    return [
        f"{(datetime.fromisoformat(event['time']) - hl7.START).total_seconds() / 60:g} {event['route']}"
        for event in harness.get_events("alert")
        if event["page"] and condition in (None, event["condition"])
    ]


def get_queued_events(harness, destination):
    query = select(*(tables.outbox.c[name] for name in OutboxRow._fields)).order_by("id")
    with harness.database.read() as transaction:
        rows = transaction.fetch_rows(query.where(tables.outbox.c.destination == destination))
    return [f"{event.type[6:]} {event.route}" for event in (OutboxRow(*row).decode_event() for row in rows)]


def test_an_image_alert_pages_radiology_and_escalates_through_the_bedside(create_harness, backbones):
    harness = create_harness(**LIVE_PNEUMOTHORAX).send_inputs(build_dicom()).advance_to(60)
    assert get_pages(harness) == ["0 radiology", "5 bedside", "10 charge_nurse", "15 on_call_doctor"]


def test_a_report_that_confirms_an_acknowledged_image_pages_the_bedside(create_harness, backbones):
    destinations = {"reading": build_pager("radiology", events=["alert"]), "ward": build_pager("bedside")}
    harness = create_harness(destinations=destinations, **LIVE_PNEUMOTHORAX).send_inputs(build_dicom())
    harness.submit_action("acknowledge", 2).send_inputs(hl7.build_report("Large right pneumothorax.", 10))
    page = harness.get_events("alert")[-1]
    assert (page["page"], page["state"], page["version"]) == (True, "open", 3)
    assert page["notified_routes"] == ["radiology", "bedside"]
    harness.submit_action("resolve", 12)
    assert get_queued_events(harness, "ward") == ["updated bedside"]
    assert get_queued_events(harness, "reading") == ["raised radiology", "acknowledged radiology", "resolved bedside"]


def test_an_acknowledgement_of_one_image_does_not_cover_a_second_critical_one(create_harness, backbones):
    harness = create_harness(**LIVE_PNEUMOTHORAX).send_inputs(build_dicom()).send_inputs(build_dicom(minutes=2))
    harness.submit_action("acknowledge", 3, version=1).advance_to(6)
    assert get_pages(harness) == ["0 radiology", "5 bedside"]


@pytest.mark.parametrize("other_destinations", [{}, {"record": build_pager(events=["alert"])}])
def test_a_site_that_lists_only_the_bedside_still_gets_image_pages_and_escalations(
    create_harness, backbones, other_destinations
):
    destinations = {"pager": build_pager("bedside"), **other_destinations}
    harness = create_harness(destinations=destinations, **LIVE_PNEUMOTHORAX).send_inputs(build_dicom()).advance_to(6)
    fallback_pages = [] if other_destinations else ["escalated charge_nurse"]
    assert get_queued_events(harness, "pager") == ["raised bedside", *fallback_pages]


def test_a_rise_in_priority_pages_the_new_route_with_its_own_escalation(create_harness):
    rule = {"conditions": ["news2"], "min_priority": "critical", "route": "outreach", "escalate_to": ["icu_doctor"]}
    harness = create_harness(routing={"rules": [rule]}, **NO_MODELS).send_inputs(build_results(0, **MEDIUM))
    harness.submit_action("acknowledge", 1).send_inputs(build_results(2, **CRITICAL)).advance_to(60)
    assert get_pages(harness) == ["0 bedside", "2 outreach", "7 icu_doctor"]


@pytest.mark.parametrize(("unit", "expected_pages"), [("EAST", ["1 bedside", "3 east_desk"]), ("NORTH", ["1 bedside"])])
def test_a_transfer_pages_an_acknowledged_alert_only_if_its_route_changes(create_harness, unit, expected_pages):
    harness = create_harness(routing={"rules": [{"units": ["East"], "route": "east_desk"}]}, **NO_MODELS)
    harness.send_inputs(WARD_ADMISSION, build_results(1, potassium=7)).submit_action("acknowledge", 2)
    assert get_pages(harness.send_inputs(build_adt("A02", 3, location=f"{unit}^1"))) == expected_pages
    assert [event["version"] for event in harness.get_events("alert")] == [1, 2, 3]


@pytest.mark.parametrize(
    ("rule", "expected_pages"),
    [
        ({"route": "bedside"}, []),
        ({"route": "outreach"}, ["1 outreach"]),
        ({"route": "bedside", "escalate_to": ["outreach"]}, ["1 bedside"]),
    ],
)
def test_a_page_covers_only_alerts_with_the_same_routes(create_harness, rule, expected_pages):
    harness = create_harness(routing={"rules": [{"conditions": ["news2"], **rule}]}, **NO_MODELS)
    harness.send_inputs(build_results(0, lactate=5), build_results(1, **MEDIUM))
    assert get_pages(harness, "news2") == expected_pages


def test_a_covered_alert_pages_when_its_covering_alert_takes_another_route(create_harness, backbones):
    rule = {"conditions": ["news2"], "min_priority": "critical", "route": "outreach"}
    findings = ALWAYS_PNEUMOTHORAX | {"pneumothorax": {"enabled": False}, "consolidation": {"threshold": 1e-5}}
    harness = create_harness(routing={"rules": [rule], "images": ""}, findings=findings, **NO_MODELS)
    harness.send_inputs(build_results(0, **MEDIUM)).send_inputs(build_dicom(minutes=1))
    harness.send_inputs(build_results(2, **CRITICAL))
    assert (get_pages(harness, "news2"), get_pages(harness, "consolidation")) == (
        ["0 bedside", "2 outreach"],
        ["2 bedside"],
    )


@pytest.mark.parametrize(("minutes", "expected_pages"), [(0, []), (1, ["2 bedside"])])
def test_acknowledging_one_page_does_not_silence_a_critical_alert_that_it_did_not_list(
    create_harness, minutes, expected_pages
):
    first_values = {"mean_bp": 40} | (CRITICAL if minutes == 0 else {})
    harness = create_harness(**NO_MODELS).send_inputs(build_results(0, **first_values), build_results(1, **CRITICAL))
    assert get_pages(harness) == ["0 bedside"] and len(harness.get_events("alert.raised")) == 2
    assert get_pages(harness.submit_action("acknowledge", 2, "critical_mean_bp"), "news2") == expected_pages


def test_the_last_route_escalates_to_the_others(create_harness):
    harness = create_harness(routing={"rules": [{"route": "on_call_doctor"}]}, **NO_MODELS)
    harness.send_inputs(build_results(0, potassium=7)).advance_to(60)
    assert get_pages(harness) == ["0 on_call_doctor", "5 bedside", "10 charge_nurse"]


@pytest.mark.parametrize(
    ("route", "expected_pages"), [("bedside", ["1 bedside"]), ("renal", ["1 bedside", "200 renal"])]
)
def test_an_icu_page_covers_a_repeat_only_on_its_own_route(create_harness, tmp_path, route, expected_pages):
    database_url = f"sqlite:///{tmp_path}/tocsin.db"
    harness = create_harness(database_url, **NO_MODELS)
    harness.send_inputs(build_adt("A01", 0), build_results(1, platelets=15)).submit_action("acknowledge", 2)
    harness.send_inputs(build_results(60, platelets=30))
    rerouted = create_harness(database_url, routing={"rules": [{"route": route}]}, **NO_MODELS)
    rerouted.send_inputs(build_results(200, platelets=16))
    assert get_pages(harness) + get_pages(rerouted) == expected_pages


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"routing": {"images": "radiology"}}, "the route radiology"),
        ({"routing": {"rules": [{"route": "renal"}]}}, "the route renal"),
        ({"units": {"ICU": {"lifecycle": {"route": "icu_desk"}}}}, "the route icu_desk"),
        ({"routing": {"rules": [{"conditions": ["potasium"], "route": "bedside"}]}}, "potasium: unknown condition"),
    ],
)
def test_a_first_route_without_a_destination_or_an_unknown_condition_is_an_error(settings, message):
    with pytest.raises(ValidationError, match=message):
        Settings(mode="live", destinations={"pager": build_pager("bedside")}, **settings)


def test_a_policy_that_was_stored_without_routing_keeps_its_routes_and_serialization():
    policy = Policy(routing={"images": ""}, units={"ICU": {"routing": {"rules": [{"route": "icu_desk"}]}}})
    stored_values = {key: value for key, value in policy.dump_settings().items() if key != "routing"}
    stored_policy = Policy.from_complete(stored_values)
    assert "routing" not in stored_policy.model_dump()
    assert stored_policy.get_unit_policy("ICU").routing.images == ""


def test_a_site_that_omits_radiology_has_a_policy_without_routing_on_every_unit():
    units = {"ICU": {"profile": "icu"}}
    policy = Settings(destinations={"pager": build_pager("bedside")}, units=units).policy
    assert policy.policy_version == Policy(routing={"images": ""}, units=units).policy_version
    assert policy.get_unit_policy("ICU").routing.images == ""


def test_doctor_names_the_routes_that_fall_back():
    escalations, images = check_routes(Settings(destinations={"pager": build_pager("bedside")}))
    assert "charge_nurse, on_call_doctor" in escalations.detail and "X-ray alerts page bedside" in images.detail
    assert list(check_routes(Settings(destinations={"pager": build_pager()}))) == []
