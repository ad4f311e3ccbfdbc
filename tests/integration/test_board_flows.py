"""A nurse's flows in Chromium, on real Kafka, PostgreSQL and Triton."""

import json
import os
import signal

from playwright.sync_api import expect

from tests.support import hl7
from tests.support.board import get_current_minute
from tests.support.browser import launch_browser, open_page
from tests.support.commands import wait_until
from tests.support.peers import run_http_receiver
from tocsin.store.audit_log import AuditLog
from tocsin.web.tokens import User, issue_token

LIVE_SETTINGS = """mode = "live"
triton.timeout_s = 2
destinations.pager = {{ type = "webhook", url = "{url}", events = ["page"], secret = "{secret}" }}
"""


def test_alert_is_paged_acknowledged_and_paged_again_through_outages(create_deployment, postgres, triton):
    with run_http_receiver() as (pager_url, requests), launch_browser() as browser:
        deployment = create_deployment(LIVE_SETTINGS.format(url=pager_url, secret="whsec_" + "A" * 32))
        worker, now = deployment.start_worker(), get_current_minute()
        audit_log = AuditLog(deployment.database, deployment.settings)
        token = issue_token(deployment.database, audit_log, User("nurse", "clinician"), is_session=False)
        wait_until(lambda: deployment.get_response(worker, "/healthz")[0] == 200)

        def wait_for_pages(*causes):
            """Delivery is at least once."""
            wait_until(lambda: len({json.loads(body)["id"] for _, body in requests}) >= len(causes))
            assert tuple({(event := json.loads(body))["id"]: event["cause"] for _, body in requests}.values()) == causes

        with open_page(browser, f"http://127.0.0.1:{worker.port}", token) as page:
            page.goto("/alerts")
            warnings, story = page.get_by_role("alert"), page.get_by_role("article").filter(has_text="potassium")
            deployment.publish([hl7.build_adt("A01", now - 4), hl7.build_results(now - 3, potassium=6.8)])
            expect(story).to_contain_text("not acknowledged")
            expect(page.get_by_text("Live mode")).to_be_visible()
            wait_for_pages("threshold_crossed")
            story.get_by_role("button", name="Acknowledge").press("Enter")
            expect(story).to_contain_text("acknowledged by nurse")

            os.kill(triton.pid, signal.SIGSTOP)
            try:
                deployment.publish([hl7.build_results(now - 2, potassium=7.8)])
                expect(story).to_contain_text("potassium 7.8")
                expect(story).to_contain_text("not acknowledged")
                expect(warnings).to_contain_text("Risks are not being scored")
                wait_for_pages("threshold_crossed", "worsened")
            finally:
                os.kill(triton.pid, signal.SIGCONT)
            expect(warnings).not_to_contain_text("Risks are not being scored")

            postgres.stop()
            try:
                deployment.publish([hl7.build_results(now, "2", sodium=112)])
                expect(warnings).to_contain_text("The database cannot be reached")
            finally:
                postgres.start()
                postgres.wait_until_ready()
            expect(page.get_by_role("article").filter(has_text="sodium 112")).to_be_visible(timeout=90_000)
            expect(warnings).not_to_contain_text("database")
            expect(page.get_by_text("● Live")).to_be_visible()
            wait_for_pages("threshold_crossed", "worsened", "threshold_crossed")

            story.get_by_role("link", name="History").click()
            expect(page.locator(".history li")).to_contain_text(
                ["Raised · paged", "Acknowledged by nurse", "worsened · paged"]
            )
