"""HTTP latency of each page and API route, on a worker that runs every role."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from statistics import median
from typing import Any

import httpx
from sqlalchemy import select

from tests.benchmarks.rows import Row, compare_with_limit
from tests.benchmarks.site_data import NOTES_PATIENT
from tests.support import cds_hooks
from tocsin.adapters.destinations.acknowledgement_links import LinkSigner
from tocsin.config.settings import Settings
from tocsin.store.database import Database
from tocsin.store.tables import alert_events, images
from tocsin_schemas.events import AlertEvent

REQUEST_COUNT, _MAX_MEDIAN_MS = 20, 200
_VIEWS = (
    "/handover?unit=ICU1",
    "/alerts?unit=",
    "/alert?alert_id={alert_id}",
    "/search?q=icu+{number}",
    "/patient?key={patient}",
    "/patient?key={patient}&hours=168",
    "/summary?key={notes_patient}",
    "/note?key={notes_patient}&name={note}",
    "/audit?key={patient}",
    "/audit?key={patient}&about=critical_potassium",
    "/worklist",
)
"""Each is both a page and an API route."""
_GET_PATHS = (
    *("/?unit=", "/wall?unit=ICU1", "/worklist/study?uid=2.25.{number}", *_VIEWS),
    *(f"/api{path}" for path in ("/ward?unit=", "/study?uid=2.25.{number}", *_VIEWS)),
    *("/api/film?uid={image_uid}", "/api/ground?uid={image_uid}&phrase=effusion", "/readyz", "/metrics"),
)

Case = dict[str, Any]
"""The identifiers for one request."""
_POST_BODIES: dict[str, Callable[[Case], dict[str, Any]]] = {
    "alerts/feedback": lambda case: {"alert_id": case["alert_id"], "useful": True},
    "alerts/actions": lambda case: {"verb": "resolve", "alerts": {case["alert_id"]: 2**30}},
    "patient/directives": lambda case: {"patient": case["patient"], "spo2_scale": 2},
    "patient/exclusions": lambda case: {"patient": case["patient"], "condition": "sepsis", "reason": "r", "hours": 1},
    "patient/exclusions/revoke": lambda case: {"patient": case["patient"], "condition": "sepsis"},
    "study/read": lambda case: {"study_uid": f"2.25.{case['number']}"},
    "reprocess": lambda case: {"patient": case["patient"]},
}


def _list_cases(client: httpx.Client, settings: Settings, database: Database) -> list[Case]:
    beds = [bed for bed in client.get("/api/ward").json()["beds"] if bed["alerts"]][: 2 * REQUEST_COUNT]
    lines = client.get("/api/summary", params={"key": NOTES_PATIENT}).json()["summary"]["lines"]
    citation = next(citation for line in lines for citation in line["citations"])
    signer, events = LinkSigner(database, settings.http), []
    with database.read() as transaction:
        (image_uid,) = transaction.fetch_column(select(images.c.sop_uid).where(images.c.event.is_not(None)))
        # A link acknowledges another bed's alert, because an old alert expires as soon as it is acknowledged.
        for paged_bed in beds[1::2]:
            is_paged_alert = alert_events.c.alert_id == paged_bed["alerts"][0]["alert_id"]
            events_query = select(alert_events.c.body).where(is_paged_alert).order_by(alert_events.c.version)
            events.append(AlertEvent.model_validate_json(transaction.fetch_column(events_query)[-1]))
    return [
        {
            "patient": bed["patient"],
            "number": bed["patient"].partition("/")[2],
            "alert_id": bed["alerts"][0]["alert_id"],
            "link": signer.create_link(event, "pager", 3600).url,
            "notes_patient": NOTES_PATIENT,
            "note": citation["file"],
            "image_uid": image_uid,
        }
        for bed, event in zip(beds[::2], events, strict=False)
    ]


def _call_cds_hook(client: httpx.Client, case: Case) -> httpx.Response:
    url = str(client.base_url.join("/cds-services/tocsin-alerts"))
    request = cds_hooks.build_request(case["number"], birthDate="1960")
    return client.post(url, json=request, headers={"Authorization": f"Bearer {cds_hooks.create_token(url)}"})


def measure_route[Input](
    name: str, send_request: Callable[[Input], httpx.Response], inputs: Iterable[Input]
) -> Iterator[Row]:
    latencies_ms = []
    for request_input in inputs:
        start_time = time.perf_counter()
        send_request(request_input).raise_for_status()
        latencies_ms.append(1000 * (time.perf_counter() - start_time))
    yield compare_with_limit(f"{name}, median ms", median(latencies_ms), _MAX_MEDIAN_MS)
    yield Row(f"{name}, slowest ms", max(latencies_ms))


def measure_requests(client: httpx.Client, settings: Settings, database: Database) -> Iterator[Row]:
    cases = _list_cases(client, settings, database)

    def send_get(path: str, case: Case) -> httpx.Response:
        return client.get(path.format(**case))

    def send_post(path: str, case: Case) -> httpx.Response:
        return client.post(f"/api/{path}", json=_POST_BODIES[path](case))

    for path in _GET_PATHS:
        yield from measure_route("GET " + re.sub(r"\?[^&]*|=\{\w+\}", "", path), partial(send_get, path), cases)
    yield from measure_route("CDS Hooks patient-view", partial(_call_cds_hook, client), cases)
    yield from measure_route("POST /acknowledge", lambda case: client.post(case["link"]), cases)
    for path in _POST_BODIES:
        yield from measure_route(f"POST /api/{path}", partial(send_post, path), cases)
