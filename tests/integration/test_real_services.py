"""End-to-end tests on real Kafka, PostgreSQL and Triton. The workers cannot import torch."""

import json
import os
import signal
import subprocess
import time

import psutil
import pyarrow.parquet as pq
import pytest
from hl7.client import MLLPClient
from prometheus_client.parser import text_string_to_metric_families
from pydicom import dcmread
from sqlalchemy import select

from deploy.local.service import find_free_port
from tests.benchmarks.trials import wait_for_consumers
from tests.support import hl7, images
from tests.support.board import get_current_minute
from tests.support.commands import run_cli, run_cli_json, wait_until
from tests.support.peers import find_executable, run_mllp_receiver
from tests.support.views import get_status_view, get_worklist_view
from tocsin.adapters.inference.factory import create_inference
from tocsin.pipeline.audit.hash_chain import verify_chain
from tocsin.pipeline.context import PipelineContext
from tocsin.store.tables import alerts, audit, inputs, work
from tocsin.tools.demo import messages
from tocsin.tools.demo.scenarios import build_dicom_study, build_simulated_scenario, build_stay_messages
from tocsin_models.risk.datasets.physionet import read_physionet_2019


def summarize_alerts(events):
    return sorted(
        {
            (event["id"], event["type"], event["patient"], event["condition"], event["priority"])
            for event in events
            if "alert_id" in event
        }
    )


def write_payloads(directory, payloads):
    directory.mkdir()
    for index, payload in enumerate(payloads):
        (directory / f"{index:05}").write_bytes(payload)
    return directory


@pytest.fixture
def real_records(shared_data, tmp_path):
    """Validation stays, published notes and NIH images, with timestamps that end an hour ago."""
    end = time.time() // 3600 * 3600 - 3600
    stays = list(read_physionet_2019(shared_data / "icu" / "sepsis2019_hourly.parquet", "val").iter_records())
    septic = [stay for stay in stays if "sepsis" in stay.outcomes and len(stay.hours) > 12][:15]
    control_stays = [stay for stay in stays if "sepsis" not in stay.outcomes][:15]
    timed_payloads = [item for stay in septic + control_stays for item in build_stay_messages(stay, "ICU", end)]
    reports = pq.read_table(
        shared_data / "imaging" / "openi_reports.parquet", filters=[("split", "=", "train")]
    ).to_pylist()
    selected_reports = {
        "ptx": next(
            row for row in reports if "Pneumothorax" in row["labels"] and "large" in (row["impression"] or "").lower()
        ),
        "clear": next(
            row for row in reports if row["labels"] == ["normal"] and "pneumothorax" in (row["findings"] or "")
        ),
    }
    for name, row in selected_reports.items():
        bed = messages.Bed("IU", name, "1960", "F", "ED")
        timed_payloads.append(
            (end, messages.build_note(bed, end, f"{row['findings']}\n\nIMPRESSION: {row['impression']}"))
        )
    dicom_files = [
        build_dicom_study(messages.Bed("NIH", dcmread(path).PatientID, "", "", ""), path, end)
        for path in sorted((shared_data / "imaging" / "dicom" / "rewrapped").iterdir())[:8]
    ]
    payloads = [payload for _, payload in sorted(timed_payloads)] + dicom_files
    return write_payloads(tmp_path / "records", payloads), len(payloads), {f"CINC/{stay.patient_id}" for stay in septic}


def test_real_services_and_embedded_mode_produce_identical_alerts(create_deployment, real_records, tmp_path):
    directory, count, septic = real_records
    # Timers use the system clock in a worker and message times in a replay, so disable them. The ICU profile has one
    # too, for a marginal vital sign that gets no second reading.
    deployment = create_deployment(
        'profile = "ward"\nlifecycle = { escalate_to = [], expire_after_hours = 1000 }\nstories = {}\n'
    )
    deployment.start_worker()
    run_cli("send", directory, "--config", deployment.config)
    deployment.wait_until_done(count)

    published = deployment.read_alerts()
    raised = {(event["patient"], event["condition"]): event for event in published if event["type"] == "alert.raised"}
    assert len({patient for patient, condition in raised if condition == "sepsis"} & septic) >= 5
    assert "pneumothorax" in raised["IU/ptx", "pneumothorax"]["reasons"][0].lower()
    assert not [key for key in raised if key[0] == "IU/clear"]
    assert any(event["evidence"][0]["kind"] == "film" for event in raised.values())
    assert deployment.read_study_event_types() == ["study.scored"] * 8
    digests = {
        (event["patient"], event["type"]): event for event in deployment.read_events(deployment.settings.topics.digests)
    }
    assert "Pneumothorax" in digests["IU/ptx", "diagnosis.updated"]["findings"].values()
    assert digests["IU/ptx", "summary.updated"]["lines"][0]["text"].startswith("Open alerts: pneumothorax")
    assert deployment.read_events(deployment.settings.topics.alerts) == []

    with deployment.database.read() as transaction:
        assert set(transaction.fetch_column(select(alerts.c.id))) == {event["alert_id"] for event in published}
        assert set(transaction.fetch_column(select(inputs.c.outcome))) == {"used"}
        audit_details = [
            json.loads(detail)
            for detail in transaction.fetch_column(select(audit.c.detail).where(audit.c.kind == "alert"))
        ]
    assert sorted(entry["event"] for entry in audit_details) == sorted(event["id"] for event in published)
    assert run_cli_json("audit", "verify", "--config", deployment.config)[0]["ok"]

    embedded = run_cli_json(
        "ingest", directory, "--db", f"sqlite:///{tmp_path}/embedded.db", "--config", deployment.config
    )
    assert summarize_alerts(embedded) == summarize_alerts(published)


def build_alerting_messages(rounds):
    """Build messages that open and close rule, model and note alerts throughout the run."""
    payloads = []
    for hour in range(rounds):
        for bed in range(40):
            is_septic = (hour + bed) % 9 < 4
            measurements = {
                **(hl7.SEPTIC_VITALS if is_septic else hl7.NORMAL_VITALS),
                "potassium": 7.1 if is_septic else 4.0,
                "wbc": 25 if is_septic else 7,
            }
            payloads.append(hl7.build_results(60 * hour, patient=bed + 1, **measurements))
        bed = hour % 40 + 1
        payloads += [
            hl7.build_note("Echo shows tamponade.", 60 * hour + 1, bed, number=f"N{hour}"),
            hl7.build_adt("A03", 60 * hour + 2, bed, visit=""),
            hl7.build_adt("A01", 60 * hour + 30, bed, visit=""),
        ]
    return payloads


def test_killing_a_worker_does_not_change_alerts(create_deployment):
    payloads = build_alerting_messages(90)
    baseline, faulted = (create_deployment("risks.sepsis.threshold = 0.03\n") for _ in range(2))
    baseline.start_worker()
    baseline.publish(payloads)
    baseline.wait_until_done(len(payloads))
    baseline.workers[0].kill()

    chunk_size = len(payloads) // 3
    for chunk_index in (1, 2):
        worker = faulted.start_worker()
        faulted.publish(payloads[(chunk_index - 1) * chunk_size : chunk_index * chunk_size])
        wait_until(
            lambda chunk_index=chunk_index: (
                faulted.count_rows(inputs) > (chunk_index - 0.7) * chunk_size and faulted.count_rows(work)
            )
        )
        worker.send_signal(signal.SIGKILL)
        worker.wait()
        assert faulted.count_rows(work) or faulted.count_rows(inputs) < chunk_index * chunk_size, (
            "the worker was idle when it was killed"
        )
    faulted.start_worker()
    faulted.publish(payloads[2 * chunk_size :])
    faulted.wait_until_done(len(payloads))

    expected = summarize_alerts(baseline.read_alerts())
    assert {condition for *_, condition, _ in expected} >= {"news2", "sepsis", "critical_potassium", "tamponade"}
    assert summarize_alerts(faulted.read_alerts()) == expected
    assert faulted.count_rows(inputs) == faulted.count_rows(inputs, inputs.c.outcome == "used") == len(payloads)
    verification = verify_chain(faulted.database)
    assert verification.sealed_block_count and not verification.violations


def test_two_processes_on_unkeyed_partitions_match_single_process_state(create_deployment, create_harness):
    payloads = [
        payload for messages in build_simulated_scenario(time.time() - 60).hourly_messages for payload in messages
    ]
    payloads += [
        hl7.build_results(0, "old", potassium=6.9),
        hl7.build_merge("old", "new", 5),
        hl7.build_results(10, "old", heart_rate=80),
    ]
    deployment = create_deployment()
    worker = deployment.start_worker("--processes", "2")

    def get_child_status():
        return json.loads(deployment.get_response(worker, "/readyz")[1] or "{}").get("parts", {}).get("process:1")

    def count_inputs_by_process():
        families = text_string_to_metric_families(deployment.get_response(worker, "/metrics")[1])
        samples = next(family.samples for family in families if family.name == "tocsin_inputs")
        return {sample.labels.get("process"): sample.value for sample in samples}

    wait_until(lambda: get_child_status() == "ok")
    wait_for_consumers(deployment.bus, deployment.settings.kafka.group, 2)
    deployment.publish(payloads, key=None)
    deployment.wait_until_done(len(payloads))

    expected = create_harness().send_inputs(*payloads).patients
    actual = {view["patient"]: view for view in run_cli_json("patients", "--config", deployment.config)}
    assert actual.keys() == expected.keys()
    for patient, view in expected.items():
        assert actual[patient]["observations"] == json.loads(json.dumps(view["observations"]))
        assert actual[patient]["risks"]["sepsis"]["6h"] == pytest.approx(view["risks"]["sepsis"]["6h"], abs=1e-4)
    assert [alert["condition"] for alert in actual["GH/new"]["alerts"]] == ["critical_potassium"]
    wait_until(lambda: sum(count_inputs_by_process().values()) == len(payloads))
    assert count_inputs_by_process().keys() == {None, "1"}

    def list_children():
        children = psutil.Process(worker.pid).children()
        return [child for child in children if "--multiprocessing-fork" in child.cmdline()]

    (killed_child,) = list_children()
    killed_child.kill()
    wait_until(lambda: "exited or hung" in deployment.log_path.read_text())
    wait_until(lambda: get_child_status() == "ok")
    (restarted_child,) = list_children()
    worker.kill()
    wait_until(lambda: not restarted_child.is_running() or restarted_child.status() == psutil.STATUS_ZOMBIE)


def test_invalid_input_is_quarantined_without_blocking_the_partition(create_deployment):
    deployment = create_deployment()
    worker = deployment.start_worker()
    large_message = hl7.build_oru(
        hl7.build_obx("potassium", 7.2),
        hl7.build_segment("OBX", f2="ED", f3="PDF", f5="^AP^PDF^Base64^" + "QUJD" * 800_000),
        patient="MARKER7",
    )
    deployment.publish(
        [
            b"",
            b"\xff\x00 MARKER7",
            hl7.build_results(0, "MARKER7", heart_rate=70).replace(b"TEST", b"M\xfcLLER"),
            large_message,
        ]
    )
    deployment.wait_until_done(4)

    assert [event["condition"] for event in deployment.read_alerts()] == ["critical_potassium"]
    reasons = [row["reason"] for row in run_cli_json("quarantine", "list", "--config", deployment.config)]
    assert ["MSH" in reasons[0], "MSH" in reasons[1], "charset" in reasons[2]] == [True] * 3
    assert deployment.get_response(worker, "/healthz")[0] == deployment.get_response(worker, "/readyz")[0] == 200
    metrics = deployment.get_response(worker, "/metrics")[1]
    assert 'tocsin_inputs_total{kind="hl7",outcome="quarantined"} 3.0' in metrics
    assert 'tocsin_open_alerts{priority="critical"} 1.0' in metrics
    worker.terminate()
    assert worker.wait(60) == 0
    assert "MARKER7" not in metrics + deployment.log_path.read_text()


def test_rules_alert_while_triton_hangs_and_scoring_resumes(create_deployment, triton, tmp_path):
    deployment = create_deployment("triton.timeout_s = 1\nfindings.pneumothorax.threshold = 0.0001\n")
    worker = deployment.start_worker()
    deployment.publish([hl7.build_results(0, **hl7.NORMAL_VITALS)])
    deployment.wait_until_done(1)
    os.kill(triton.pid, signal.SIGSTOP)
    try:
        deployment.publish([hl7.build_results(60, **hl7.SEPTIC_VITALS), hl7.build_note("Echo shows tamponade.", 61)])
        now = get_current_minute()
        # Send separately, because images sent together can have the same arrival millisecond.
        for accession in ("first", "second", "stat"):
            image = images.build_dicom(minutes=now, AccessionNumber=accession)
            run_cli("send", write_payloads(tmp_path / accession, [image]), "--config", deployment.config)
        deployment.publish([hl7.build_order(accession="stat", minutes=now, priority="S")])
        wait_until(lambda: [event["condition"] for event in deployment.read_alerts()] == ["news2"])
        board_context = PipelineContext.from_settings(
            deployment.settings, deployment.database, create_inference(deployment.settings)
        )
        wait_until(
            lambda: (
                [study["accession"] for study in get_worklist_view(board_context, 0)["studies"]]
                == ["stat", "first", "second"]
            )
        )
        assert {"Risks", "Images", "Notes"} <= {
            warning.split()[0] for warning in get_status_view(board_context)["warnings"]
        }
        status, body = deployment.get_response(worker, "/readyz")
        assert status == 200 and "Triton did not answer" in json.loads(body)["parts"]["model:risk"]
    finally:
        os.kill(triton.pid, signal.SIGCONT)
    deployment.wait_until_done(7)

    assert {"tamponade", "pneumothorax"} <= {event["condition"] for event in deployment.read_alerts()}
    assert [event["status"] for event in deployment.read_events(deployment.settings.topics.risk)] == [
        "scored",
        "not_scored",
        "scored",
    ]
    assert deployment.read_study_event_types() == ["study.not_scored"] * 3 + ["study.scored"] * 3
    assert deployment.count_rows(inputs, inputs.c.outcome != "used") == 0


def test_database_outage_neither_quarantines_nor_loses_inputs(create_deployment, postgres):
    deployment = create_deployment()
    worker = deployment.start_worker()
    deployment.publish([hl7.build_results(0, **hl7.NORMAL_VITALS)])
    deployment.wait_until_done(1)
    postgres.stop()
    try:
        deployment.publish([hl7.build_results(5, potassium=7.0)])
        wait_until(lambda: "database" in json.loads(deployment.get_response(worker, "/readyz")[1])["parts"]["intake"])
        assert (deployment.get_response(worker, "/readyz")[0], deployment.get_response(worker, "/healthz")[0]) == (
            503,
            200,
        )
    finally:
        postgres.start()
        postgres.wait_until_ready()
    deployment.wait_until_done(2)
    assert [event["condition"] for event in deployment.read_alerts()] == ["critical_potassium"]


def test_mllp_and_c_store_inputs_produce_oru_for_merged_patient(create_deployment, tmp_path):
    now = get_current_minute()
    (tmp_path / "image.dcm").write_bytes(images.build_dicom(minutes=now, PatientID="old"))
    mllp_port, dicom_port = find_free_port(), find_free_port()
    with run_mllp_receiver() as (port, received):
        deployment = create_deployment(
            'mode = "live"\nfindings.pneumothorax = { threshold = 0.0001, calibrated = true }\n'
            f'destinations.ehr = {{ type = "oru", host = "127.0.0.1", port = {port}, events = ["alert"] }}\n'
        )
        first = deployment.start_worker(
            TOCSIN_LISTENERS__MLLP__PORT=str(mllp_port), TOCSIN_LISTENERS__DICOM__PORT=str(dicom_port)
        )
        deployment.start_worker()
        wait_until(lambda: deployment.get_response(first, "/readyz")[0] == 200)
        with MLLPClient("127.0.0.1", mllp_port) as client:
            for payload in (
                hl7.build_merge("old", "new", now).replace(b"|LAB|", b"|ADT|"),
                hl7.build_results(now, "old", potassium=7),
            ):
                assert b"MSA|AA" in client.send_message(payload)
        deployment.wait_until_done(2)
        subprocess.run(
            [
                find_executable("storescu", "dcmtk"),
                "-aec",
                "TOCSIN",
                "127.0.0.1",
                str(dicom_port),
                tmp_path / "image.dcm",
            ],
            check=True,
        )
        deployment.wait_until_done(3)
    latest_patients = {message["OBR.F4"]: message["PID.F3"] for message in received}
    assert latest_patients == {"critical_potassium": "new", "pneumothorax": "new"}
    assert [event["type"] for event in deployment.read_events(deployment.settings.topics.alerts)].count(
        "alert.raised"
    ) == 2
