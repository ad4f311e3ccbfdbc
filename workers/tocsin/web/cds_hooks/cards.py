"""Builds a patient's cards: one for each story of live alerts, and one for the risks that the site has calibrated."""

import re
import textwrap
import uuid
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote

from tocsin.common.clock import to_datetime
from tocsin.config.settings import Settings
from tocsin.domain.alerts.alert import Alert
from tocsin.domain.alerts.grouping import Story, group_into_stories
from tocsin.domain.patients.chart import Chart
from tocsin.domain.patients.encounter import get_unit
from tocsin.domain.patients.risk_heads import split_versions
from tocsin.domain.patients.risk_summary import decode_risk_details
from tocsin.domain.policy.rules import RiskRule
from tocsin.pipeline.problems import format_duration
from tocsin.web.rendering import format_label, format_percent, format_reason
from tocsin.web.views.common import build_patient_status
from tocsin_schemas.events import Priority

Card = dict[str, Any]

_MAX_SUMMARY_LENGTH = 139
_MAX_REASONS = 3
_INDICATORS = {
    Priority.CRITICAL: "critical",
    Priority.HIGH: "warning",
    Priority.MEDIUM: "warning",
    Priority.LOW: "info",
}
_STATE_TEXTS = {"open": "not acknowledged", "acknowledged": "acknowledged", "snoozed": "snoozed"}
# Inline syntax, and the characters that make GitHub Flavored Markdown link an address or a URL.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>&~|!#@$]|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def _escape_markdown(text: str) -> str:
    """The result must not start a line, where digits and dashes are syntax too."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))


def _build_card(chart: Chart, settings: Settings, summary: str, indicator: str, lines: Sequence[str]) -> Card:
    board_url, detail = settings.http.build_url(settings.http.port), "\n".join(lines)
    patient_url = f"{board_url}/patient?key={quote(chart.patient, safe='')}"
    return {
        "uuid": str(uuid.uuid4()),
        "summary": textwrap.shorten(summary, _MAX_SUMMARY_LENGTH, placeholder="…"),
        "indicator": indicator,
        "detail": detail,
        "source": {"label": "Tocsin"},
        "links": [{"label": "Open in Tocsin", "url": patient_url, "type": "absolute"}],
    }


def _format_time(time: float, settings: Settings) -> str:
    return f"{to_datetime(time).astimezone(settings.timezone):%d %b %H:%M}"


def _build_story_card(chart: Chart, story: Story, settings: Settings) -> Card:
    lines = []
    for alert in story.alerts:
        label = _escape_markdown(format_label(alert.condition))
        lines.append(f"- **{label}**: {alert.priority}, {_STATE_TEXTS[alert.state]}")
        lines += [
            f"  - {_format_time(evidence.time, settings)}: {_escape_markdown(format_reason(evidence.text))}"
            for evidence in alert.evidence[:_MAX_REASONS]
        ]
    top_alert, other_count = story.alerts[0], len(story.alerts) - 1
    related_text = f" and {other_count} related" if other_count else ""
    heading = f"{format_label(top_alert.condition)}{related_text} ({_STATE_TEXTS[top_alert.state]})"
    summary = f"{heading}: {format_reason(top_alert.evidence[0].text)}"
    return _build_card(chart, settings, summary, _INDICATORS[top_alert.priority], lines)


def _is_calibrated(rule: RiskRule, chart: Chart) -> bool:
    """A patient who has not been scored has no model version, and their risks are shown as unknown."""
    snapshot = chart.model_state.snapshot
    versions = split_versions(snapshot.model_version if snapshot else None)
    return rule.calibrated and (not versions or rule.made_for in (None, *versions))


def _build_risk_cards(chart: Chart, settings: Settings, now: float) -> list[Card]:
    rules = settings.policy.get_unit_policy(get_unit(chart.location)).risks
    rules = {outcome: rule for outcome, rule in rules.items() if _is_calibrated(rule, chart)}
    status = build_patient_status(chart, settings.policy, settings.board, now)
    if not rules or chart.encounter.ended is not None or status["comfort_care"]:
        return []
    if status["is_stale"]:
        lines = ["Tocsin has no current vital signs for this patient. That does not mean that the risks are low."]
        return [_build_card(chart, settings, "Risks are unknown: no current vital signs", "info", lines)]
    details, summaries, lines = decode_risk_details(chart.model_state.risk_details), [], []
    for outcome, rule in rules.items():
        risk, detail = (
            chart.model_state.risks.get(outcome, {}).get(rule.horizon),
            details.get(f"{outcome}.{rule.horizon}"),
        )
        horizon_text = "in this stay" if rule.horizon == "stay" else f"within {rule.horizon[:-1]} h"
        risk_text, notes = "unknown", ""
        if risk is not None and detail and not detail.beyond_training:
            risk_text = format_percent(risk)
            notes = f"{f', {detail.trend}' if detail.trend else ''} (threshold {format_percent(rule.threshold)})"
        summaries.append(f"{format_label(outcome).lower()} {risk_text}")
        lines.append(f"- **{_escape_markdown(format_label(outcome))}** {horizon_text}: {risk_text}{notes}")
    lines += ["", f"The newest vital sign is {format_duration(status['age_s'] or 0)} old."]
    return [_build_card(chart, settings, f"Predicted risks: {', '.join(summaries)}", "info", lines)]


def build_cards(chart: Chart, open_alerts: Iterable[Alert], settings: Settings, now: float) -> list[Card]:
    """The most urgent first. A shadow alert has no card, since the site has not validated it."""
    live_alerts = (alert for alert in open_alerts if alert.is_published and alert.mode == "live")
    stories = group_into_stories(live_alerts, {}, now, settings.policy)
    return [*(_build_story_card(chart, story, settings) for story in stories), *_build_risk_cards(chart, settings, now)]
