"""Lookups and response fragments that several views share."""

from collections.abc import Collection
from datetime import datetime

from tocsin.common.clock import to_datetime
from tocsin.common.errors import SetupError
from tocsin.config.settings import BoardSettings
from tocsin.domain.alerts import news2
from tocsin.domain.alerts.alert import Alert, Evidence
from tocsin.domain.patients.chart import Chart, compute_age_years, decode_chart
from tocsin.domain.patients.encounter import get_unit
from tocsin.domain.policy.model import Policy
from tocsin.store import charts
from tocsin.store.board_queries import is_known_patient
from tocsin.store.database import Transaction
from tocsin.web.response_models.alerts import AlertView, EvidenceView
from tocsin.web.response_models.common import PatientIdentity, PatientStatus, VitalSignView
from tocsin_schemas import events
from tocsin_schemas.vocabulary import VITALS

# Multiplies `board.stale_after_minutes`. Temperature is measured far less often than the other vital signs.
_STALENESS_MULTIPLIERS = {"temperature": 4}
_NEWS2_ITEMS = news2.MEASUREMENTS - {"spo2_scale"}


class NotFoundError(SetupError):
    """The requested patient, alert, study, image or note does not exist."""


def to_optional_datetime(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else to_datetime(timestamp)


def load_surviving_charts(transaction: Transaction, patients: Collection[str]) -> dict[str, Chart]:
    """Map each of `patients` to the chart of its surviving id after merges, or to an empty chart."""
    surviving_ids = charts.load_surviving_ids(transaction, patients)
    rows = charts.load_charts(transaction, set(surviving_ids.values()))
    stored_charts = {patient: decode_chart(row.body) for patient, row in rows.items() if row.body}
    return {
        patient: stored_charts.get(surviving_id) or Chart(surviving_id)
        for patient, surviving_id in surviving_ids.items()
    }


def load_chart_and_member_ids(transaction: Transaction, patient: str) -> tuple[Chart, list[str]]:
    """Return the surviving chart of `patient`, and every id merged into it. Raises NotFoundError."""
    if not is_known_patient(transaction, patient):
        raise NotFoundError("There is no patient with that id. An id has the form AUTHORITY/ID.")
    chart = load_surviving_charts(transaction, [patient])[patient]
    return chart, charts.load_member_ids(transaction, chart.patient)


def build_identity(chart: Chart, now: float) -> PatientIdentity:
    person = chart.person
    return {
        "patient": chart.patient,
        "name": person.name or None,
        "born": person.born or None,
        "age": compute_age_years(person.born, now),
        "sex": person.sex or None,
        "location": chart.location,
        "status": chart.encounter.status,
        "comfort_care": chart.is_comfort_care,
    }


def _build_vital_sign_views(chart: Chart, stale_after_s: float, now: float) -> dict[str, VitalSignView]:
    return {
        name: {
            "value": observation.value,
            "time": to_datetime(observation.time),
            "age_s": (age_s := max(0, now - observation.time)),
            "is_stale": age_s > stale_after_s * _STALENESS_MULTIPLIERS.get(name, 1),
        }
        for name in VITALS
        if (observation := chart.observations.latest.get(name))
    }


def get_news2_time(chart: Chart) -> float | None:
    latest = chart.observations.latest
    return max((latest[name].time for name in _NEWS2_ITEMS.intersection(latest)), default=None)


def build_patient_status(chart: Chart, policy: Policy, settings: BoardSettings, now: float) -> PatientStatus:
    stale_after_s, model_state = settings.stale_after_minutes * 60, chart.model_state
    vitals = _build_vital_sign_views(chart, stale_after_s, now)
    frequent_vitals = [vital for name, vital in vitals.items() if name not in _STALENESS_MULTIPLIERS]
    age_s = min((vital["age_s"] for vital in frequent_vitals or vitals.values()), default=None)
    is_comfort_care_unit = policy.get_unit_policy(get_unit(chart.location)).comfort_care
    return {
        **build_identity(chart, now),
        "comfort_care": is_comfort_care_unit or chart.is_comfort_care,
        "comfort_care_source": "unit" if is_comfort_care_unit else "patient" if chart.is_comfort_care else None,
        "vitals": vitals,
        "is_stale": age_s is None or age_s > stale_after_s,
        "age_s": age_s,
        "risk_status": model_state.risk_status,
        "news2": model_state.news2,
        "news2_is_partial": model_state.news2_is_partial,
        "news2_time": to_optional_datetime(get_news2_time(chart)),
    }


def build_evidence_view(evidence: Evidence | events.Evidence) -> EvidenceView:
    # Only the text, which starts with "Note:" or "Report:", has the type of the document.
    document_type = evidence.text.partition(":")[0].lower()
    return {
        "kind": evidence.kind,
        "time": evidence.time if isinstance(evidence.time, datetime) else to_datetime(evidence.time),
        "text": evidence.text,
        "note": f"{document_type} {evidence.reference}" if evidence.kind == "note" else None,
    }


def build_alert_view(alert: Alert) -> AlertView:
    return {
        "alert_id": alert.id,
        "version": alert.version,
        "condition": alert.condition,
        "priority": alert.priority,
        "state": alert.state,
        "mode": alert.mode,
        "raised": to_datetime(alert.raised),
        "escalations": alert.escalations,
        "acknowledged_by": alert.acknowledged[1] if alert.acknowledged else None,
        "snoozed_until": to_optional_datetime(alert.snoozed_until),
        "ended": to_datetime(alert.ended[0]) if alert.ended else None,
        "cause": alert.ended[1] if alert.ended else None,
        "reasons": [evidence.text for evidence in alert.evidence],
        "evidence": list(map(build_evidence_view, alert.evidence)),
        "studies": [
            evidence.reference
            for evidence in alert.evidence
            if evidence.kind == "film" and evidence.reference is not None
        ],
    }
