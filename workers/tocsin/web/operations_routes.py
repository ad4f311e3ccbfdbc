"""The operations page and its GET routes."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from tocsin.common.errors import UnavailableError
from tocsin.common.plurals import format_count
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.problems import QUEUE_LABELS
from tocsin.store.feeds import IMAGE_SENDER
from tocsin.store.outbox import PARKED_SUFFIX
from tocsin.web.authorization import Admin, AuditRecorder, Context, Viewer
from tocsin.web.pages import render_page
from tocsin.web.request_models import FilterParameter, InputIdParameter, LimitParameter, OffsetParameter
from tocsin.web.response_models.operations import DeadLettersView, OperationsView, QuarantinedMessageView
from tocsin.web.views.dead_letters import load_dead_letters_view
from tocsin.web.views.operations import load_operations_view
from tocsin.web.views.quarantine import load_quarantined_message_view

_TEMPLATE_GLOBALS = {
    "format_count": format_count,
    "image_sender": IMAGE_SENDER,
    "parked_suffix": PARKED_SUFFIX,
    "queue_labels": QUEUE_LABELS,
}

api_router = APIRouter()
page_router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)


@api_router.get("/operations")
def get_operations(
    context: Context, _: Viewer, sender: FilterParameter = None, start: OffsetParameter = 0
) -> OperationsView:
    """Get the state of feeds, backlogs, models and workers, and what could not be processed.

    `sender` and `start` select the page of `quarantine`.
    """
    return load_operations_view(context, sender or None, start)


@api_router.get("/quarantine/input")
def get_quarantined_input(context: Context, user: Admin, input_id: InputIdParameter) -> QuarantinedMessageView:
    """Get a quarantined input with its text. Each call is audited."""
    view = load_quarantined_message_view(context.database, context.settings, input_id)
    with context.database.write() as transaction:
        entry = AuditEntry("view", input_id, None, {"page": "quarantined_input", "by": user.name})
        context.audit_log.append(transaction, [entry])
    return view


@api_router.get("/dead-letters")
def get_dead_letters(context: Context, record_view: AuditRecorder, limit: LimitParameter = 1000) -> DeadLettersView:
    """List the items that a stage failed to process, newest first, each with its patient or study."""
    record_view("dead_letters", None)
    return load_dead_letters_view(context.database, limit)


@page_router.get("/operations")
def render_operations(
    request: Request,
    context: Context,
    user: Viewer,
    record_view: AuditRecorder,
    sender: FilterParameter = None,
    start: OffsetParameter = 0,
) -> str:
    view = get_operations(context, user, sender, start)
    variables: dict[str, Any] = {**view, **_TEMPLATE_GLOBALS, "sender": sender, "start": start}
    if view["dead_letters"]:
        # Showing their patients requires an audit entry. If the database rejects writes, render the page without them.
        with suppress(UnavailableError):
            variables.update(get_dead_letters(context, record_view, len(view["dead_letters"])))
    return render_page(request, "operations", user, **variables)


@page_router.get("/operations/input")
def render_quarantined_input(request: Request, context: Context, user: Admin, input_id: InputIdParameter) -> str:
    return render_page(request, "quarantined_input", user, view=get_quarantined_input(context, user, input_id))
