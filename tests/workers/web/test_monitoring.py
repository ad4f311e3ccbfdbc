"""The Prometheus rules and Grafana dashboards, against the real Prometheus."""

import json
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

from deploy.local.service import find_free_port
from tests.support import hl7
from tests.support.board import get_current_minute
from tests.support.commands import wait_until
from tests.support.images import build_dicom
from tests.support.requirements import skip_or_fail

MONITORING_DIRECTORY = Path(__file__).parents[3] / "deploy" / "monitoring"


@pytest.fixture(autouse=True)
def _require_prometheus():
    if not shutil.which("promtool"):
        skip_or_fail("the monitoring tests need Debian's prometheus")


def test_alert_rules_pass_promtool_tests():
    result = subprocess.run(
        ["promtool", "test", "rules", Path(__file__).with_name("rules.test.yml")], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_dashboard_query_returns_data_from_a_running_worker(board, tmp_path):
    job = {"job_name": "tocsin", "scrape_interval": "1s", "static_configs": [{"targets": [f"127.0.0.1:{board.port}"]}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address, now, client = f"127.0.0.1:{find_free_port()}", get_current_minute(), board.create_client("clinician")
    options = [f"--web.listen-address={address}", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    server = subprocess.Popen(["prometheus", *options], cwd=tmp_path, stderr=subprocess.DEVNULL)
    panels = [
        panel
        for path in MONITORING_DIRECTORY.glob("dashboards/*.json")
        for panel in json.loads(path.read_text())["panels"]
    ]
    pending_queries = {target["expr"] for panel in panels for target in panel["targets"]}
    assert len(pending_queries) > 15

    def has_data_for_all_queries():
        for query in list(pending_queries):
            try:
                response = httpx.get(f"http://{address}/api/v1/query", params={"query": query}, trust_env=False)
            except httpx.TransportError:
                return False
            assert response.status_code in (200, 503), response.text
            if response.is_success and response.json()["data"]["result"]:
                pending_queries.remove(query)
        return not pending_queries

    try:
        messages = [
            hl7.build_results(now - minutes, "Marker7", potassium=7, weight="heavy", **hl7.NORMAL_VITALS)
            for minutes in (120, 0)
        ]
        board.send_inputs(
            *messages, images=[build_dicom(minutes=now, PatientID="Marker7", ManufacturerModelName="Mobile 2")]
        )
        alert = client.get("/api/patient", params={"key": "GH/Marker7"}).json()["stories"][0]["alerts"][0]
        client.post(
            "/api/alerts/actions", json={"verb": "acknowledge", "alerts": {alert["alert_id"]: alert["version"]}}
        )
        wait_until(has_data_for_all_queries, 40)
    finally:
        server.terminate()
        server.wait()
        print(pending_queries)
    metrics = client.get("/metrics").text
    assert 'device="MOBILE 2"' in metrics and "Marker7" not in metrics
