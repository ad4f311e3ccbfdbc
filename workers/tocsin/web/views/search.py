"""Patients by name, id or bed."""

from tocsin.domain.search_terms import split_terms
from tocsin.store.database import Database
from tocsin.store.patient_search import find_patient_ids
from tocsin.web.response_models.ward import PatientSearchView
from tocsin.web.views.common import build_identity, load_surviving_charts

_MAX_PATIENTS = 50


def load_search_view(database: Database, now: float, query: str) -> PatientSearchView:
    terms = split_terms(query)
    if len(terms) > 1 and terms[0] == "bed":
        del terms[0]
    with database.read() as transaction:
        patients = find_patient_ids(transaction, terms, _MAX_PATIENTS + 1) if terms else []
        charts = load_surviving_charts(transaction, patients[:_MAX_PATIENTS])
    return {
        "query": query,
        "patients": [build_identity(chart, now) for chart in charts.values()],
        "has_more": len(patients) > _MAX_PATIENTS,
    }
