"""The API's POST routes. The pages' buttons call them.

An explicit `operation_id` keeps the published id of a route whose function has been renamed.
"""

import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from fastapi import APIRouter, HTTPException, Response

from tocsin.common.clock import HOUR_S
from tocsin.common.errors import SetupError
from tocsin.config.senders import SenderRegistry
from tocsin.domain.alerts.alert import Alert
from tocsin.domain.alerts.conditions import list_conditions
from tocsin.domain.alerts.lifecycle import has_changed_since
from tocsin.domain.patients.annotations import get_active_exclusions
from tocsin.domain.patients.chart import Chart
from tocsin.domain.patients.facts import Action, Exclusion
from tocsin.pipeline import dead_letters
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.intake import quarantine
from tocsin.pipeline.intake.reprocessing import MessageFilter, Reprocessor, ReprocessReport
from tocsin.pipeline.risk import commands
from tocsin.pipeline.worklist.commands import StudyConflictError, mark_study_read
from tocsin.pipeline.worklist.discrepancies import review_discrepancy
from tocsin.store.board_queries import has_pending_risk_work, load_alerts_by_id
from tocsin.store.database import Database
from tocsin.web.authorization import Admin, Clinician, Context
from tocsin.web.request_models import (
    AlertActionRequest,
    DeadLetterSelection,
    DirectiveRequest,
    DiscrepancyReviewRequest,
    DismissalRequest,
    ExclusionRequest,
    ExclusionRevocationRequest,
    FeedbackRequest,
    MarkReadRequest,
    ReplayRequest,
    ReprocessRequest,
)
from tocsin.web.response_models.alerts import AlertActionResponse
from tocsin.web.response_models.common import CommandResponse
from tocsin.web.response_models.operations import DeadLetterResponse, ReplayResponse
from tocsin.web.views.common import NotFoundError, build_alert_view, load_chart_and_member_ids

_APPLY_TIMEOUT_S = 3
_IMAGE_TIMEOUT_S = 10
_POLL_INTERVAL_S = 0.02
_QUEUED_RESPONSE: dict[int | str, dict[str, Any]] = {202: {"description": "Stored, and not yet applied"}}

router = APIRouter()


def _load_alerts(database: Database, alert_ids: Collection[str]) -> list[Alert]:
    with database.read() as transaction:
        alerts = load_alerts_by_id(transaction, alert_ids)
    if len(alerts) != len(alert_ids):
        raise NotFoundError("There is no alert with that id.")
    return alerts


def _load_active_chart(database: Database, patient: str) -> Chart:
    with database.read() as transaction:
        chart, _ = load_chart_and_member_ids(transaction, patient)
    if chart.encounter.ended is not None:
        raise HTTPException(409, "This patient's encounter has ended.")
    return chart


def wait_until_applied(context: PipelineContext, input_id: int, response: Response) -> bool:
    """Poll until the risk stage has applied the stored command. On timeout, set status 202 and return False."""
    context.risk_wake_event.set()
    deadline = time.monotonic() + _APPLY_TIMEOUT_S
    while time.monotonic() < deadline:
        with context.database.read() as transaction:
            if not has_pending_risk_work(transaction, input_id):
                return True
        time.sleep(_POLL_INTERVAL_S)
    response.status_code = 202
    return False


def _has_worsened(alerts: list[Alert], seen_versions: Mapping[str, int]) -> bool:
    return any(alert.state == "open" and has_changed_since(alert, seen_versions[alert.id]) for alert in alerts)


@router.post("/alerts/actions", operation_id="act_api_alerts_actions_post", responses=_QUEUED_RESPONSE)
def submit_alert_action(
    context: Context, user: Clinician, body: AlertActionRequest, response: Response
) -> AlertActionResponse:
    """Acknowledge, snooze or resolve alerts. Responds with 409 if one has worsened since the version in `alerts`."""
    alerts = _load_alerts(context.database, list(body.alerts))
    if len({alert.patient for alert in alerts}) > 1:
        raise HTTPException(409, "These alerts belong to different patients.")
    if not any(alert.is_open for alert in alerts):
        raise HTTPException(409, "This alert has already closed.")
    action = Action(
        body.verb,
        body.alerts,
        user.name,
        body.comment,
        body.minutes,
        patient=alerts[0].subject,
        sent=context.clock.now(),
    )
    is_applied = not _has_worsened(alerts, body.alerts) and wait_until_applied(
        context, commands.submit_action(context, action), response
    )
    alerts = _load_alerts(context.database, list(body.alerts))
    if _has_worsened(alerts, body.alerts):
        raise HTTPException(409, "This alert has changed since you saw it. Review it again.")
    return {"applied": is_applied, "alerts": [build_alert_view(alert) for alert in alerts]}


@router.post("/alerts/feedback", operation_id="give_feedback_api_alerts_feedback_post", status_code=204)
def record_feedback(context: Context, user: Clinician, body: FeedbackRequest) -> None:
    """Mark an alert as useful or not useful, for the site report."""
    (alert,) = _load_alerts(context.database, [body.alert_id])
    commands.record_feedback(context, alert.id, alert.subject, body.useful, user.name)


@router.post("/patient/directives", responses=_QUEUED_RESPONSE)
def set_directives(context: Context, user: Clinician, body: DirectiveRequest, response: Response) -> CommandResponse:
    """Set comfort care, which suppresses every alert, or the NEWS2 SpO2 scale, for the current encounter."""
    chart = _load_active_chart(context.database, body.patient)
    input_ids = [
        commands.set_directive(context, chart.patient, name, int(value), user.name)
        for name, value in body.model_dump(exclude={"patient"}, exclude_none=True).items()
    ]
    return {"applied": all(wait_until_applied(context, input_id, response) for input_id in input_ids)}


@router.post("/patient/exclusions", responses=_QUEUED_RESPONSE)
def exclude_condition(context: Context, user: Clinician, body: ExclusionRequest, response: Response) -> CommandResponse:
    """Resolve one condition's alert, and stop it from alerting for this patient. It replaces an earlier exclusion."""
    chart, now = _load_active_chart(context.database, body.patient), context.clock.now()
    if body.condition not in list_conditions(context.settings.policy):
        raise NotFoundError("There is no condition with that name. `conditions` of /api/patient lists them.")
    until = now + body.hours * HOUR_S
    exclusion = Exclusion(body.condition, user.name, body.reason, until, patient=chart.patient, sent=now)
    return {"applied": wait_until_applied(context, commands.submit_exclusion(context, exclusion), response)}


@router.post("/patient/exclusions/revoke", responses=_QUEUED_RESPONSE)
def revoke_exclusion(
    context: Context, user: Clinician, body: ExclusionRevocationRequest, response: Response
) -> CommandResponse:
    """End an exclusion early. The condition alerts at once if it is still true."""
    with context.database.read() as transaction:
        chart, _ = load_chart_and_member_ids(transaction, body.patient)
    now = context.clock.now()
    if all(item.condition != body.condition for item in get_active_exclusions(chart.annotations, chart.encounter, now)):
        raise HTTPException(409, "No clinician has excluded this condition, or the exclusion has ended.")
    revocation = Exclusion(body.condition, user.name, "", patient=chart.patient, sent=now)
    return {"applied": wait_until_applied(context, commands.submit_exclusion(context, revocation), response)}


@router.post("/study/read", operation_id="set_read_api_study_read_post", status_code=204)
def set_study_read(context: Context, user: Clinician, body: MarkReadRequest) -> None:
    """Remove a study from the worklist before its report arrives, or restore it with `read` false.

    Responds with 409 if the images differ from `fingerprint`, or if a report or a cancellation keeps it off the list.
    """
    try:
        is_found = mark_study_read(context, body.study_uid, user.name, body.read, body.fingerprint)
    except StudyConflictError as error:
        raise HTTPException(409, str(error)) from None
    if not is_found:
        raise NotFoundError("There is no study with that UID.")


@router.post("/discrepancies/review", status_code=204)
def record_discrepancy_review(context: Context, user: Clinician, body: DiscrepancyReviewRequest) -> None:
    """Mark a discrepancy as reviewed. It changes no alert: an amended report does."""
    if not review_discrepancy(context, body.study_uid, body.finding, body.outcome, user.name):
        raise NotFoundError("There is no discrepancy for that study and finding. Its report may have been amended.")


def _resolve_dead_letters(resolve: Callable[[], list[dead_letters.Resolution]]) -> DeadLetterResponse:
    try:
        resolutions = resolve()
    except dead_letters.UnknownDeadLetterError as error:
        raise NotFoundError(str(error)) from None
    return {
        "outcome": dead_letters.summarize_resolutions(resolutions),
        "dead_letters": [
            {"id": resolution.id, "stage": resolution.stage, "outcome": resolution.outcome}
            for resolution in resolutions
        ],
    }


@router.post("/dead-letters/replay")
def replay_dead_letters(context: Context, user: Admin, body: DeadLetterSelection) -> DeadLetterResponse:
    """Requeue dead letters for their stages. Those of intake are `not_replayable`, and are retained."""
    return _resolve_dead_letters(lambda: dead_letters.replay_dead_letters(context, body.ids or None, user.name))


@router.post("/dead-letters/discard")
def discard_dead_letters(context: Context, user: Admin, body: DeadLetterSelection) -> DeadLetterResponse:
    """Delete dead letters without processing them."""
    return _resolve_dead_letters(lambda: dead_letters.discard_dead_letters(context, body.ids or None, user.name))


@router.post("/quarantine/replay", operation_id="replay_api_quarantine_replay_post")
def replay_quarantined_input(context: Context, user: Admin, body: ReplayRequest) -> ReplayResponse:
    """Parse a quarantined input again with this worker's settings.

    An image is checked by the imaging stage. If that has not happened within 10 seconds, `outcome` is `pending`.
    """
    senders = SenderRegistry(context.settings, context.code_map)
    try:
        outcome, reason = quarantine.replay_input(
            context.database, context.audit_log, senders, body.input_id, user.name
        )
    except SetupError as error:
        raise NotFoundError(str(error)) from None
    if outcome == "pending":
        outcome, reason = quarantine.wait_for_image_outcome(context.database, body.input_id, _IMAGE_TIMEOUT_S)
    return {"outcome": outcome, "reason": reason}


@router.post("/quarantine/dismiss", status_code=204)
def dismiss_quarantined_input(context: Context, user: Admin, body: DismissalRequest) -> None:
    """Remove an input that cannot be fixed from quarantine. It becomes `ignored`, and is never processed."""
    try:
        quarantine.dismiss_input(context.database, context.audit_log, body.input_id, user.name)
    except SetupError as error:
        raise NotFoundError(str(error)) from None


@router.post("/reprocess", responses={400: {"description": "The body is not JSON, or a filter is invalid"}})
def reprocess_messages(context: Context, user: Admin, body: ReprocessRequest) -> ReprocessReport:
    """Parse stored messages again with this worker's settings. Responds once the new facts are queued."""
    since, until = (bound.timestamp() if bound else None for bound in (body.since, body.until))
    message_filter = MessageFilter(since, until, body.sender, body.patient)
    try:
        reprocessor = Reprocessor(context, message_filter, user.name, dry_run=body.dry_run)
    except SetupError as error:
        raise HTTPException(400, str(error)) from None
    return reprocessor.run()
