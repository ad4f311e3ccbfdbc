"""Pages, their acknowledgement by link and by topic, and CDS Hooks, against one live worker."""

import json
import time
import uuid
from contextlib import closing

import jsonschema
import pytest
from joserfc.jwk import KeySet
from msgspec.structs import replace
from standardwebhooks import Webhook

from tests.support import cds_hooks, hl7
from tests.support.board import RunningBoard, get_current_minute
from tests.support.cds_hooks_schemas import create_validator, parse_response
from tests.support.commands import wait_until
from tests.support.paths import ROOT
from tests.support.peers import run_http_receiver
from tocsin.adapters.bus.base import ProducerRecord
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.adapters.destinations.acknowledgement_links import LinkSigner
from tocsin.config.connections import Tls
from tocsin.config.settings import Settings
from tocsin.domain.alerts.alert import Alert, Evidence
from tocsin.domain.patients.chart import Chart
from tocsin.store.audit_queries import iterate_audit_entries
from tocsin.store.progress import is_drained
from tocsin.web.cds_hooks.cards import build_cards
from tocsin_schemas.events import AlertEvent, Priority

SECRET = "a" * 44
PUBLIC_URL = "https://tocsin.invalid"
SERVICE_PATH = "/cds-services/tocsin-alerts"
HTML = {"Accept": "text/html"}


@pytest.fixture(scope="module")
def site(tmp_path_factory, certificates):
    """A worker behind a proxy at `PUBLIC_URL`, with a pager that answers `pager_status` and two CDS clients."""
    directory, keys = tmp_path_factory.mktemp("paging"), KeySet(list(cds_hooks.KEYS.values())).as_dict(private=False)
    (directory / "keys.json").write_text(json.dumps(keys))
    tls = Tls(certificate=certificates["certificate"], key=certificates["key"]).create_context(server=True)
    with (
        run_http_receiver(lambda _: (worker.pager_status, {})) as (pager_url, received),
        run_http_receiver(lambda _: (200, {}, json.dumps(keys).encode()), tls) as (jwks_url, _),
    ):
        settings = f"""mode = "live"
page_timeout_s = 1
http.public_url = "{PUBLIC_URL}"
topics.acknowledgements = "acknowledgements"
authority_aliases = {{ "{cds_hooks.MRN_SYSTEM}" = "GH", "urn:other" = "OTHER" }}
risks.sepsis.calibrated = true
destinations.pager = {{ type = "webhook", url = "{pager_url}", secret = "{SECRET}", acknowledge_minutes = 30 }}
cds_clients.ehr = {{ issuer = "{cds_hooks.ISSUER}", jwks_url = "{jwks_url}", tls.ca = "{certificates["ca"]}" }}
cds_clients.cloud = {{ issuer = "cloud", tenant = "gh", jwks_file = "keys.json", fhir_source = "FHIR" }}
"""
        with closing(RunningBoard(directory, settings)) as worker, worker.create_client() as worker.client:
            worker.pager_status, worker.received, worker.jwks_url = 200, received, jwks_url
            yield worker


def wait_for_event(site, patient, version):
    def find_event():
        events = (Webhook(SECRET).verify(body, headers) for headers, body in site.received)
        expected = (f"GH/{patient}", "critical_potassium", version)
        return next(
            (item for item in events if (item["patient"], item["condition"], item["version"]) == expected), None
        )

    wait_until(find_event)
    return find_event()


def send_potassium(site, patient, potassium=7.0, version=1):
    site.send_inputs(hl7.build_results(get_current_minute() - 5 + version, patient, potassium=potassium))
    return wait_for_event(site, patient, version)


def get_link_path(page):
    return page["acknowledge"]["url"].removeprefix(PUBLIC_URL)


def list_audit_details(site, patient, kind):
    entries = iterate_audit_entries(site.database, site.settings, patient and f"GH/{patient}", None)
    return [entry["detail"] for entry in entries if entry["kind"] == kind]


def test_a_get_changes_and_reveals_nothing_and_one_post_acknowledges(site):
    page = send_potassium(site, "Link7")
    jsonschema.validate(page, json.loads((ROOT / "schemas/json/alert-event.v1.json").read_text()))
    path = get_link_path(page)
    responses = [site.client.get(path, headers=HTML), site.client.head(path), site.client.get(path)]
    assert responses[2].json()["outcome"] == "ready" and list_audit_details(site, "Link7", "action") == []
    responses += [site.client.post(path, json={"by": "bleep 4411"}), site.client.post(path, headers=HTML)]
    assert responses[3].status_code in (200, 202) and responses[4].status_code == 410
    assert not any(text in response.text for response in responses for text in ("Link7", "TEST", "otassium"))
    event = wait_for_event(site, "Link7", 2)
    assert (event["type"], event["by"]) == ("alert.acknowledged", "bleep 4411 (link sent to pager)")
    assert "acknowledge" not in event
    (action,) = list_audit_details(site, "Link7", "action")
    assert (action["route"], action["destination"], action["version"]) == ("bedside", "pager", 1)


def test_a_link_does_not_cover_a_worsening_and_records_a_signed_in_clinician(site):
    first_page, second_page = send_potassium(site, "worse"), send_potassium(site, "worse", 8, version=2)
    refusal = site.client.post(get_link_path(first_page))
    assert (refusal.status_code, refusal.json()["outcome"]) == (409, "changed")
    with site.create_client() as browser:
        cookie = browser.get("/login", params={"token": site.issue_token()}).headers["set-cookie"].partition(";")[0]
        form_headers = {"Cookie": cookie, "Content-Type": "application/x-www-form-urlencoded", **HTML}
        assert browser.post(get_link_path(second_page), headers=form_headers).is_success
    assert wait_for_event(site, "worse", 3)["by"] == "nurse"


def test_an_expired_altered_or_truncated_link_is_refused(site):
    page = send_potassium(site, "expired")
    event, signer = AlertEvent.model_validate(page), LinkSigner(site.database, site.settings.http)
    expired_path = signer.create_link(event, "pager", -1).url.removeprefix(PUBLIC_URL)
    altered_path = f"{get_link_path(page).rpartition('.')[0]}.{expired_path.rpartition('.')[2]}"
    paths = (expired_path, altered_path, get_link_path(page)[:-9], "/acknowledge/é")
    assert [site.client.post(path).json()["outcome"] for path in paths] == ["expired", *["invalid"] * 3]
    assert list_audit_details(site, "expired", "action") == []


def publish_acknowledgements(site, *events):
    payloads = [event if isinstance(event, bytes) else json.dumps(event).encode() for event in events]
    DatabaseBus(site.database).publish([ProducerRecord("acknowledgements", None, payload) for payload in payloads])
    wait_until(lambda: is_drained(site.database, site.settings))
    details = [
        item for item in list_audit_details(site, None, "input") if item["origin"].startswith("acknowledgements")
    ]
    return [item["outcome"] for item in details[-len(events) :]]


def test_an_acknowledgement_event_is_applied_once_and_a_bad_one_is_quarantined(site):
    send_potassium(site, "topic")
    event = {"alert_id": send_potassium(site, "topic", 8, version=2)["alert_id"], "version": 2, "by": "bleep 12"}
    jsonschema.validate(event, json.loads((ROOT / "schemas/json/acknowledgement.v1.json").read_text()))
    changes = ({"version": 3}, {"alert_id": "0" * 24}, {"by": " "}, {"status": "declined"}, {"comment": "\0"})
    bad_events = [b"", b"\xff", *(event | change for change in changes)]
    assert publish_acknowledgements(site, *bad_events, event | {"version": 1}) == ["quarantined"] * 7 + ["used"]
    assert list_audit_details(site, "topic", "decision")[-1]["decisions"] == {
        "critical_potassium": "changed_since_seen"
    }
    assert publish_acknowledgements(site, event, b"\xef\xbb\xbf" + json.dumps(event).encode()) == ["used", "duplicate"]
    assert wait_for_event(site, "topic", 3)["by"] == "bleep 12"


def test_an_undelivered_page_is_reported_until_it_is_delivered(site):
    def get_warnings():
        with viewer.stream("GET", "/events") as stream:
            line = next(line for line in stream.iter_lines() if line.startswith("data:"))
        return [text for text in json.loads(line[5:])["warnings"] if "not reached pager" in text]

    with site.create_client("viewer") as viewer:
        site.pager_status = 503
        try:
            message = hl7.build_results(get_current_minute(), "late", potassium=7)
            DatabaseBus(site.database).publish([ProducerRecord(site.settings.topics.hl7, None, message)])
            wait_until(get_warnings)
            assert 'tocsin_overdue_pages{destination="pager"} 1.0' in viewer.get("/metrics").text
        finally:
            site.pager_status = 200
        wait_until(lambda: not get_warnings())
        assert 'tocsin_late_pages_total{destination="pager"} 0.0' not in viewer.get("/metrics").text
    assert any(item.get("overdue_s") for item in list_audit_details(site, "late", "delivery"))


def call_service(site, body, **claims):
    token = cds_hooks.create_token(PUBLIC_URL + SERVICE_PATH, **claims)
    return site.client.post(SERVICE_PATH, json=body, headers={"Authorization": f"Bearer {token}"})


def get_discovery(site, token):
    return site.client.get("/cds-services", headers={"Authorization": f"Bearer {token}"})


@pytest.mark.parametrize("algorithm", ["ES384", "RS384"])
def test_discovery_accepts_a_token_once(site, algorithm):
    token = cds_hooks.create_token([f"{PUBLIC_URL}/cds-services"], {"alg": algorithm, "jku": site.jwks_url})
    (service,) = parse_response(get_discovery(site, token), "CDSHooksServices")["services"]
    assert (service["hook"], f"/cds-services/{service['id']}") == ("patient-view", SERVICE_PATH)
    assert "jti has been used" in get_discovery(site, token).json()["detail"]


def test_a_token_that_breaks_a_rule_is_refused_with_that_rule(site):
    now, audience = time.time(), f"{PUBLIC_URL}/cds-services"
    cases = [
        ({}, {"iss": "other"}, "iss and tenant"),
        ({}, {"iss": "cloud", "tenant": "another hospital"}, "iss and tenant"),
        ({}, {"aud": PUBLIC_URL + SERVICE_PATH}, "aud must be"),
        ({}, {"exp": now - 120}, "exp is in the past"),
        ({}, {"exp": now + 86400}, "exp is more than"),
        ({}, {"iat": now + 600}, "in the future"),
        *(({}, {name: None}, name) for name in ("iss", "aud", "exp", "iat", "jti")),
        *(({name: None}, {}, name) for name in ("kid", "typ")),
        ({"kid": "retired"}, {}, "kid is not"),
        ({"kid": "RS384"}, {}, "signature"),
        ({"jku": f"{site.jwks_url}/other"}, {}, "jku"),
        ({"alg": "none"}, {}, "alg"),
        ({"alg": "HS256"}, {}, "alg"),
    ]
    tokens = [(cds_hooks.create_token(audience, header, **claims), message) for header, claims, message in cases]
    one, other = (cds_hooks.create_token(audience).rpartition(".") for _ in range(2))
    tokens += [(f"{one[0]}.{other[2]}", "signature"), ("W10.e30.", "token"), (site.issue_token(), "not a JWT")]
    for token, message in tokens:
        response = get_discovery(site, token)
        assert response.status_code == 401 and message in response.json()["detail"], (message, response.text)
    assert site.client.post(SERVICE_PATH, json=cds_hooks.build_request("1")).status_code == 401


def test_patient_view_has_cards_for_live_alerts_and_calibrated_risks_and_is_audited(site):
    now = get_current_minute()
    site.send_inputs(*(hl7.build_results(now - minutes, "cards", **hl7.NORMAL_VITALS) for minutes in (130, 70, 1)))
    send_potassium(site, "cards")
    site.send_inputs(hl7.build_merge("retired", "cards", now))
    alert_card, risk_card = parse_response(call_service(site, cds_hooks.build_request("retired")))["cards"]
    assert alert_card["indicator"] == "critical" and "not acknowledged" in alert_card["summary"]
    assert alert_card["links"][0]["url"] == f"{PUBLIC_URL}/patient?key=GH%2Fcards"
    assert risk_card["indicator"] == "info"
    assert "%" in risk_card["summary"] and "hypotension" not in risk_card["summary"]
    (view,) = list_audit_details(site, "cards", "view")
    assert (view["by"], view["cards"][0]) == ("Practitioner/7 (in ehr)", alert_card["uuid"])
    for change in ({"source": {}}, {"detail": None}, {"links": []}, {"indicator": "high"}, {"title": "Sepsis"}):
        assert not create_validator("CDSHooksResponse").is_valid({"cards": [alert_card | change]})


def test_a_doubtful_patient_or_a_patient_portal_gets_no_cards(site):
    send_potassium(site, "known")
    site.send_inputs(hl7.build_results(get_current_minute(), "9", potassium=4).replace(b"^GH^", b"^OTHER^"))
    own, other = (
        {"system": system, "value": value} for system, value in ((cds_hooks.MRN_SYSTEM, "known"), ("urn:other", "9"))
    )
    cases = [
        (cds_hooks.build_request("nobody"), "unknown_patient"),
        (cds_hooks.build_request("known", identifier=[{"value": "known"}]), "unknown_patient"),
        (cds_hooks.build_request("known", identifier=[own | {"use": "old"}]), "unknown_patient"),
        (cds_hooks.build_request("known", identifier=[own | {"value": "newborn"}, own]), "unknown_patient"),
        (cds_hooks.build_request("known", identifier=[own, other]), "ambiguous_patient"),
        (cds_hooks.build_request("known", birthDate="1990-01-01"), "birth_date_differs"),
        (cds_hooks.build_request("known", user="Patient/e1"), "not_a_clinician"),
    ]
    for body, reason in cases:
        response = parse_response(call_service(site, body))
        assert (response["cards"], response["extension"]["tocsin.no-cards"]["reason"]) == ([], reason)
    body = cds_hooks.build_request("known")
    invalid_bodies = [
        body | {"prefetch": {"patient": None}},
        cds_hooks.build_request("known", id="e2"),
        body | {"hook": "x"},
    ]
    assert [call_service(site, item).status_code for item in invalid_bodies] == [412, 400, 422]


def test_a_patient_id_resolves_without_prefetch_only_in_the_clients_own_source(site):
    patient_id = str(uuid.uuid4())
    body = cds_hooks.build_request("indexed", id=patient_id)
    body["context"]["patientId"] = patient_id
    send_potassium(site, "indexed")
    site.send_inputs(json.dumps(body.pop("prefetch")["patient"]).encode())
    assert call_service(site, body).status_code == 412
    assert call_service(site, body, iss="cloud", tenant="gh").json()["cards"][0]["indicator"] == "critical"
    body["prefetch"] = cds_hooks.build_request("another number", id=patient_id)["prefetch"]
    response = call_service(site, body, iss="cloud", tenant="gh").json()
    assert response["extension"]["tocsin.no-cards"]["reason"] == "ambiguous_patient"


def test_a_quoted_note_stays_text_in_a_card_and_stale_risks_have_no_numbers():
    text = "Note: [see](https://a.invalid) <b>www.a.invalid\n# *now* " + "long " * 50
    evidence = Evidence("note", "note", time.time(), text, Priority.HIGH, 1)
    alert = Alert("a", "GH/1", "GH/1", "bleeding", "live", Priority.HIGH, 0, (evidence,))
    settings = Settings(risks={"sepsis": {"calibrated": True, "made_for": None}})
    cards = build_cards(
        Chart("GH/1"), [alert, replace(alert, condition="stroke", mode="shadow")], settings, time.time()
    )
    create_validator("CDSHooksResponse").validate({"cards": cards})
    alert_card, risk_card = cards
    assert r"\[see\](https\://a.invalid) \<b\>www\.a.invalid \# \*now\*" in alert_card["detail"]
    assert risk_card["summary"] == "Risks are unknown: no current vital signs"
