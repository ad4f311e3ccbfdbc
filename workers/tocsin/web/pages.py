"""The board's HTML pages. Each renders the response of a GET route of the API."""

import time
from typing import Annotated, Any
from urllib.parse import quote, unquote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse

from tocsin.common.clock import DAY_S
from tocsin.web import query_api
from tocsin.web.authorization import REFRESH_HEADER, AuditRecorder, Context, Viewer
from tocsin.web.request_models import CursorParameter, FilterParameter
from tocsin.web.response_models.alerts import AlertHistoryView
from tocsin.web.response_models.digests import NoteView, SummaryView
from tocsin.web.response_models.patient import PatientView
from tocsin.web.response_models.ward import PatientSearchView
from tocsin.web.tokens import User
from tocsin.web.views.common import to_optional_datetime
from tocsin.web.views.units import get_location_sort_key

_UNIT_COOKIE = "tocsin_unit"
_SESSION_WARNING_S = 3 * DAY_S

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)


def render_page(request: Request, page: str, user: User | None, **variables: Any) -> str:
    state = request.app.state
    template = state.templates.get_template(f"{page}.html")
    return str(template.render(page=page, user=user, mode=state.context.settings.policy.mode, **variables))


def _select_unit(request: Request, response: Response, unit: FilterParameter = None) -> str:
    """Return `unit`, and store it in a cookie. Without it, return the stored one. "" selects all units."""
    if unit is None:
        return unquote(request.cookies.get(_UNIT_COOKIE, ""))
    if REFRESH_HEADER not in request.headers:
        response.set_cookie(_UNIT_COOKIE, quote(unit, safe=""), httponly=True)
    return unit


_SelectedUnit = Annotated[str, Depends(_select_unit)]


@router.get("/")
def render_ward(
    request: Request, context: Context, user: Viewer, record_view: AuditRecorder, unit: _SelectedUnit
) -> str:
    return render_page(request, "ward", user, **query_api.get_ward(context, record_view, unit))


@router.get("/wall")
def render_wall(
    request: Request, context: Context, user: Viewer, record_view: AuditRecorder, unit: _SelectedUnit
) -> str:
    view = query_api.get_ward(context, record_view, unit)
    # A bed without an alert keeps its order from one refresh to the next, so that staff can find it.
    quiet_beds = sorted(
        (bed for bed in view["beds"] if not bed["alerts"]), key=lambda bed: get_location_sort_key(bed["location"])
    )
    view["beds"] = [*(bed for bed in view["beds"] if bed["alerts"]), *quiet_beds]
    expires_soon = user.expires_at and user.expires_at - time.time() < _SESSION_WARNING_S
    session_end = to_optional_datetime(user.expires_at if expires_soon else None)
    return render_page(request, "wall", user, **view, session_end=session_end)


@router.get("/handover")
def render_handover(
    request: Request, context: Context, user: Viewer, record_view: AuditRecorder, unit: _SelectedUnit
) -> str:
    return render_page(request, "handover", user, **query_api.get_handover(context, record_view, unit))


@router.get("/alerts")
def render_alerts(
    request: Request, context: Context, user: Viewer, record_view: AuditRecorder, unit: _SelectedUnit
) -> str:
    return render_page(request, "alerts", user, **query_api.get_alerts(context, record_view, unit))


@router.get("/alert")
def render_alert(
    request: Request, user: Viewer, view: Annotated[AlertHistoryView, Depends(query_api.get_alert)]
) -> str:
    return render_page(request, "alert", user, view=view)


@router.get("/search")
def render_search(
    request: Request, user: Viewer, view: Annotated[PatientSearchView, Depends(query_api.search_patients)]
) -> str:
    return render_page(request, "search", user, **view)


@router.get("/patient")
def render_patient(request: Request, user: Viewer, view: Annotated[PatientView, Depends(query_api.get_patient)]) -> str:
    return render_page(request, "patient", user, view=view)


@router.get("/summary")
def render_summary(
    request: Request, context: Context, user: Viewer, view: Annotated[SummaryView, Depends(query_api.get_summary)]
) -> str:
    settings = context.settings.summary
    return render_page(
        request,
        "summary",
        user,
        view=view,
        readers=settings.all_readers,
        topics=settings.topic_names,
        topic_overrides=request.query_params.getlist("topic"),
    )


@router.get("/note")
def render_note(request: Request, user: Viewer, view: Annotated[NoteView, Depends(query_api.get_note)]) -> str:
    return render_page(request, "note", user, view=view)


@router.get("/audit")
def render_audit(
    request: Request,
    context: Context,
    user: Viewer,
    record_view: AuditRecorder,
    key: FilterParameter = None,
    about: FilterParameter = None,
    before: CursorParameter = None,
) -> str:
    view = query_api.get_audit(context, record_view, key, about, before) if key else None
    return render_page(request, "audit", user, view=view, is_later_page=bool(before))
