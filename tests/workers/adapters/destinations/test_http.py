import base64
import json
import threading
import time

import jsonschema
import pytest
from fhir.resources.R4B.bundle import Bundle
from standardwebhooks import Webhook

from deploy.local.service import find_free_port
from tests.support import hl7
from tests.support.commands import run_cli, run_cli_json, wait_until
from tests.support.images import build_dicom
from tests.support.paths import ROOT
from tests.support.peers import run_http_receiver
from tocsin.common.clock import ManualClock
from tocsin.common.retry import RetryPolicy
from tocsin.config.connections import Tls
from tocsin.pipeline import relay
from tocsin.runtime.service import run_service
from tocsin.store import tables
from tocsin.store.audit_queries import iterate_audit_entries

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


def build_webhook_settings(url, **overrides):
    return {"type": "webhook", "url": url, "secret": SECRET, **overrides}


def parse_bodies(received):
    return [json.loads(body) for _, body in received]


def test_webhooks_are_signed_and_every_event_matches_its_published_schema(create_live_harness, backbones, certificates):
    with run_http_receiver(tls=Tls(**certificates).create_context(server=True)) as (url, received):
        harness = create_live_harness(
            pager=build_webhook_settings(url, tls=certificates, events=["alert", "risk", "study"])
        )
        assert harness.send_inputs(hl7.build_results(0, potassium=7), build_dicom()).run_relays() == {}
    events = [Webhook(SECRET).verify(body, headers) for headers, body in received]
    assert sorted(map(json.dumps, events)) == sorted(
        json.dumps(event) for event in harness.events if event["mode"] == "live"
    )
    assert [event["condition"] for event in harness.events if event["mode"] == "shadow"] == ["edema"]
    for event in events:
        jsonschema.validate(
            event, json.loads((ROOT / f"schemas/json/{event['type'].partition('.')[0]}-event.v1.json").read_text())
        )


def test_untrusted_server_receives_no_request_and_the_error_says_why(create_live_harness, certificates):
    with run_http_receiver(tls=Tls(**certificates).create_context(server=True)) as (url, received):
        harness = create_live_harness(pager=build_webhook_settings(url)).send_inputs(hl7.build_results(0, potassium=7))
        assert "verification failed: self-signed certificate" in harness.run_relays()["relay:pager"]
    assert received == []


def test_shadow_mode_neither_sends_nor_queues_events(create_live_harness):
    with run_http_receiver() as (url, received):
        destinations = {
            "pager": build_webhook_settings(url, events=["alert", "risk"]),
            "ehr": {"type": "fhir", "url": url},
        }
        shadow_harness = create_live_harness(mode="shadow", **destinations).send_inputs(
            hl7.build_results(0, potassium=7)
        )
        assert (
            shadow_harness.get_alert_history()
            and shadow_harness.run_relays()
            == {}
            == create_live_harness(shadow_harness.database_url, **destinations).run_relays()
        )
    assert received == [] and shadow_harness.undelivered_counts == {}


@pytest.mark.parametrize("status", [302, 401, 429, 500, 503])
def test_outage_retries_only_the_failed_event(create_live_harness, database_url, status):
    statuses = [200, status, 200, 200]
    with run_http_receiver(lambda _: (statuses.pop(0), {})) as (url, received):
        harness = create_live_harness(database_url, pager=build_webhook_settings(url)).send_inputs(
            *(hl7.build_results(0, patient, potassium=7) for patient in "abc")
        )
        assert str(status) in harness.run_relays()["relay:pager"]
        assert harness.run_relays() == {} == harness.undelivered_counts
    assert [event["patient"] for event in parse_bodies(received)] == ["GH/a", "GH/b", "GH/b", "GH/c"]


@pytest.mark.parametrize("status", [413, 429, 503])
def test_every_worker_waits_for_retry_after(create_live_harness, start_relay, database_url, status):
    responses = [(status, {"Retry-After": "120"}), (200, {})]
    with run_http_receiver(lambda _: responses.pop(0)) as (url, received):
        harness = create_live_harness(database_url, pager=build_webhook_settings(url))
        harness.send_inputs(hl7.build_results(0, potassium=7))
        clock = harness.database.clock = ManualClock(start_time := time.time())
        run_batch, run_other_worker_batch = start_relay(harness), start_relay(harness)
        assert run_batch() == f"the server answered {status} with Retry-After"
        clock.advance_to(start_time + 119)
        run_other_worker_batch()
        assert "Retry-After" in run_batch() and len(received) == 1
        clock.advance_to(start_time + 121)
        assert run_batch() is None and harness.undelivered_counts == {}


def test_event_that_always_gets_500_does_not_block_other_patients(create_live_harness, start_relay):
    with run_http_receiver(lambda event: (500 if event["patient"] == "GH/a" else 200, {})) as (url, _):
        harness = create_live_harness(pager=build_webhook_settings(url))
        run_batch = start_relay(harness.send_inputs(*(hl7.build_results(0, name, potassium=7) for name in "abc")))
        assert [run_batch(), run_batch()] == ["the server answered 500", None]
    assert harness.undelivered_counts == {"pager": 1}


def test_request_is_repeated_once_if_the_server_closes_the_connection(create_live_harness):
    responses = [(None, {}), (200, {})]
    with run_http_receiver(lambda _: responses.pop(0)) as (url, _):
        harness = create_live_harness(pager=build_webhook_settings(url)).send_inputs(hl7.build_results(0, potassium=7))
        assert harness.run_relays() == {} == harness.undelivered_counts


def test_a_rejected_event_blocks_only_its_patient_until_it_is_parked(create_live_harness, database_url, monkeypatch):
    monkeypatch.setattr(relay, "_REJECTION_RETRY", RetryPolicy((600,), max_attempts=2))
    rejected_events = {("GH/a", "alert.raised")}
    with run_http_receiver(
        lambda event: (422 if (event["patient"], event["type"]) in rejected_events else 200, {})
    ) as (url, received):
        harness = create_live_harness(database_url, pager=build_webhook_settings(url))
        harness.send_inputs(
            hl7.build_results(0, "a", potassium=7),
            hl7.build_results(3, "a", potassium=4),
            hl7.build_results(3, "b", potassium=7),
        ).run_relays()
        assert [event["patient"] for event in parse_bodies(received)] == ["GH/a", "GH/b"]
        with harness.database.write() as transaction:
            transaction.execute(tables.outbox.update().values(due=0))
        harness.run_relays()
        assert parse_bodies(received)[-1]["type"] == "alert.resolved" and harness.undelivered_counts == {
            "pager:parked": 1
        }
        assert "422" in run_cli_json("outbox", "list", "--db", database_url, status=1)[0]["reason"]
        rejected_events.clear()
        run_cli("outbox", "retry", "pager", "--db", database_url)
        assert harness.run_relays() == {} == harness.undelivered_counts
    rows = iterate_audit_entries(harness.database, harness.settings, None, parse_bodies(received)[0]["alert_id"])
    assert [row["kind"] for row in rows if row["detail"].get("destination") == "pager"] == ["rejection"] * 2 + [
        "delivery"
    ] * 2


def test_hung_and_unreachable_destinations_do_not_block_others(create_live_harness):
    release_event = threading.Event()
    with (
        run_http_receiver(lambda _: (release_event.wait(), (200, {}))[1]) as (hung_url, _),
        run_http_receiver() as (url, received),
    ):
        harness = create_live_harness(
            hung=build_webhook_settings(hung_url),
            dead=build_webhook_settings(f"http://127.0.0.1:{find_free_port()}"),
            pager=build_webhook_settings(url),
        )
        harness.send_inputs(*(hl7.build_results(0, patient, potassium=7) for patient in "ab"))
        settings = harness.settings.model_copy(update={"http": harness.settings.http.model_copy(update={"port": 0})})
        with run_service(settings, harness.database, ["relay"]):
            wait_until(lambda: harness.undelivered_counts == {"hung": 2, "dead": 2})
            release_event.set()
    assert len(received) == 2


def test_fhir_resources_are_valid_and_risk_updates_are_coalesced_per_hour(create_live_harness, backbones):
    patient = 'x"y'
    with run_http_receiver() as (url, received):
        harness = create_live_harness(
            ehr={"type": "fhir", "url": url, "authorization": "Bearer t", "identifier_systems": {"GH": "urn:oid:1.2"}}
        )
        harness.send_inputs(
            *(hl7.build_results(minute, patient, **hl7.NORMAL_VITALS) for minute in (1, 2, 3, 61)),
            build_dicom(minutes=62, AccessionNumber="ACC1"),
        )
        assert harness.send_inputs(hl7.build_order("2", minutes=63)).run_relays() == {}
    assert received[0][0]["Authorization"] == "Bearer t"
    for bundle in parse_bodies(received):
        Bundle.model_validate(bundle)
    resources = [entry["resource"] for bundle in parse_bodies(received) for entry in bundle["entry"]]
    risks = [resource for resource in resources if resource["resourceType"] == "RiskAssessment"]
    assert [risk["occurrenceDateTime"][11:16] for risk in risks] == ["08:03", "09:01"]
    assert risks[-1]["prediction"][0]["probabilityDecimal"] == pytest.approx(
        100 * harness.get_sepsis_risk(f"GH/{patient}")
    )
    assert risks[-1]["subject"]["identifier"] == {"system": "urn:oid:1.2", "value": patient}
    scored, withdrawn = [
        resource for resource in resources if resource.get("code", {}).get("text") == "chest film scores"
    ]
    assert {
        component["code"]["text"]: component["valueQuantity"]["value"] for component in scored["component"]
    } == harness.get_events("study")[0]["findings"]
    assert (scored["status"], withdrawn["status"], withdrawn["id"]) == ("preliminary", "entered-in-error", scored["id"])
