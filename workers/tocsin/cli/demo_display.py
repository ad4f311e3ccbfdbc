"""Runs the demo and renders its output events in the terminal."""

import json
import logging
import math
import signal
import sys
import threading
import time
import webbrowser
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from rich.console import Group
from rich.live import Live
from rich.text import Text

from tocsin.cli.output import STDOUT, build_table, format_percent, format_priority, print_line
from tocsin.cli.pipeline import Role
from tocsin.common.clock import HOUR_S
from tocsin.common.logging import configure_logging
from tocsin.config.settings import Settings
from tocsin.tools.demo.deployment import start_deployment
from tocsin.tools.demo.scenarios import Scenario, build_simulated_scenario, load_recorded_scenario

_DISPLAYED_OUTCOMES = ("hypotension", "hypoxemia", "sepsis")


class _WardDisplay:
    """The open alerts and each patient's latest results, as a Rich renderable."""

    def __init__(self, scenario: Scenario) -> None:
        self._title, self._case = scenario.title, scenario.hypotension_case
        self._prediction_text = ""
        self._open_alerts: dict[str, dict[str, Any]] = {}
        self._risk_events: dict[str, dict[str, Any]] = {}
        self._study_events: dict[str, dict[str, Any]] = {}

    def apply_event(self, event: dict[str, Any]) -> None:
        if event["type"].startswith(("worklist.", "diagnosis.", "summary.")):
            return
        if event["type"] == "alert.raised" and event["condition"] == "hypotension":
            self._prediction_text = self._prediction_text or self._format_prediction(event)
        if event.get("state") in ("open", "acknowledged", "snoozed"):
            self._open_alerts[event["alert_id"]] = event
        elif "alert_id" in event:
            self._open_alerts.pop(event["alert_id"], None)
        else:
            (self._risk_events if event["type"] == "risk.updated" else self._study_events)[event["patient"]] = event

    def _format_prediction(self, event: dict[str, Any]) -> str:
        if self._case is None or event["patient"] != self._case.patient:
            return ""
        lead_hours = (self._case.start_time - datetime.fromisoformat(event["evidence"][0]["time"]).timestamp()) / HOUR_S
        timing = f"{abs(lead_hours):.0f} h {'before' if lead_hours > 0 else 'after'} the mean pressure fell under 65"
        return f"{self._case.patient}, {self._case.description}, alerted {timing}:\n{event['reasons'][0]}"

    def _format_study(self, patient: str) -> str:
        if (event := self._study_events.get(patient)) is None:
            return ""
        if event["reason"]:
            return f"not scored: {event['reason']}"
        top_findings = sorted(event["findings"].items(), key=lambda item: -item[1])[:2]
        return ", ".join(f"{name} {score:.2f}" for name, score in top_findings)

    def __rich__(self) -> Group:
        alert_rows = [
            (rank, format_priority(alert["priority"]), alert["patient"], alert["condition"], alert["reasons"][0])
            for rank, alert in enumerate(sorted(self._open_alerts.values(), key=lambda alert: -alert["rank"]), 1)
        ]
        bed_rows = [
            (
                patient,
                *(format_percent(event["risks"].get(outcome, {}).get("6h")) for outcome in _DISPLAYED_OUTCOMES),
                (event["news2"] or {}).get("score", "-"),
                self._format_study(patient),
            )
            for patient, event in sorted(self._risk_events.items())
        ]
        alert_headings = ("#", "Priority", "Patient", "Condition", "Reason")
        risk_headings = (f"{outcome.capitalize()} 6 h" for outcome in _DISPLAYED_OUTCOMES)
        return Group(
            Text(self._title, style="bold"),
            Text("Shadow mode: no pages are sent. Tocsin is not a cleared medical device.\n", style="dim"),
            build_table(alert_headings, alert_rows, "Open alerts, most urgent first"),
            build_table(("Patient", *risk_headings, "NEWS2 (at least)", "Chest X-ray"), bed_rows, "Beds"),
            Text(self._prediction_text),
        )


def show_demo(
    settings: Settings,
    data_directory: Path | None,
    database_url: str | None,
    duration_s: float | None,
    as_json: bool,
    open_browser: bool,
) -> None:
    configure_logging(logging.ERROR if STDOUT.is_terminal else logging.WARNING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scenario = (
        load_recorded_scenario(data_directory, time.time()) if data_directory else build_simulated_scenario(time.time())
    )
    display, is_interactive = _WardDisplay(scenario), STDOUT.is_terminal and not as_json
    if duration_s is None:
        duration_s = math.inf if is_interactive else 0
    with ExitStack() as stack:
        roles = [role for role in Role if role is not Role.LISTENERS]
        deployment = stack.enter_context(start_deployment(settings, database_url, roles))
        print(f"The board: {deployment.login_url}", file=sys.stderr if as_json else sys.stdout, flush=True)
        if is_interactive and open_browser:
            threading.Thread(target=webbrowser.open, args=[deployment.login_url], daemon=True).start()
        live = None if as_json else stack.enter_context(Live(display, console=STDOUT, auto_refresh=False))
        with suppress(KeyboardInterrupt):
            for payloads in deployment.run_scenario(scenario, duration_s, is_paced=STDOUT.is_terminal):
                for payload in payloads:
                    if as_json:
                        print_line(payload)
                    display.apply_event(json.loads(payload))
                if live:
                    live.refresh()
                sys.stdout.flush()
    if not as_json and not STDOUT.is_terminal:
        print()
