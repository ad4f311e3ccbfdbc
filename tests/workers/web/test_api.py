import html
import re
import time

import httpx
import pytest

from tests.support import hl7
from tests.support.board import get_current_minute
from tests.support.commands import run_cli, run_cli_json, wait_until
from tests.support.images import build_dicom
from tocsin.store.audit_queries import iterate_audit_entries
from tocsin.store.discrepancies import DiscrepancyRow, replace_discrepancies

PAGES = (
    "/",
    "/wall",
    "/handover",
    "/search?q=one",
    "/alerts",
    "/alert?alert_id=1",
    "/worklist",
    "/discrepancies",
    "/audit",
    "/operations",
    "/patient?key=GH/1",
    "/summary?key=GH/1",
    "/note?key=GH/1&name=x",
    "/events",
)


def raise_alert(board, patient):
    board.send_inputs(hl7.build_results(get_current_minute(), patient, potassium=7))
    (story,) = board.create_client("viewer").get("/api/patient", params={"key": f"GH/{patient}"}).json()["stories"]
    return {alert["alert_id"]: alert["version"] for alert in story["alerts"]}


@pytest.mark.parametrize("credentials", ["none", "wrong", "expired"])
def test_every_route_requires_authentication(board, credentials):
    token = {"wrong": "tocsin_x", "expired": board.issue_token("admin", expires=time.time() - 1)}.get(credentials)
    client = httpx.Client(
        base_url=board.url, headers={"Authorization": f"Bearer {token}"} if token else {}, trust_env=False
    )
    routes = [
        (method, path)
        for path, methods in client.get("/api/openapi.json").json()["paths"].items()
        for method in methods
    ]
    assert len(routes) > 12
    assert {
        client.request(method, path, json={}).status_code
        for method, path in [*routes, *(("get", page) for page in PAGES)]
    } == {401}
    assert client.get("/login", params={"token": token or ""}).status_code == 401


def test_commands_require_their_role(board):
    action = {"verb": "acknowledge", "alerts": raise_alert(board, "roles")}
    assert board.create_client("viewer").post("/api/alerts/actions", json=action).status_code == 403
    assert board.create_client("clinician").post("/api/quarantine/replay", json={"input_id": 1}).status_code == 403
    (alert,) = (
        board.create_client("clinician", name="on call").post("/api/alerts/actions", json=action).json()["alerts"]
    )
    assert (alert["state"], alert["acknowledged_by"]) == ("acknowledged", "on call")


def test_session_requires_csrf_header_and_is_revoked_with_its_token(board):
    (created_token,) = run_cli_json("token", "create", "locum", "--role", "clinician", "--config", board.config_path)
    client, action = board.create_client(), {"verb": "snooze", "alerts": raise_alert(board, "cookie")}
    cookie = client.get(created_token["link"]).headers["set-cookie"].lower()
    assert "httponly" in cookie and "samesite=lax" in cookie and created_token["token"].lower() not in cookie
    assert client.post("/api/alerts/actions", json=action).status_code == 401
    assert client.post("/api/alerts/actions", json=action, headers={"X-Tocsin": "1"}).status_code == 200
    assert all(
        created_token["token"].encode() not in path.read_bytes() for path in board.directory.iterdir() if path.is_file()
    )
    run_cli("token", "revoke", "locum", "--config", board.config_path)
    assert client.get("/").status_code == 401


@pytest.mark.parametrize(
    ("claims", "status"),
    [
        ({}, 200),
        ({"groups": ["porters"]}, 403),
        ({"groups": ["staff"], "userinfo": {"groups": ["icu"]}}, 200),
        ({"groups": [], "userinfo": {"groups": ["icu"], "sub": "another user"}}, 503),
        ({"groups": [], "userinfo": None}, 503),
        ({"userinfo": None}, 200),
        ({"aud": "another application"}, 401),
        ({"iss": "https://another.example"}, 401),
        ({"nonce": "of another sign-in"}, 401),
        ({"exp": 1}, 401),
    ],
)
def test_oidc_login_validates_claims(board, claims, status):
    client, default_claims = board.create_client(), {"preferred_username": "night.doctor", "groups": ["staff", "icu"]}
    callback_url = client.post(client.get("/login/oidc").headers["location"], json=default_claims | claims).headers[
        "location"
    ]
    assert board.create_client().get(callback_url).status_code == 401
    page = client.get(callback_url, follow_redirects=True)
    assert page.status_code == status and ("night.doctor, clinician" in page.text) == (status == 200)


@pytest.mark.parametrize(
    ("return_path", "expected"),
    [
        ("/patient?key=GH%2F1&hours=6", "/patient?key=GH%2F1&hours=6"),
        *(
            (path, "/")
            for path in ("https://other.example", "//other.example", "/\\other.example", "/\t/other.example")
        ),
    ],
)
def test_login_returns_only_to_a_local_path(board, return_path, expected):
    client = board.create_client()
    token_response = client.get("/login", params={"token": board.issue_token(), "next": return_path})
    provider_url = client.get("/login/oidc", params={"next": return_path}).headers["location"]
    callback_url = client.post(provider_url, json={"preferred_username": "night", "groups": ["icu"]}).headers[
        "location"
    ]
    assert token_response.headers["location"] == client.get(callback_url).headers["location"] == expected


def test_acknowledging_a_version_from_before_a_worsening_conflicts(board):
    client, now = board.create_client("clinician"), get_current_minute()
    board.send_inputs(hl7.build_results(now - 2, "worse", heart_rate=140))
    (seen_alert,) = client.get("/api/patient", params={"key": "GH/worse"}).json()["stories"][0]["alerts"]
    board.send_inputs(hl7.build_results(now - 1, "worse", spo2=85, respiratory_rate=30))
    assert (
        client.post(
            "/api/alerts/actions",
            json={"verb": "acknowledge", "alerts": {seen_alert["alert_id"]: seen_alert["version"]}},
        ).status_code
        == 409
    )


def test_patient_views_are_audited_and_decisions_are_explained(board):
    board.send_inputs(hl7.build_note("No tamponade.", get_current_minute(), "viewed"))
    client = board.create_client("viewer", name="curious")
    for headers in ({}, {"X-Tocsin-Refresh": "1"}, {}):
        client.get("/patient", params={"key": "GH/viewed"}, headers=headers)
    views = [
        row["detail"]
        for row in iterate_audit_entries(board.database, board.settings, "GH/viewed", None)
        if row["kind"] == "view"
    ]
    assert views == [{"page": "patient", "by": "curious"}] * 2
    (line,) = client.get("/api/audit", params={"key": "GH/viewed", "about": "tamponade"}).json()["lines"]
    assert line["text"] == "no alert: the note denies it"


def test_markup_in_messages_is_escaped(board):
    markup, now = "<img src=x onerror=alert(1)>'\"", get_current_minute()
    unmapped_segment = hl7.build_segment("OBX", f2="NM", f3=f"{markup}^{markup}", f5=1)
    board.send_inputs(
        hl7.build_adt("A01", now, markup, location=markup, f5=markup),
        hl7.build_note(f"Tamponade {markup}", now, markup),
        hl7.build_oru(unmapped_segment, minutes=now, patient=markup),
        images=[build_dicom(PatientID=markup, AccessionNumber=markup[:16], minutes=now)],
    )
    client = board.create_client("admin")
    for path in ("/", "/alerts", "/worklist", "/audit", "/operations", "/patient", "/wall", "/handover", "/search"):
        response = client.get(path, params={"key": f"GH/{markup}", "unit": markup, "q": markup})
        assert "&lt;img src=x" in response.text and "<img src=x" not in response.text, path
        assert (
            "default-src 'self'" in response.headers["content-security-policy"]
            and response.headers["cache-control"] == "no-store"
        )


def test_comfort_care_closes_alerts_which_still_accept_feedback(board):
    client, (alert_id,) = board.create_client("clinician"), raise_alert(board, "comfort")
    assert client.post("/api/patient/directives", json={"patient": "GH/comfort", "comfort_care": True}).json() == {
        "applied": True
    }
    patient_view = client.get("/api/patient", params={"key": "GH/comfort"}).json()
    assert patient_view["stories"] == [] and patient_view["closed"][0]["cause"] == "comfort_care"
    assert client.post("/api/alerts/feedback", json={"alert_id": alert_id, "useful": False}).status_code == 204
    assert client.post("/api/alerts/actions", json={"verb": "resolve", "alerts": {alert_id: 1}}).status_code == 409


def test_operations_shows_a_quarantined_input_and_replays_it(board):
    board.send_inputs(b"not HL7")
    client = board.create_client("admin")
    quarantined_input = wait_until(lambda: client.get("/api/operations").json()["quarantine"])[0]
    assert client.post("/api/quarantine/replay", json={"input_id": quarantined_input["id"]}).json() == {
        "outcome": "quarantined",
        "reason": quarantined_input["reason"],
    }


def test_oversized_body_is_rejected(board):
    assert board.create_client("admin").post("/api/alerts/actions", content=b" " * 200_000).status_code == 413


def test_summary_links_citations_and_applies_topic_weights(board):
    board.send_inputs(
        hl7.build_note(
            "<b>Marked ptosis</b> was seen today. The creatinine is 3 and rising.", get_current_minute(), "noted"
        )
    )
    client = board.create_client("viewer")
    page = client.get("/patient", params={"key": "GH/noted"}).text
    link = html.unescape(re.search(r'href="(/note[^"]*)">The creatinine', page)[1])
    assert '<mark id="cited">The creatinine is 3 and rising.</mark>' in client.get(link).text
    assert "Ptosis" in page and "<b>Marked" not in page + client.get(link).text
    filtered_page = client.get("/summary", params={"key": "GH/noted", "topic": ["", "nephrology=off"]}).text
    assert "ptosis" in filtered_page and "creatinine" not in filtered_page
    assert client.get("/api/summary", params={"key": "GH/noted", "reader": "nobody"}).status_code == 404


def test_openapi_document_keeps_published_names_and_describes_every_response(board):
    document = board.create_client().get("/api/openapi.json").json()
    assert {"Acting", "Feedback", "Directive", "Marking", "Replaying"} <= document["components"]["schemas"].keys()
    operations = [operation for methods in document["paths"].values() for operation in methods.values()]
    assert {
        "act_api_alerts_actions_post",
        "get_film_api_film_get",
        "give_feedback_api_alerts_feedback_post",
        "replay_api_quarantine_replay_post",
        "set_read_api_study_read_post",
    } <= {operation["operationId"] for operation in operations}
    response_schemas = [
        content["schema"]
        for operation in operations
        if (content := operation["responses"].get("200", {}).get("content", {}).get("application/json"))
    ]
    assert len(response_schemas) >= 17 and all("$ref" in schema for schema in response_schemas)


def test_a_clinician_reviews_a_discrepancy(board):
    client, row = (
        board.create_client("clinician", name="reader"),
        DiscrepancyRow("9.9", "edema", "GH/9", "denied", 0.9, "R1", 0),
    )
    board.send_inputs(hl7.build_adt("A01", get_current_minute(), "9"))
    with board.database.write() as transaction:
        replace_discrepancies(transaction, [], [row])
    assert "9.9" in [entry["study_uid"] for entry in client.get("/api/discrepancies").json()["discrepancies"]]
    assert "study=9.9" in client.get("/discrepancies").text
    assert 'tocsin_unreviewed_discrepancies{kind="denied"} 1' in client.get("/metrics").text
    url, review = "/api/discrepancies/review", {"study_uid": "9.9", "finding": "edema", "outcome": "present"}
    assert board.create_client("viewer").post(url, json=review).status_code == 403
    assert client.post(url, json=review | {"finding": "mass"}).status_code == 404
    assert client.post(url, json=review).status_code == 204
    assert "study=9.9" not in client.get("/discrepancies").text
    assert "study=9.9" in client.get("/discrepancies?reviewed=true").text
    assert "reader: reviewed the discrepancy, and found it present" in client.get("/audit?key=GH/9").text
