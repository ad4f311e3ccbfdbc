"""The worklist, its studies and images, and the discrepancy list: the GET routes and their pages."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from tocsin.store.studies import CLEAR_REASON_TEXTS
from tocsin.web.authorization import REFRESH_HEADER, AuditRecorder, Context, Viewer
from tocsin.web.pages import render_page
from tocsin.web.request_models import (
    FilterParameter,
    KeyParameter,
    OffsetParameter,
    OptionalOffsetParameter,
    PhraseParameter,
)
from tocsin.web.response_models.images import GroundingView
from tocsin.web.response_models.worklist import StudyView, WorklistView
from tocsin.web.views.discrepancies import DiscrepanciesView, load_discrepancies_view
from tocsin.web.views.images import compute_grounding_view, load_image_preview
from tocsin.web.views.worklist import PAGE_SIZE, load_study_view, load_worklist_page

api_router = APIRouter()
page_router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)


@api_router.get("/worklist")
def get_worklist(
    context: Context, record_view: AuditRecorder, start: OffsetParameter = 0, read: bool = False
) -> WorklistView:
    """List a page of the unread studies in reading order, from offset `start`. With `read`, the latest read ones."""
    record_view("worklist", None)
    return load_worklist_page(context.database, context.settings.policy, context.clock.now(), start, read).view


@api_router.get("/discrepancies")
def get_discrepancies(
    context: Context, record_view: AuditRecorder, reviewed: bool = False, start: OffsetParameter = 0
) -> DiscrepanciesView:
    """List a page of the critical findings that a final report omits, or denies against a very high score."""
    record_view("discrepancies", None)
    return load_discrepancies_view(context.database, context.clock.now(), reviewed, start)


@api_router.get("/study")
def get_study(context: Context, record_view: AuditRecorder, uid: KeyParameter) -> StudyView:
    """Get one study's chest X-rays, with their scores and heat maps."""
    view = load_study_view(context.database, context.settings.policy, context.clock.now(), uid)
    record_view("study", view["patient"])
    return view


@api_router.get(
    "/film",
    operation_id="get_film_api_film_get",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": {}}}},
)
def get_image_preview(context: Context, record_view: AuditRecorder, uid: KeyParameter) -> Response:
    """Get a JPEG preview of the image with SOP Instance UID `uid`. It is not of diagnostic quality."""
    preview = load_image_preview(context.database, uid)
    record_view("film", preview.patient)
    return Response(preview.jpeg, media_type="image/jpeg")


@api_router.get("/ground")
def get_grounding(
    context: Context, record_view: AuditRecorder, uid: KeyParameter, phrase: PhraseParameter
) -> GroundingView:
    """Compute the score and heat map of `phrase` on the image with SOP Instance UID `uid`."""
    view = compute_grounding_view(context.database, context.inference, context.settings.policy.findings, uid, phrase)
    record_view("ground", view["patient"])
    return view


@page_router.get("/worklist")
def render_worklist(
    request: Request,
    context: Context,
    user: Viewer,
    record_view: AuditRecorder,
    start: OptionalOffsetParameter = None,
    read: bool = False,
    study: FilterParameter = None,
    marked: FilterParameter = None,
) -> str:
    """`marked` is the study that the user has just marked as read, for which the page offers an undo."""
    record_view("worklist", None)
    view, previous_uid, next_uid = load_worklist_page(
        context.database, context.settings.policy, context.clock.now(), start, read, study
    )
    # A refresh replaces only the list. The open study is polled on its own.
    is_refresh = REFRESH_HEADER in request.headers
    if not study and view["studies"]:
        first_uid = view["studies"][0]["study_uid"]
        study, previous_uid, next_uid = (None, None, first_uid) if is_refresh else (first_uid, previous_uid, next_uid)
    marked_study = get_study(context, record_view, marked) if marked and user.has_role("clinician") else None
    return render_page(
        request,
        "worklist",
        user,
        **view,
        page_size=PAGE_SIZE,
        previous_uid=previous_uid,
        next_uid=next_uid,
        selected_uid=study,
        study=get_study(context, record_view, study) if study and not is_refresh else None,
        marked_study=marked_study if marked_study and marked_study["read_by"] else None,
        clear_reason_texts=CLEAR_REASON_TEXTS,
    )


@page_router.get("/worklist/study")
def render_study(
    request: Request, context: Context, user: Viewer, record_view: AuditRecorder, uid: KeyParameter
) -> str:
    study = get_study(context, record_view, uid)
    return render_page(request, "study", user, study=study, clear_reason_texts=CLEAR_REASON_TEXTS)


@page_router.get("/discrepancies")
def render_discrepancies(
    request: Request,
    context: Context,
    user: Viewer,
    record_view: AuditRecorder,
    reviewed: bool = False,
    start: OffsetParameter = 0,
) -> str:
    view = get_discrepancies(context, record_view, reviewed, start)
    return render_page(request, "discrepancies", user, **view)
