"""The path of docs/connecting.md, from shadow to live, on the real services with the MIMIC-IV demo stays."""

import json
import time
from datetime import UTC, datetime
from functools import partial

import httpx
import pytest

from deploy.local.service import find_free_port
from deploy.local.triton import Triton
from tests.support import hl7
from tests.support.commands import run_cli, run_cli_json, wait_until
from tests.support.deployment import Deployment
from tests.support.parsing import parse_entry
from tests.support.peers import run_http_receiver
from tests.support.services import run_test_service
from tocsin.common.clock import HOUR_S
from tocsin.config.settings import load_settings
from tocsin.domain.patients.facts import Results
from tocsin.store.tables import audit
from tocsin.tools.alert_evaluation.mimic import MimicTables

TRAINING_HOURS, COMPARISON_HOURS = 12, 3
LANES = [f"--lane={lane}" for lane in ("intake", "risk", "relay", "board")]


@pytest.fixture
def risk_triton(tmp_path_factory):
    with run_test_service(Triton, tmp_path_factory, only_model="risk") as server:
        yield server


@pytest.fixture
def deployment(tmp_path, kafka, postgres, risk_triton):
    # The key decides which patients are in which split.
    settings = f'audit_key = "{"pilot" * 8}"\ninclude = ["../pilot.toml"]\n'
    (tmp_path / "pilot.toml").touch()
    deployment = Deployment(tmp_path / "site", kafka, postgres, risk_triton, settings)
    yield deployment
    deployment.close()


def load_feed(shared_data, start_time):
    tables = MimicTables(shared_data / "icu" / "mimic4demo_icustays.parquet")
    end_time = start_time + (TRAINING_HOURS + COMPARISON_HOURS) * HOUR_S
    messages = (
        message for stay in tables.list_stays(None) for message in tables.build_messages(stay, start_time, None)
    )
    return sorted((message for message in messages if message[0] < end_time), key=lambda message: message[0])


def write_outcomes(path, payloads):
    """The site counts each mean pressure below 65 as an onset of hypotension."""
    onsets = []
    for fact in (fact for payload in payloads for fact in parse_entry(payload).facts if isinstance(fact, Results)):
        for value in fact.observations:
            if value.name == "mean_bp" and value.value and value.value < 65:
                onsets.append((fact.patient, datetime.fromtimestamp(value.time, UTC).isoformat()))
    rows = (f"{patient},hypotension,{onset}\n" for patient, onset in onsets)
    path.write_text("".join(("patient,condition,onset\n", *rows)))


def test_a_site_goes_from_shadow_to_live_with_its_own_model(deployment, risk_triton, shared_data, tmp_path):
    run_command = partial(run_cli_json, "--config", deployment.config)
    start_time = (time.time() // HOUR_S - TRAINING_HOURS - COMPARISON_HOURS) * HOUR_S
    feed, outcomes_path, sent_count = load_feed(shared_data, start_time), tmp_path / "outcomes.csv", 0

    def send_messages(payloads):
        nonlocal sent_count
        deployment.publish(payloads)
        deployment.wait_until_done(sent_count := sent_count + len(payloads))

    def send_feed_until(hour):
        send_messages([payload for sent, payload in feed[sent_count:] if sent < start_time + hour * HOUR_S])

    def restart_worker(**variables):
        for worker in deployment.workers:
            worker.terminate()
            worker.wait()
        return deployment.start_worker(*LANES, **variables)

    def read_report(table):
        write_outcomes(outcomes_path, [payload for _, payload in feed[:sent_count]])
        rows = run_command("report", "--outcomes", outcomes_path, "--out", tmp_path / "report.html")
        return [row for row in rows if row["table"] == table]

    def switch_model(verb):
        """Return once the worker has audited the change."""
        action_count = deployment.count_rows(audit, audit.c.kind == "action")
        run_cli("--config", deployment.config, "models", verb, "risk")
        wait_until(lambda: deployment.count_rows(audit, audit.c.kind == "action") == action_count + 2)

    def score_new_vitals():
        minutes = (time.time() - hl7.START.timestamp()) / 60
        send_messages([hl7.build_results(minutes, mean_bp=80, **hl7.NORMAL_VITALS)])
        events = [
            event for event in deployment.read_events(deployment.settings.topics.risk) if event["patient"] == "GH/1"
        ]
        assert events[-1]["risks"]["hypotension"]["6h"] is not None and events[-1]["risks"]["sepsis"]["6h"] is not None
        return set(events[-1]["model_version"].split("+"))

    # Shadow, and the report with the site's outcomes.
    restart_worker()
    send_feed_until(TRAINING_HOURS)
    (hypotension,) = (row for row in read_report("conditions") if row["condition"] == "hypotension")
    assert hypotension["alerts"] > 0 and hypotension["sensitivity"]["of"] >= 30

    # Train, and calibrate as a candidate. So few patients cannot enable paging.
    stays, settings_path = tmp_path / "stays", tmp_path / "pilot.toml"
    run_command("export", "risk", stays, "--outcomes", outcomes_path)
    run_command("train", "risk", stays, "--outcome", "hypotension.6h", "--epochs", 2, "--out", tmp_path / "weights")
    settings_path.write_text('models.risk_candidate = "weights"\n')
    (row,) = run_command(
        "calibrate", "risk", stays, "--candidate", "--budget", "hypotension=2", "--out", tmp_path / "c.toml"
    )
    assert "more patients" in row["result"]
    settings_path.write_text(settings_path.read_text() + (tmp_path / "c.toml").read_text())

    # Serve both models on the rest of the stream, and compare them.
    risk_triton.sources = load_settings(deployment.config).models
    risk_triton.stop()
    risk_triton.start()
    risk_triton.wait_until_ready()
    restart_worker()
    for hour in range(COMPARISON_HOURS):
        send_feed_until(TRAINING_HOURS + hour + 1)
    configured, candidate = read_report("models")
    assert configured["model"] != candidate["model"] and configured["patients"] == candidate["patients"] > 80
    assert candidate["auroc_gain"] == pytest.approx(candidate["auroc"] - configured["auroc"], abs=1e-3)
    assert candidate["alerts"] > 0 and "Candidate models" in (tmp_path / "report.html").read_text()
    assert score_new_vitals() == {configured["model"]}

    switch_model("promote")
    assert score_new_vitals() == {configured["model"], candidate["model"]}

    with run_http_receiver() as (url, requests):
        port = find_free_port()
        pager = {"type": "webhook", "url": url, "events": ["page"], "secret": "s" * 32, "acknowledge_minutes": 30}
        restart_worker(
            TOCSIN_MODE="live",
            TOCSIN_DESTINATIONS=json.dumps({"pager": pager}),
            TOCSIN_HTTP__PORT=str(port),
            TOCSIN_HTTP__PUBLIC_URL=f"http://127.0.0.1:{port}",
        )
        assert score_new_vitals() == {configured["model"], candidate["model"]} and not requests
        send_messages([hl7.build_results((time.time() - hl7.START.timestamp()) / 60, potassium=7.2)])
        (page,) = (json.loads(body) for _, body in requests)
        assert (page["patient"], page["condition"], page["route"]) == ("GH/1", "critical_potassium", "bedside")
        assert httpx.post(page["acknowledge"]["url"], trust_env=False).is_success
        deployment.wait_until_done(sent_count)
        live_events = deployment.read_events(deployment.settings.topics.alerts)
        assert [event["type"] for event in live_events] == ["alert.raised", "alert.acknowledged"]

        switch_model("rollback")
        assert score_new_vitals() == {configured["model"]}
    assert run_command("audit", "verify")[0]["ok"]
