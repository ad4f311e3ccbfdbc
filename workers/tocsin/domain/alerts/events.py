"""The event and the audit entry for each change of an alert, and the audit entry for each decided fact."""

from collections.abc import Collection, Mapping
from typing import Any

from tocsin.common.clock import to_datetime
from tocsin.domain.alerts.alert import Alert, AlertTransition
from tocsin.domain.alerts.assessment import Assessment
from tocsin.domain.alerts.grouping import group_into_stories
from tocsin.domain.alerts.routing import get_current_route
from tocsin.domain.patients.chart import SupportingMention
from tocsin.domain.patients.facts import Action, ImageScores, NoteScores
from tocsin.domain.policy.model import Policy
from tocsin.domain.records import AuditEntry, DeliveryMetadata, OutboxMessage, RiskUpdate
from tocsin_schemas import events

_CLINICIAN_REASONS = ("acknowledged", "snoozed", "resolved_by_clinician")
_AUDITED_FIELDS = ("type", "condition", "priority", "cause", "mode", "page", "route")


def _build_story(
    alert: Alert, open_alerts: Collection[Alert], mentions: Mapping[str, SupportingMention], time: float, policy: Policy
) -> events.Story | None:
    candidates = [candidate for candidate in open_alerts if candidate.is_published and candidate.mode == alert.mode]
    stories = group_into_stories(candidates, mentions, time, policy)
    story = next((story for story in stories if any(member.id == alert.id for member in story.alerts)), None)
    return story and events.Story(name=story.name, rank=story.rank, conditions=story.conditions, reasons=story.reasons)


def build_alert_event(
    alert: Alert,
    transition: AlertTransition,
    open_alerts: Collection[Alert],
    mentions: Mapping[str, SupportingMention],
    assessment: Assessment,
    time: float,
) -> tuple[OutboxMessage, AuditEntry]:
    """`open_alerts` and `mentions` are the patient's, after `transition`."""
    assert transition.event
    fact, policy = assessment.stored.fact, assessment.policy
    action = fact if isinstance(fact, Action) and transition.reason in _CLINICIAN_REASONS else None
    event = events.AlertEvent(
        type=transition.event,
        id=f"{alert.id}-{alert.version}",
        time=to_datetime(time),
        mode=alert.mode,
        patient=alert.patient,
        alert_id=alert.id,
        version=alert.version,
        condition=alert.condition,
        priority=alert.priority,
        rank=alert.rank,
        state=alert.state,
        page=alert.page is not None and alert.page.version == alert.version and alert.covered_by is None,
        route=get_current_route(alert, policy),
        notified_routes=list(alert.notified_routes),
        cause=transition.reason,
        by=action.by if action else None,
        comment=action.comment or None if action else None,
        snoozed_until=to_datetime(alert.snoozed_until) if alert.snoozed_until else None,
        reasons=[evidence.text for evidence in alert.evidence],
        evidence=[events.Evidence.model_validate(evidence, from_attributes=True) for evidence in alert.evidence],
        story=_build_story(alert, open_alerts, mentions, time, policy),
        location=alert.location,
        visit_number=assessment.encounter.number,
        policy_version=policy.policy_version,
    )
    detail = {"event": event.id, **{name: getattr(event, name) for name in _AUDITED_FIELDS}, "by": event.by or "tocsin"}
    return (
        OutboxMessage(alert.subject, event, DeliveryMetadata(assessment.chart.person)),
        AuditEntry("alert", assessment.stored.input_id, alert.subject, detail),
    )


def build_decision_entry(
    assessment: Assessment, risk_event: RiskUpdate | None, decisions: Mapping[str, str]
) -> AuditEntry:
    """`decisions` has the reason code of each condition. `risk_event` must already be applied to the chart."""
    stored, fact = assessment.stored, assessment.stored.fact
    detail: dict[str, Any] = {"fact": stored.id, "policy": assessment.policy.policy_version}
    if risk_event:
        model_state = assessment.chart.model_state
        scores = {**(model_state.snapshot.risks if model_state.snapshot else {}), "news2": model_state.news2}
        detail |= {"model": risk_event.model_version, "status": risk_event.status, "scores": scores}
    if isinstance(fact, ImageScores):
        detail |= {"model": fact.model_version, "scores": fact.findings}
    elif isinstance(fact, NoteScores):
        detail |= {
            "model": fact.model_version,
            "scores": {mention.condition: mention.score for mention in fact.mentions},
        }
    if assessment.notice:
        detail["notices"] = {assessment.notice: 1}
    detail["decisions"] = decisions
    return AuditEntry("decision", stored.input_id, assessment.trigger.subject, detail)
