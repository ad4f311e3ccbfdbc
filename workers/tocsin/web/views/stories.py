"""A patient's open alerts as stories, with any values that are newer than their evidence."""

from collections.abc import Iterable, Mapping

from tocsin.common.clock import to_datetime
from tocsin.domain.alerts.alert import Alert, Evidence
from tocsin.domain.alerts.grouping import group_into_stories
from tocsin.domain.patients.chart import Chart
from tocsin.domain.patients.encounter import get_unit
from tocsin.domain.patients.facts import Observation
from tocsin.domain.policy.model import Policy
from tocsin.store.feedback import Feedback
from tocsin.web.response_models.alerts import CurrentValuesView, FeedbackView, StoryView
from tocsin.web.views.common import build_alert_view, get_news2_time


def _list_newer_values(evidence: Evidence, chart: Chart) -> list[Observation]:
    latest, basis_times = chart.observations.latest, dict(sorted(evidence.basis))
    return [latest[name] for name, time in basis_times.items() if name in latest and latest[name].time > time]


def _describe_current_risk(
    condition: str, evidence: Evidence, chart: Chart, policy: Policy
) -> CurrentValuesView | None:
    rule = policy.get_unit_policy(get_unit(chart.location)).risks.get(condition)
    risk = chart.model_state.risks.get(condition, {}).get(rule.horizon) if rule else None
    if risk is None or f"{risk:.1%}" == f"{evidence.score or 0:.1%}":
        return None
    return {"time": to_datetime(chart.newest_value_time), "text": f"the risk is {risk:.1%}"}


def _describe_current_values(alert: Alert, chart: Chart, policy: Policy) -> CurrentValuesView | None:
    """An alert keeps its evidence between the thresholds for raising and clearing, or while a value is missing."""
    if (evidence := next((evidence for evidence in alert.evidence if evidence.basis), None)) is None:
        return None
    if evidence.kind == "model":
        return _describe_current_risk(alert.condition, evidence, chart, policy)
    values, model_state = _list_newer_values(evidence, chart), chart.model_state
    texts, times = list(map(str, values)), [value.time for value in values]
    has_news2 = alert.condition == "news2" and model_state.news2 is not None
    if has_news2 and (values or model_state.news2 != evidence.score):
        texts.insert(0, f"NEWS2 {'at least ' if model_state.news2_is_partial else ''}{model_state.news2}")
        times.append(get_news2_time(chart) or evidence.time)
    return {"time": to_datetime(max(times)), "text": ", ".join(texts)} if texts else None


def build_feedback_views(rows: Iterable[Feedback]) -> list[FeedbackView]:
    return [{"by": row.by, "useful": row.is_useful, "time": to_datetime(row.time)} for row in rows]


def build_story_views(
    chart: Chart, open_alerts: Iterable[Alert], feedback: Mapping[str, list[Feedback]], policy: Policy, now: float
) -> list[StoryView]:
    """Unacknowledged stories come first. `open_alerts` must be published, and `feedback` is by alert id."""
    views: list[StoryView] = [
        {
            "name": story.name,
            "rank": story.rank,
            "priority": story.alerts[0].priority,
            "is_unseen": any(alert.state == "open" for alert in story.alerts),
            "alerts": [
                {
                    **build_alert_view(alert),
                    "current": _describe_current_values(alert, chart, policy),
                    "feedback": build_feedback_views(feedback[alert.id]),
                }
                for alert in story.alerts
            ],
            "supporting": [mention.text for mention in story.supporting.values()],
        }
        for story in group_into_stories(open_alerts, chart.alert_state.supporting_mentions, now, policy)
    ]
    return sorted(views, key=lambda view: not view["is_unseen"])
