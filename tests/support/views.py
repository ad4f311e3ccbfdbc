"""The board's views of a `PipelineContext`, validated against their response models, without an HTTP server."""

from functools import cache

from pydantic import TypeAdapter

from tocsin.web import query_api, reading_routes
from tocsin.web.response_models.alerts import AlertsView
from tocsin.web.response_models.audit import AuditView
from tocsin.web.response_models.patient import PatientView
from tocsin.web.response_models.ward import WardView
from tocsin.web.response_models.worklist import WorklistView
from tocsin.web.views.operations import load_status_view

_get_adapter = cache(TypeAdapter)


def _skip_audit(page, *patients):
    pass


def _dump_view(response_model, view):
    adapter = _get_adapter(response_model)
    return adapter.dump_python(adapter.validate_python(view))


def get_ward_view(context, unit=None):
    return _dump_view(WardView, query_api.get_ward(context, _skip_audit, unit))


def get_alerts_view(context, unit=None):
    return _dump_view(AlertsView, query_api.get_alerts(context, _skip_audit, unit))


def get_patient_view(context, key, **time_range):
    return _dump_view(PatientView, query_api.get_patient(context, _skip_audit, key, **time_range))


def get_audit_view(context, key, about=None, before=None):
    return _dump_view(AuditView, query_api.get_audit(context, _skip_audit, key, about, before))


def get_worklist_view(context, start=0):
    return _dump_view(WorklistView, reading_routes.get_worklist(context, _skip_audit, start))


def get_status_view(context):
    return load_status_view(context.database, context.inference, context.settings, context.clock.now())
