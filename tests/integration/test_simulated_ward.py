import httpx

from deploy.local.service import find_free_port
from deploy.local.simulated_ward import SimulatedWard
from tests.support import hl7
from tests.support.commands import run_cli, wait_until
from tocsin.store.tables import alerts, images


def test_simulated_ward_alerts_on_the_real_services(create_deployment, monkeypatch):
    deployment, port = create_deployment(), find_free_port()
    monkeypatch.setenv("TOCSIN_HTTP__PORT", str(port))
    ward = SimulatedWard(deployment.config, port)
    try:
        link = ward.start()
        for condition in ("critical_potassium", "sepsis", "tamponade"):
            wait_until(lambda: deployment.count_rows(alerts, alerts.c.condition == condition))  # noqa: B023
        wait_until(lambda: deployment.count_rows(images))
        with httpx.Client(follow_redirects=True, trust_env=False, timeout=30) as client:
            assert "Simulated" in client.get(link).text
    finally:
        ward.stop()


def test_feed_refuses_a_deployment_that_may_be_a_hospitals(harness):
    options = ("feed", "--seconds", "0", "--db", harness.database_url)
    assert "would page" in run_cli(*options, env={"TOCSIN_MODE": "live"}, status=2).stderr
    harness.send_inputs(hl7.build_adt("A01", 0))
    assert "not simulated" in run_cli(*options, status=2).stderr
