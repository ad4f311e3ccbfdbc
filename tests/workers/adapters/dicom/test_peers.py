"""Images from DCMTK's storescu, and from Orthanc over DICOMweb."""

import json
import socket
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import numpy as np
import pytest
from pydicom import dcmread

from deploy.local.service import find_free_port
from tests.support import hl7
from tests.support.harness import ALWAYS_PNEUMOTHORAX
from tests.support.images import build_dicom, get_sample_path
from tests.support.peers import find_executable, run_http_receiver, run_in_network_namespace
from tests.support.requirements import skip_or_fail
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.adapters.dicom import dicomweb
from tocsin.adapters.dicom.image_sources import ImageSources
from tocsin.adapters.dicom.listener import StoreServer
from tocsin.config.settings import Settings
from tocsin.pipeline.intake.parsing import Origin, parse_reference
from tocsin_schemas.events import StudyReference


@pytest.fixture
def harness(create_harness):
    return create_harness(findings=ALWAYS_PNEUMOTHORAX, sources={"PACS": {"default_authority": "GH"}})


@pytest.fixture
def start_listener(harness):
    with ExitStack() as stack:

        def start_server(limits=None, inbox=harness.directory, **listener):
            settings = Settings(
                listeners={"dicom": {"port": 0, **listener}}, limits=limits or {}, images={"inbox": inbox}
            )
            return stack.enter_context(closing(StoreServer(settings, DatabaseBus(harness.database)))).port

        yield start_server


@pytest.fixture
def storescu(tmp_path):
    def run_storescu(port, *options, content=None, called_ae_title="TOCSIN"):
        (tmp_path / "sent.dcm").write_bytes(content or build_dicom(IssuerOfPatientID=None))
        command = [
            find_executable("storescu", "dcmtk"),
            "-v",
            "-aet",
            "PACS",
            "-aec",
            called_ae_title,
            *options,
            "127.0.0.1",
            port,
            tmp_path / "sent.dcm",
        ]
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60)
        return result.stdout + result.stderr

    return run_storescu


def read_references(harness):
    return [record.value for record in DatabaseBus(harness.database).subscribe(["tocsin.studies"], "test").poll(100, 0)]


def ingest_references(harness, *payloads):
    now = hl7.get_time(5).timestamp()
    harness.replay.ingest_inputs([parse_reference(payload, Origin("test", False), now) for payload in payloads])
    return harness


def test_stored_image_alerts_under_sender_authority_and_resend_is_duplicate(
    harness, start_listener, storescu, backbones
):
    port, content = start_listener(), build_dicom(IssuerOfPatientID=None)
    assert (
        subprocess.run([find_executable("echoscu", "dcmtk"), "-aec", "TOCSIN", "127.0.0.1", str(port)]).returncode == 0
    )
    for _ in range(2):
        assert "Response (Success)" in storescu(port, content=content)
    ingest_references(harness, *read_references(harness))
    assert harness.get_alert_history() == [("raised", "GH/1", "pneumothorax")]
    assert harness.outcome_counts == {"used": 1, "duplicate": 1}


@pytest.mark.parametrize(("name", "option"), [("RG1_J2KR.dcm", "-xv"), ("RG1_UNCR.dcm", "-xi")])
def test_full_size_image_is_stored_intact_with_owner_only_permissions(harness, start_listener, storescu, name, option):
    assert "Response (Success)" in storescu(start_listener(), option, content=Path(get_sample_path(name)).read_bytes())
    (path,) = ImageSources(harness.settings).fetch_files(
        StudyReference.model_validate_json(read_references(harness)[0])
    )
    assert dcmread(path).PixelData == dcmread(get_sample_path(name)).PixelData and path.stat().st_mode & 0o077 == 0


def test_write_failure_returns_out_of_resources(harness, start_listener, storescu, tmp_path):
    (tmp_path / "a file").touch()
    assert (
        "OutOfResources" in storescu(start_listener(inbox=tmp_path / "a file" / "inbox"))
        and read_references(harness) == []
    )


def test_unauthorized_senders_and_oversized_objects_are_rejected(harness, start_listener, storescu):
    oversized = build_dicom(np.zeros((3000, 3000), np.uint16))
    outputs = [
        storescu(start_listener(allow=["192.0.2.1"])),
        storescu(start_listener(senders=["OTHER"])),
        storescu(start_listener(senders=[])),
        storescu(start_listener(), called_ae_title="WRONG"),
        storescu(start_listener({"image_bytes": 10**6}), content=oversized),
    ]
    assert ["Response (Success)" in output for output in outputs] == [False] * 5 and read_references(harness) == []
    assert "Response (Success)" in storescu(start_listener(allow=["127.0.0.0/8"], senders=["PACS"]))


def test_mutual_tls_is_required_and_idle_peer_does_not_block_others(harness, start_listener, storescu, certificates):
    port = start_listener(tls=certificates)
    assert "Response (Success)" not in storescu(port) + storescu(port, "+tla", "+cf", certificates["ca"])
    with socket.create_connection(("127.0.0.1", port)):
        assert "Response (Success)" in storescu(
            port, "+tls", certificates["key"], certificates["certificate"], "+cf", certificates["ca"]
        )
    assert len(read_references(harness)) == 1


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    plugin, directory = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so"), tmp_path_factory.mktemp("orthanc")
    if not plugin.exists():
        skip_or_fail("Orthanc's DICOMweb plugin is not installed: apt-get install orthanc orthanc-dicomweb")
    settings = {
        "StorageDirectory": str(directory),
        "IndexDirectory": str(directory),
        "Plugins": [str(plugin)],
        "DicomServerEnabled": False,
    }
    settings |= {"AuthenticationEnabled": True, "RegisteredUsers": {"a": "b"}}
    (directory / "orthanc.json").write_text(json.dumps(settings))
    with run_in_network_namespace([find_executable("Orthanc", "orthanc"), directory / "orthanc.json"], 8042) as port:
        yield f"http://127.0.0.1:{port}"


def upload_instance(orthanc, content):
    httpx.post(f"{orthanc}/instances", content=content, auth=("a", "b"), trust_env=False).raise_for_status()


def open_with_dicomweb(create_harness, root, authorization="Basic YTpi", **settings):
    harness = create_harness(findings=ALWAYS_PNEUMOTHORAX, **settings)
    images = {"inbox": harness.directory, "dicomweb": [{"url": root, "authorization": authorization}]}
    return create_harness(findings=ALWAYS_PNEUMOTHORAX, images=images, **settings)


def build_reference(location, **fields):
    return json.dumps({"location": location, **fields}).encode()


@pytest.mark.parametrize("in_url", [True, False])
def test_study_is_fetched_from_orthanc_once_available(create_harness, orthanc, backbones, in_url):
    root, uid = f"{orthanc}/dicom-web", f"1.2.{7 + in_url}"
    harness = open_with_dicomweb(create_harness, root)
    ingest_references(
        harness, build_reference(f"{root}/studies/{uid}") if in_url else build_reference(root, study_uid=uid)
    )
    assert harness.outcome_counts == {"used": 1, "pending": 1}
    for tags in ({}, {"ViewPosition": "LL"}, {"Modality": "CT"}):
        upload_instance(orthanc, build_dicom(StudyInstanceUID=uid, **tags))
    harness.retry_pending_work()
    assert sorted(event["reason"] or "" for event in harness.get_events("study")[1:]) == ["", "not a frontal view"]
    assert harness.get_alert_history() == [("raised", "GH/1", "pneumothorax")]


def test_compressed_instance_is_fetched_byte_for_byte_within_the_size_limit(create_harness, orthanc):
    content, root = Path(get_sample_path("RG1_J2KI.dcm")).read_bytes(), f"{orthanc}/dicom-web"
    upload_instance(orthanc, content)
    dataset = dcmread(get_sample_path("RG1_J2KI.dcm"))
    uids = {
        "study_uid": dataset.StudyInstanceUID,
        "series_uid": dataset.SeriesInstanceUID,
        "sop_uid": dataset.SOPInstanceUID,
    }
    (path,) = ImageSources(open_with_dicomweb(create_harness, root).settings).fetch_files(
        StudyReference(location=root, **uids)
    )
    assert path.read_bytes() == content
    limited = ingest_references(
        open_with_dicomweb(create_harness, root, limits={"image_bytes": 1000}), build_reference(root, **uids)
    )
    assert "limits.image_bytes" in limited.quarantine_reasons[0]


def test_authentication_or_connection_failure_does_not_quarantine(create_harness, orthanc):
    for root, authorization in ((f"{orthanc}/dicom-web", "Basic eDp5"), (f"http://127.0.0.1:{find_free_port()}", "")):
        harness = ingest_references(
            open_with_dicomweb(create_harness, root, authorization or "x"), build_reference(root, study_uid="1.2")
        )
        assert harness.outcome_counts == {"used": 1, "pending": 1} and "DICOMweb server" in harness.events[0]["reason"]


def test_reference_cannot_escape_its_server_by_path_or_redirect(create_harness, monkeypatch):
    monkeypatch.setattr(dicomweb, "_SERVER_BACKOFF_S", 0)
    with (
        run_http_receiver() as (other_url, other_requests),
        run_http_receiver(lambda _: (302, {"Location": other_url})) as (root, requests),
    ):
        harness = open_with_dicomweb(create_harness, root)
        ingest_references(
            harness,
            *(
                build_reference(location, study_uid="1.2")
                for location in (other_url, f"{root}/../admin", f"{root}x", root)
            ),
        )
    assert (len(requests), other_requests) == (1, [])
    assert ["outside the configured" in reason for reason in harness.quarantine_reasons] == [True] * 3
