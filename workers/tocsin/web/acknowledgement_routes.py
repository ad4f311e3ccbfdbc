"""The acknowledgement link of a page. The link is the credential, so no response has any patient data."""

from typing import Literal, NamedTuple

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel

from tocsin.adapters.destinations.acknowledgement_links import LINK_PATH, LinkClaims, LinkSigner
from tocsin.domain.alerts.alert import Alert
from tocsin.domain.alerts.lifecycle import has_changed_since
from tocsin.domain.patients.facts import Action
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.risk.commands import submit_link_action
from tocsin.store.board_queries import load_alerts_by_id
from tocsin.store.nonces import is_nonce_used
from tocsin.web.authorization import SESSION_COOKIE, Context
from tocsin.web.command_api import wait_until_applied
from tocsin.web.pages import render_page
from tocsin.web.tokens import find_user
from tocsin_schemas.events import UserName

router = APIRouter(prefix=LINK_PATH, include_in_schema=False)

Outcome = Literal["ready", "acknowledged", "queued", "answered", "closed", "changed", "used", "expired", "invalid"]


class _Message(NamedTuple):
    status: int
    heading: str
    text: str


_MESSAGES: dict[Outcome, _Message] = {
    "ready": _Message(200, "Acknowledge this page?", "This stops its escalation, and makes you responsible for it."),
    "acknowledged": _Message(200, "Acknowledged", "It pages again if it gets worse."),
    "queued": _Message(202, "Stored, not yet applied", "Tocsin is behind. The page may still escalate meanwhile."),
    "answered": _Message(409, "Already answered", "A clinician has acknowledged or snoozed this alert."),
    "closed": _Message(409, "Already closed", "This alert is no longer open."),
    "changed": _Message(409, "Not acknowledged", "The alert has changed since this page. Review it on the board."),
    "used": _Message(410, "This link has been used", "A link works once. The board shows the alert's current state."),
    "expired": _Message(410, "Not acknowledged", "This link has expired. Acknowledge the alert on the board."),
    "invalid": _Message(404, "Not acknowledged", "This link is incomplete or invalid. Use the board."),
}


class LinkRequest(BaseModel, extra="forbid"):
    by: UserName | None = None
    """The clinician, as the paging system knows them."""


def _get_alert_outcome(alert: Alert | None, claims: LinkClaims) -> Outcome:
    if alert is None or not alert.is_open:
        return "closed"
    if alert.state != "open":
        return "answered"
    return "changed" if has_changed_since(alert, claims.version) else "ready"


def _check_link(context: PipelineContext, claims: LinkClaims) -> tuple[Outcome, Alert | None]:
    if claims.expires_at <= context.clock.now() or claims.destination not in context.settings.destinations:
        return "expired", None
    with context.database.read() as transaction:
        if is_nonce_used(transaction, claims.nonce):
            return "used", None
        alert = next(iter(load_alerts_by_id(transaction, [claims.alert_id])), None)
    return _get_alert_outcome(alert, claims), alert


def _get_actor(request: Request, context: PipelineContext, claims: LinkClaims, stated_name: str | None) -> str:
    """Only a signed-in clinician's name is verified, so any other is marked as coming from the link."""
    session_token = request.cookies.get(SESSION_COOKIE)
    user = find_user(context.database, session_token, is_session=True) if session_token else None
    if user and user.has_role("clinician"):
        return user.name
    return f"{stated_name or claims.route} (link sent to {claims.destination})"


def _submit_acknowledgement(context: PipelineContext, claims: LinkClaims, alert: Alert, actor: str) -> Outcome:
    action = Action("acknowledge", {alert.id: claims.version}, actor, patient=alert.subject, sent=context.clock.now())
    if (input_id := submit_link_action(context, action, claims)) is None:
        return "used"
    if not wait_until_applied(context, input_id, Response()):
        return "queued"
    with context.database.read() as transaction:
        (alert,) = load_alerts_by_id(transaction, [alert.id])
    if alert.acknowledged == (action.sent, actor):
        return "acknowledged"
    # The risk stage applied another fact first, or it dead-lettered the action.
    outcome = _get_alert_outcome(alert, claims)
    return "changed" if outcome == "ready" else outcome


def _build_response(request: Request, outcome: Outcome, claims: LinkClaims | None) -> Response:
    message = _MESSAGES[outcome]
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"outcome": outcome, "detail": message.text}, message.status)
    page = render_page(request, "acknowledge", None, outcome=outcome, message=message, claims=claims)
    return HTMLResponse(page, message.status)


def _verify_token(request: Request, token: str) -> LinkClaims | None:
    signer: LinkSigner = request.app.state.link_signer
    return signer.verify_token(token)


@router.get("/{token}")
def show_link(request: Request, context: Context, token: str) -> Response:
    """It changes nothing, because link previewers and mail scanners issue GETs."""
    claims = _verify_token(request, token)
    return _build_response(request, _check_link(context, claims)[0] if claims else "invalid", claims)


@router.post("/{token}")
def acknowledge_page(request: Request, context: Context, token: str, body: LinkRequest | None = None) -> Response:
    if (claims := _verify_token(request, token)) is None:
        return _build_response(request, "invalid", None)
    outcome, alert = _check_link(context, claims)
    if alert and outcome == "ready":
        actor = _get_actor(request, context, claims, body.by if body else None)
        outcome = _submit_acknowledgement(context, claims, alert, actor)
    return _build_response(request, outcome, claims)
