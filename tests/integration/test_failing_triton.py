"""A real Triton that reports ready, and fails one input or every call."""

import json
from contextlib import closing

import numpy as np
import pytest

from tests.chaos.triton_faults import fail_every_call
from tests.support import hl7
from tests.support.board import get_current_minute
from tests.support.commands import run_cli, run_cli_json, wait_until
from tests.support.deployment import Deployment
from tests.support.images import build_dicom
from tests.support.views import get_status_view
from tocsin.adapters.inference.factory import create_inference
from tocsin.adapters.inference.monitor import ModelMonitor
from tocsin.pipeline.context import PipelineContext
from tocsin.store.studies import PROCESSING_FAILED
from tocsin.store.tables import dead_letters, studies, work
from tocsin_schemas.tensors import MODELS


@pytest.fixture
def deployment(tmp_path, kafka, postgres, faulty_triton):
    with closing(Deployment(tmp_path / "deployment", kafka, postgres, faulty_triton)) as deployment:
        yield deployment


def send_image(deployment, name, pixels=None):
    path = deployment.directory / f"{name}.dcm"
    path.write_bytes(build_dicom(pixels, get_current_minute(), AccessionNumber=name))
    run_cli("send", path, "--config", deployment.config)


def test_poison_input_is_dead_lettered(deployment):
    worker = deployment.start_worker()
    texts = ("Fever and poisonnotes.", "Fever and poisondiagnosis.", "Echo shows tamponade.")
    deployment.publish([hl7.build_note(text, index, number=f"N{index}") for index, text in enumerate(texts)])
    send_image(deployment, "poison", np.repeat([[0, 255]], 256, axis=1).repeat(512, axis=0).astype(np.uint8))
    send_image(deployment, "good")
    wait_until(lambda: deployment.count_rows(dead_letters) == 3)
    deployment.wait_until_done(5)
    assert "tamponade" in {event["condition"] for event in deployment.read_alerts()}
    assert deployment.count_rows(dead_letters, dead_letters.c.reason.endswith("answers other inputs")) == 3
    wait_until(lambda: deployment.count_rows(studies, studies.c.is_unread) == 2)
    assert (
        deployment.count_rows(
            studies, studies.c.not_scored_because == PROCESSING_FAILED, studies.c.accession == "poison"
        )
        == 1
    )
    assert sorted(deployment.read_study_event_types()) == ["study.not_scored", "study.scored"]
    wait_until(lambda: "(digests: 1, imaging: 1, notes: 1)" in deployment.get_response(worker, "/readyz")[1])
    assert (
        deployment.get_response(worker, "/readyz")[0],
        deployment.get_response(worker, "/readyz?strict=true")[0],
    ) == (200, 503)
    assert 'tocsin_dead_letters{stage="imaging"} 1.0' in deployment.get_response(worker, "/metrics")[1]


def test_model_outage_is_reported_and_creates_no_dead_letters(deployment, faulty_triton):
    with fail_every_call(faulty_triton):
        worker, gateway = deployment.start_worker(), deployment.start_worker("--lane=board")
        deployment.publish([hl7.build_results(0, **hl7.SEPTIC_VITALS), hl7.build_note("Echo shows tamponade.", 1)])
        send_image(deployment, "good")
        wait_until(lambda: "news2" in {event["condition"] for event in deployment.read_alerts()})
        for process in (worker, gateway):
            wait_until(lambda: '"work:notes"' in deployment.get_response(process, "/readyz")[1])  # noqa: B023
            code, body = deployment.get_response(process, "/readyz")
            report = json.loads(body)
            assert code == 200 and report["degraded"] and "Being retried" in report["parts"]["work:notes"]
            assert all("Triton returned an error" in report["parts"][f"model:{name}"] for name in MODELS)
        metrics = deployment.get_response(gateway, "/metrics")[1]
        assert 'tocsin_model_up{model="risk"} 0.0' in metrics and 'tocsin_retried_work{lane="notes"} 1.0' in metrics
        results = run_cli_json("doctor", "--config", deployment.config, status=1)
        assert {"model risk", "model film", "work:notes"} <= {
            result["check"] for result in results if result["status"] == "fault"
        }
        board_context = PipelineContext.from_settings(
            deployment.settings, deployment.database, create_inference(deployment.settings)
        )
        monitor = ModelMonitor(board_context.inference)
        for _ in MODELS:
            monitor.process_batch()
        assert any(
            warning.startswith("Risks are not being scored") for warning in get_status_view(board_context)["warnings"]
        )
        assert deployment.count_rows(work, work.c.attempts > 3) and not deployment.count_rows(dead_letters)
    deployment.wait_until_done(3)
    assert "tamponade" in {event["condition"] for event in deployment.read_alerts()} and not deployment.count_rows(
        dead_letters
    )
    wait_until(lambda: deployment.get_response(gateway, "/readyz?strict=true")[0] == 200)
