"""Backup and restore with pg_dump and pg_restore."""

import subprocess

from deploy.local.postgres import find_postgres_executable
from tests.support import hl7
from tests.support.commands import run_cli_json, wait_until
from tocsin.store.tables import inputs


def test_restore_replays_missing_inputs_and_audit_verify_detects_truncation(create_deployment, tmp_path):
    deployment = create_deployment()
    url, config, backup = deployment.settings.database.get_secret_value(), deployment.config, tmp_path / "backup"
    worker = deployment.start_worker()
    deployment.publish([hl7.build_results(0, "1", potassium=7, **hl7.NORMAL_VITALS)])
    deployment.wait_until_done(1)
    subprocess.run([find_postgres_executable("pg_dump"), "--format=custom", f"--file={backup}", url], check=True)
    deployment.publish([hl7.build_results(60, "1", potassium=4, **hl7.SEPTIC_VITALS)])
    deployment.publish([hl7.build_results(60, patient, potassium=7) for patient in "2345"], key=None)
    deployment.wait_until_done(6)
    worker.terminate()
    worker.wait()
    expected_patients, alerts = (
        run_cli_json("patients", "--config", config),
        {event["id"] for event in deployment.read_alerts()},
    )
    assert run_cli_json("audit", "verify", "--config", config)[0]["published_heads"]

    subprocess.run(
        [find_postgres_executable("pg_restore"), "--clean", "--single-transaction", f"--dbname={url}", backup],
        check=True,
    )
    assert (
        deployment.count_rows(inputs) == 1
        and run_cli_json("audit", "verify", "--no-heads", "--config", config)[0]["ok"]
    )
    assert "restored from a backup" in run_cli_json("audit", "verify", "--config", config, status=1)[0]["faults"][0]
    new_topic_environment = {"TOCSIN_TOPICS__AUDIT": f"{deployment.settings.topics.audit}.2"}
    deployment.start_worker(**new_topic_environment)
    deployment.wait_until_done(6)
    assert run_cli_json("patients", "--config", config) == expected_patients
    assert {event["id"] for event in deployment.read_alerts()} == alerts
    assert run_cli_json("audit", "verify", "--config", config, env=new_topic_environment)[0]["ok"]

    # Simulate a failover to a replica that lacks the last commits, without interrupting the worker's connection.
    deployment.publish([hl7.build_results(120, "1", heart_rate=70)])
    deployment.wait_until_done(7)
    subprocess.run(
        [find_postgres_executable("pg_restore"), "--clean", "--single-transaction", f"--dbname={url}", backup],
        check=True,
    )
    deployment.publish([hl7.build_results(180, "1", heart_rate=71)])
    wait_until(lambda: deployment.count_rows(inputs) == 8)
