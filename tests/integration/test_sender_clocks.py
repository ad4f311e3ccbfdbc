"""Slow clocks and reprocessing in live mode, with workers on Kafka, PostgreSQL and Triton."""

import time
from contextlib import closing

import httpx
from kafka import KafkaAdminClient, KafkaProducer

from tests.support import hl7
from tests.support.commands import run_cli_json, wait_until
from tocsin.store import tables
from tocsin.store.audit_log import AuditLog
from tocsin.store.feeds import load_feeds
from tocsin.web.tokens import User, issue_token


def get_minutes(offset=0):
    return (time.time() - hl7.START.timestamp()) / 60 + offset


def build_episode(sender, offset):
    """Build a critical result and a normal result one minute later. In a backlog this pair does not page."""
    critical_result = hl7.build_results(get_minutes(offset - 1), sender, potassium=7)
    normal_result = hl7.build_results(get_minutes(offset), sender, potassium=4)
    return [payload.replace(b"|LAB|", f"|{sender}|".encode()) for payload in (critical_result, normal_result)]


def get_pages(deployment):
    events = deployment.read_events(deployment.settings.topics.alerts)
    return sorted((event for event in events if event["page"]), key=lambda event: event["patient"])


def test_slow_clock_pages_immediately_and_backlog_after_restart_does_not(create_deployment):
    deployment = create_deployment('mode = "live"\n')
    settings = deployment.settings
    # The test broker otherwise replaces a producer's timestamps with its own.
    with closing(KafkaAdminClient(bootstrap_servers=settings.kafka.servers)) as admin:
        admin.create_topics({settings.topics.hl7: {"configs": {"message.timestamp.type": "CreateTime"}}})
    worker = deployment.start_worker()
    deployment.publish([*build_episode("SLOW", -11), *build_episode("WEST", -300)])
    with closing(KafkaProducer(bootstrap_servers=settings.kafka.servers)) as producer:
        for payload in build_episode("HOST", -20):
            timestamp_ms = int((time.time() - 20 * 60) * 1000)
            producer.send(settings.topics.hl7, payload, key=b"one partition", timestamp_ms=timestamp_ms).get(30)
    deployment.wait_until_done(6)
    pages = get_pages(deployment)
    assert [page["patient"] for page in pages] == ["GH/HOST", "GH/SLOW", "GH/WEST"]
    for page in pages:
        assert run_cli_json("audit", "replay", page["alert_id"], "--config", deployment.config)[0]["ok"]

    with deployment.database.read() as transaction:
        feeds = {feed.name: feed for feed in load_feeds(transaction, settings, time.time())}
    assert "5 h behind" in feeds["WEST"].clock_warning.detail
    assert "bus timestamps" in feeds["HOST"].clock_warning.detail

    worker.kill()
    deployment.start_worker()
    backlog = [payload.replace(b"SLOW^", b"BACKLOG^") for payload in build_episode("SLOW", -11 - 60)]
    deployment.publish(backlog)
    deployment.wait_until_done(8)
    assert get_pages(deployment) == pages


def test_admin_can_reprocess_while_a_worker_runs(create_deployment, tmp_path):
    deployment = create_deployment('mode = "live"\n')
    worker = deployment.start_worker()
    series = [("ILL", -60, 4), ("ILL", -30, 7), ("RECOVERED", -60, 7), ("RECOVERED", -30, 4)]
    messages = [hl7.build_results(get_minutes(offset), patient, potassium=value) for patient, offset, value in series]
    deployment.publish([payload.replace(b"2823-3^^LN", b"K^^L") for payload in messages])
    deployment.wait_until_done(len(messages))
    worker.kill()

    (code_map := tmp_path / "codes.csv").write_text("code,maps_to\nK,potassium\n")
    worker = deployment.start_worker(TOCSIN_CODE_MAP=str(code_map))
    wait_until(lambda: deployment.get_response(worker, "/healthz")[0] == 200)
    audit_log = AuditLog(deployment.database, deployment.settings)

    def post_reprocess(role, **body):
        token = issue_token(deployment.database, audit_log, User(role, role, None), is_session=False)
        url, headers = f"http://127.0.0.1:{worker.port}/api/reprocess", {"Authorization": f"Bearer {token}"}
        return httpx.post(url, json=body, headers=headers, trust_env=False, timeout=60)

    assert post_reprocess("clinician").status_code == 403
    assert post_reprocess("admin", dryrun=True).status_code == 422
    assert post_reprocess("admin", patient="ILL").status_code == 400
    assert [post_reprocess("admin").json()["values_added"] for _ in range(2)] == [4, 0]
    deployment.wait_until_done(len(messages))
    (page,) = wait_until(lambda: get_pages(deployment))
    assert page["patient"] == "GH/ILL" and deployment.count_rows(tables.alerts) == 1
    arguments = "audit", "replay", page["alert_id"], "--config", deployment.config
    assert run_cli_json(*arguments, env={"TOCSIN_CODE_MAP": str(code_map)})[0]["ok"]
