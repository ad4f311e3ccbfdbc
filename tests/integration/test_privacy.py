"""A marker is inserted into names, ids and secrets of valid and invalid inputs, and must appear in no output."""

import json
import socket
import stat
import subprocess
import sys

import httpx
import numpy as np
import pytest
from sqlalchemy import select, text

from deploy.local.service import find_free_port
from tests.support import hl7, images
from tests.support.board import get_current_minute
from tests.support.commands import run_cli, run_cli_json, wait_until
from tests.support.paths import ROOT
from tests.support.peers import find_executable, run_http_receiver
from tocsin.adapters.bus.base import ProducerRecord
from tocsin.adapters.inference.triton import TritonInference
from tocsin.common.errors import UnavailableError
from tocsin.store.tables import audit, inputs, outbox, work
from tocsin_schemas.tensors import SUMMARY

MARKER = "ZQMARK"


@pytest.fixture(scope="module")
def worker_image(tmp_path_factory):
    """The Python executable of an environment built by the worker image's install script."""
    prefix = tmp_path_factory.mktemp("image") / "tocsin"
    steps = f"PYTHON={sys.executable} sh deploy/images/install.sh worker {prefix}"
    subprocess.run(steps, shell=True, cwd=ROOT, check=True)
    assert not list(prefix.glob("lib/*/site-packages/torch"))
    return prefix / "bin" / "python"


def build_marked_messages(now):
    valid_messages = [
        hl7.build_adt("A01", now, MARKER, f11=f"{MARKER} Street", f13=MARKER),
        hl7.build_results(now, MARKER, potassium=7, **hl7.SEPTIC_VITALS),
        hl7.build_note(f"{MARKER} has a fever and tamponade.", now, MARKER),
        hl7.build_merge(f"{MARKER}2", MARKER, now),
        hl7.build_oru(
            hl7.build_obx("potassium", MARKER),
            hl7.build_obx("lactate", 2, unit=MARKER, f14=MARKER),
            minutes=now,
            patient=MARKER,
        ),
    ]
    valid_messages = [payload.replace(b"TEST^ONE", f"{MARKER}^{MARKER}".encode()) for payload in valid_messages]
    return [
        *valid_messages,
        MARKER.encode(),
        valid_messages[1] + b"\xff",
        valid_messages[1].replace(b"^^^GH", MARKER.encode() * 50),
        valid_messages[3].replace(b"MRG", b"ZZZ"),
    ]


def test_no_marker_leaks_from_the_worker_image(create_deployment, worker_image, triton, tmp_path):
    now, mllp_port, dicom_port, replies = get_current_minute(), find_free_port(), find_free_port(), []
    with run_http_receiver(lambda body: (422, {"X-Why": MARKER})) as (url, received):
        deployment = create_deployment(
            f'mode = "live"\ndestinations.pager = {{ type = "webhook", url = "{url}?key={MARKER}", '
            f'authorization = "Bearer {MARKER}", secret = "{MARKER * 8}" }}\naudit_key = "{MARKER}"\n'
        )
        ports = {"TOCSIN_LISTENERS__MLLP__PORT": str(mllp_port), "TOCSIN_LISTENERS__DICOM__PORT": str(dicom_port)}
        worker = deployment.start_worker(python=worker_image, **ports)
        wait_until(lambda: deployment.get_response(worker, "/readyz")[0] == 200)
        with socket.create_connection(("127.0.0.1", mllp_port)) as connection:
            for payload in build_marked_messages(now):
                connection.sendall(b"\x0b" + payload + b"\x1c\r")
                replies.append(connection.recv(4096).decode())
        valid_image = images.build_dicom(minutes=now, PatientID=MARKER, PatientName=MARKER, AccessionNumber=MARKER)
        corrupt_image = images.build_dicom(minutes=now, PatientID=MARKER, PatientName=MARKER, PixelData=MARKER.encode())
        for index, image in enumerate((valid_image, corrupt_image)):
            (tmp_path / str(index)).write_bytes(image)
        store_command = [find_executable("storescu", "dcmtk"), "-aec", "TOCSIN", "127.0.0.1", str(dicom_port)]
        subprocess.run([*store_command, tmp_path / "0", tmp_path / "1"], check=True)
        references = (
            json.dumps({"location": f"/{MARKER}"}),
            json.dumps({"location": MARKER, "sha256": MARKER}),
            MARKER,
        )
        deployment.bus.publish(
            [ProducerRecord(deployment.settings.topics.studies, None, reference.encode()) for reference in references]
        )
        wait_until(lambda: deployment.count_rows(inputs) == 14 and not deployment.count_rows(work) and received)
        wait_until(lambda: deployment.count_rows(outbox, outbox.c.reason.is_not(None)))
    assert sorted(deployment.read_study_event_types()) == ["study.not_scored", "study.scored"]

    token = run_cli_json("token", "create", "nurse", "--role", "admin", "--config", deployment.config)[0]["token"]
    address, headers = f"http://127.0.0.1:{worker.port}", {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=address, headers=headers, trust_env=False, timeout=30) as client:
        assert MARKER in client.get("/patient", params={"key": f"GH/{MARKER}"}).raise_for_status().text
        for path in ("/api/patient", "/patient", "/api/study", "/api/audit", f"/{MARKER}"):
            replies.append(client.get(path, params={"key": MARKER, "uid": MARKER, "before": MARKER}).text)
        replies.append(
            client.post("/api/alerts/actions", json={"verb": MARKER, "alerts": {MARKER: MARKER}, MARKER: 1}).text
        )
        # Corrupt the stored charts, and add a constraint whose violation message contains the rejected row.
        with deployment.database.write() as transaction:
            transaction.execute(corrupt_charts := text(f"UPDATE charts SET body = '{MARKER}' WHERE body IS NOT NULL"))
            transaction.execute(text("ALTER TABLE facts ADD CHECK (patient <> 'GH/ZQMARK3') NOT VALID"))
        deployment.publish([hl7.build_results(now + 1, MARKER, heart_rate=80)])
        wait_until(lambda: "cannot be decoded" in deployment.log_path.read_text())
        deployment.publish([hl7.build_results(now, f"{MARKER}3", heart_rate=80)])
        wait_until(lambda: deployment.count_rows(inputs, inputs.c.reason.contains("refused a row")))
        wait_until(lambda: not deployment.count_rows(work))
        # The worker has rebuilt the chart.
        with deployment.database.write() as transaction:
            transaction.execute(corrupt_charts)
        replies.append((failed_response := client.get("/api/patient", params={"key": f"GH/{MARKER}"})).text)
        replies += [client.get(path).text for path in ("/metrics", "/readyz", "/healthz")]
    assert failed_response.status_code == 500
    assert (failed_response.headers["Connection"], failed_response.headers["Cache-Control"]) == ("close", "no-store")
    with pytest.raises(UnavailableError) as raised:
        TritonInference(deployment.settings.triton).infer(
            SUMMARY, {"request": np.frombuffer(MARKER.encode(), np.uint8)}
        )
    for command, status in (("patients", 1), ("doctor", 1), ("quarantine list", 0), ("outbox list", 0)):
        result = run_cli(*command.split(), "--config", deployment.config, status=status)
        replies.append(result.stdout + result.stderr)
    worker.terminate()
    assert worker.wait(60) == 0
    with deployment.database.read() as transaction:
        audit_dump = repr(transaction.fetch_rows(select(audit)))
    assert "Traceback" not in triton.log_path.read_text()
    for output in (
        *replies,
        audit_dump,
        str(raised.value),
        deployment.log_path.read_text(),
        triton.log_path.read_text(),
    ):
        assert MARKER not in output and token not in output
    inbox_paths = list(deployment.settings.images.inbox.rglob("*"))
    assert len(inbox_paths) >= 3 and not [path for path in inbox_paths if stat.S_IMODE(path.stat().st_mode) & 0o77]


def test_uncaught_thread_exception_is_logged_without_its_message():
    script = (
        "import threading, tocsin.common.logging; tocsin.common.logging.configure_logging()\n"
        f"threading.Thread(target=int, args=['{MARKER}']).start()"
    )
    log_output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "ValueError" in log_output and MARKER not in log_output


def test_commands_create_files_with_mode_0600(tmp_path):
    (tmp_path / "in.hl7").write_bytes(hl7.build_oru(hl7.build_segment("OBX", f2="NM", f3="LOCAL", f5=1, f11="F")))
    run_cli("inspect", "in.hl7", "--draft", "codes.csv", cwd=tmp_path)
    run_cli("db", "upgrade", cwd=tmp_path)
    run_cli("report", cwd=tmp_path)
    paths = [path for path in tmp_path.rglob("*") if path.name != "in.hl7"]
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths}
    assert len(paths) >= 3 and modes == {(False, 0o600), (True, 0o700)}
