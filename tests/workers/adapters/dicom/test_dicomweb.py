"""Orthanc behind a proxy that refuses or delays chosen studies, as an archive with per-study permissions does."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest
from pydicom.uid import generate_uid

from tests.support import hl7
from tests.support.commands import run_cli
from tests.support.images import build_dicom
from tests.workers.adapters.dicom.test_peers import build_reference, ingest_references, orthanc, upload_instance  # noqa: F401
from tocsin.adapters.dicom import dicomweb

TIMEOUT_S = 1


@pytest.fixture
def archive(orthanc, create_harness, tmp_path, backbones):  # noqa: F811
    statuses = {}

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            status = statuses.get(self.path.split("/")[3])
            if status == "hang":
                time.sleep(2 * TIMEOUT_S)
            elif status == "throttle":
                self.send_response(429)
                self.send_header("Retry-After", "120")
                self.end_headers()
            elif status:
                self.send_error(status)
            else:
                headers = {"Accept": self.headers["Accept"]}
                response = httpx.get(orthanc + self.path, headers=headers, auth=("a", "b"), trust_env=False)
                self.send_response(response.status_code)
                self.send_header("Content-Type", response.headers["Content-Type"])
                self.end_headers()
                self.wfile.write(response.content)

        def log_message(self, *_):
            pass

    def add_studies(*study_statuses):
        uids = [generate_uid() for _ in study_statuses]
        statuses.update(zip(uids, study_statuses, strict=True))
        for uid in uids:
            upload_instance(orthanc, build_dicom(StudyInstanceUID=uid))
        ingest_references(harness, *(build_reference(root, study_uid=uid) for uid in uids))
        return uids

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}/dicom-web"
        harness = create_harness(images={"inbox": tmp_path, "dicomweb": [{"url": root, "timeout_s": TIMEOUT_S}]})
        yield SimpleNamespace(harness=harness, statuses=statuses, add_studies=add_studies)
        server.shutdown()


def count_scored(archive):
    return sum(event["type"] == "study.scored" for event in archive.harness.events)


@pytest.mark.parametrize("status", [400, 403, 406, 500])
def test_failing_study_does_not_delay_the_next(archive, status):
    archive.add_studies(status, None, None)
    assert count_scored(archive) == 2 and archive.harness.quarantine_reasons == []


def test_study_is_quarantined_if_it_is_refused_while_others_are_served(archive):
    archive.add_studies(403)
    for _ in range(2):
        archive.add_studies(None)
        archive.harness.retry_pending_work()
    assert archive.harness.quarantine_reasons == [
        "the DICOMweb server answered 403 for this study, and serves other studies"
    ]


def test_nothing_is_quarantined_while_every_study_is_refused(archive):
    archive.add_studies(403, 403)
    for _ in range(3):
        archive.harness.retry_pending_work()
    archive.statuses.clear()
    archive.harness.retry_pending_work()
    assert count_scored(archive) == 2 and archive.harness.quarantine_reasons == []


def retry_until_limit(archive):
    for _ in range(dicomweb._MAX_SERVER_ERRORS):
        archive.harness.retry_pending_work()


def test_study_that_always_fails_is_dead_lettered_and_stays_on_the_worklist(archive):
    harness = archive.harness
    uid, _ = archive.add_studies(500, None)
    harness.send_inputs(hl7.build_order("1", study_uid=uid))
    retry_until_limit(archive)
    (dead_letter,) = harness.list_dead_letters()
    assert dead_letter.reason == "the DICOMweb server answered 500 for this study, and serves other studies"
    assert harness.worklist_events[-1]["study_uid"] == uid
    archive.statuses.clear()
    run_cli("dead-letters", "replay", "--all", "--db", harness.database_url)
    harness.retry_pending_work()
    assert count_scored(archive) == 2


def test_nothing_is_dead_lettered_while_every_study_fails(archive):
    (served_uid,) = archive.add_studies(None)
    archive.statuses[served_uid] = 500
    archive.add_studies(500, 500)
    retry_until_limit(archive)
    archive.statuses.clear()
    archive.harness.retry_pending_work()
    assert count_scored(archive) == 3 and not archive.harness.list_dead_letters()


def test_no_request_is_sent_before_retry_after(archive, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(dicomweb, "time", clock)
    now = 1000
    archive.add_studies("throttle", None)
    archive.statuses.clear()
    for now, expected_count in ((1119, 0), (1121, 2)):  # noqa: B007
        archive.harness.retry_pending_work()
        assert count_scored(archive) == expected_count


def test_study_that_always_times_out_does_not_starve_the_next(archive, monkeypatch):
    monkeypatch.setattr(dicomweb, "_SERVER_BACKOFF_S", 0.5)
    archive.add_studies("hang", None)
    for _ in range(2):
        time.sleep(0.6)
        archive.harness.retry_pending_work()
    assert count_scored(archive) == 1
