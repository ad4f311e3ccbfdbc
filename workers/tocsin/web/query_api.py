"""The API's GET routes. The pages render the same responses.

An explicit `operation_id` keeps the published id of a route whose function has been renamed.
"""

from fastapi import APIRouter

from tocsin.config.summary import DEFAULT_READER
from tocsin.web.authorization import AuditRecorder, Context
from tocsin.web.request_models import (
    CursorParameter,
    FilterParameter,
    HoursParameter,
    KeyParameter,
    NoteNameParameter,
    OffsetParameter,
    SearchParameter,
    TimelineEndParameter,
    TimelineHoursParameter,
    TopicsParameter,
    WordCountParameter,
)
from tocsin.web.response_models.alerts import AlertHistoryView, AlertsView
from tocsin.web.response_models.audit import AuditView
from tocsin.web.response_models.digests import NoteView, SummaryView
from tocsin.web.response_models.patient import HandoverView, PatientView
from tocsin.web.response_models.ward import PatientSearchView, WardView
from tocsin.web.views.alert_history import load_alert_history_view
from tocsin.web.views.alerts import load_alerts_view
from tocsin.web.views.audit import load_audit_view
from tocsin.web.views.cited_notes import CitedSpan, load_note_view
from tocsin.web.views.digests import SummaryOptions, compute_summary_view
from tocsin.web.views.handover import load_handover_view
from tocsin.web.views.patient import load_patient_view
from tocsin.web.views.search import load_search_view
from tocsin.web.views.ward import load_ward_view

DEFAULT_TIMELINE_HOURS = 24

router = APIRouter()


@router.get("/ward")
def get_ward(context: Context, record_view: AuditRecorder, unit: FilterParameter = None) -> WardView:
    """List every bed, those with unacknowledged alerts first."""
    record_view("ward", None)
    settings = context.settings
    return load_ward_view(context.database, settings.policy, settings.board, context.clock.now(), unit or None)


@router.get("/alerts")
def get_alerts(context: Context, record_view: AuditRecorder, unit: FilterParameter = None) -> AlertsView:
    """List the open alerts, grouped into stories, unacknowledged first."""
    record_view("alerts", None)
    return load_alerts_view(context.database, context.settings.policy, context.clock.now(), unit or None)


@router.get("/alert")
def get_alert(context: Context, record_view: AuditRecorder, alert_id: KeyParameter) -> AlertHistoryView:
    """Get an open or closed alert, with each of its events and its feedback."""
    view = load_alert_history_view(context.database, context.clock.now(), alert_id)
    record_view("alert", view["patient"])
    return view


@router.get("/handover")
def get_handover(context: Context, record_view: AuditRecorder, unit: FilterParameter = None) -> HandoverView:
    """List one unit's beds in bed order, with their alerts, values, treatment and summaries."""
    settings = context.settings
    view = load_handover_view(context.database, settings.policy, settings.board, context.clock.now(), unit or None)
    record_view("handover", *(bed["patient"] for bed in view["beds"]))
    return view


@router.get("/search")
def search_patients(context: Context, record_view: AuditRecorder, q: SearchParameter = "") -> PatientSearchView:
    """Find patients by name, id or bed. The best matches come first, and then those who are on a ward."""
    record_view("search", None)
    return load_search_view(context.database, context.clock.now(), q.strip())


@router.get("/patient")
def get_patient(
    context: Context,
    record_view: AuditRecorder,
    key: KeyParameter,
    hours: TimelineHoursParameter = DEFAULT_TIMELINE_HOURS,
    until: TimelineEndParameter = None,
) -> PatientView:
    """Get one patient. `key` is AUTHORITY/ID."""
    settings = context.settings
    view = load_patient_view(
        context.database, settings.policy, settings.board, context.clock.now(), key.strip(), hours, until
    )
    record_view("patient", view["patient"])
    return view


@router.get("/summary")
def get_summary(
    context: Context,
    record_view: AuditRecorder,
    key: KeyParameter,
    reader: KeyParameter = DEFAULT_READER,
    topic: TopicsParameter = [],  # noqa: B006
    words: WordCountParameter = None,
    hours: HoursParameter = None,
) -> SummaryView:
    """Summarize a patient's notes with the topic weights of `reader`."""
    options = SummaryOptions(reader, list(filter(None, topic)), words, hours)
    view = compute_summary_view(
        context.database, context.inference, context.settings.summary, context.clock.now(), key.strip(), options
    )
    record_view("summary", view["patient"])
    return view


@router.get("/note")
def get_note(
    context: Context,
    record_view: AuditRecorder,
    key: KeyParameter,
    name: NoteNameParameter,
    start: OffsetParameter = 0,
    end: OffsetParameter = 0,
    version: FilterParameter = None,
) -> NoteView:
    """Get a note, and a citation's offsets in its current text. `name` is the citation's `file`."""
    view = load_note_view(
        context.database, context.clock.now(), key.strip(), name, CitedSpan(start, end, version or None)
    )
    record_view("note", view["patient"])
    return view


@router.get("/audit")
def get_audit(
    context: Context,
    record_view: AuditRecorder,
    key: KeyParameter,
    about: FilterParameter = None,
    before: CursorParameter = None,
) -> AuditView:
    """Explain why a patient did or did not alert. Pass a response's `before` to get the next older page."""
    view = load_audit_view(context.database, context.audit_log, context.clock.now(), key.strip(), about or None, before)
    record_view("audit", view["patient"])
    return view
