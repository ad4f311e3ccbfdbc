"""One patient: risks and their factors, hourly history, results, treatment, alerts, notes and images."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from tocsin.common.clock import HOUR_S, get_hour_index, to_datetime
from tocsin.config.settings import BoardSettings
from tocsin.domain.alerts.conditions import list_conditions
from tocsin.domain.patients.chart import Chart, HourlySnapshot
from tocsin.domain.patients.documents import get_effective_documents, get_unread_documents
from tocsin.domain.patients.facts import Document
from tocsin.domain.patients.risk_summary import decode_risk_details
from tocsin.domain.policy.model import Policy
from tocsin.pipeline.digests.patient_record import format_document_name, join_document_text
from tocsin.store import charts
from tocsin.store.board_queries import load_patient_alerts
from tocsin.store.database import Database
from tocsin.store.dead_letters import load_subject_dead_letters
from tocsin.store.feedback import load_feedback
from tocsin.store.medications import load_recent_medications
from tocsin.web.response_models.patient import DocumentView, HourView, PatientView, ResultView
from tocsin.web.views.alert_history import load_alerts_with_history
from tocsin.web.views.common import build_patient_status, load_chart_and_member_ids, to_optional_datetime
from tocsin.web.views.dead_letters import build_dead_letter_view
from tocsin.web.views.digests import load_digest_view
from tocsin.web.views.images import load_image_views
from tocsin.web.views.stories import build_story_views
from tocsin.web.views.timeline import TimelineSources, load_timeline_view, select_time_range
from tocsin.web.views.treatment import (
    build_diagnosis_views,
    build_exclusion_views,
    build_sofa_view,
    build_treatment_view,
)
from tocsin_schemas.events import RiskDetail
from tocsin_schemas.vocabulary import BLOOD_PRODUCTS, INFUSIONS, MEASURES, VITALS

_HISTORY_HOURS = 72
_MAX_NOTES = 30
_MAX_IMAGES = 8
_MAX_CLOSED_ALERTS = 50
_EXCLUDED_FROM_RESULTS = (*VITALS, *INFUSIONS, *BLOOD_PRODUCTS, "ventilation", "dialysis", "comfort_care", "spo2_scale")


def build_result_views(chart: Chart) -> list[ResultView]:
    observations = chart.observations.latest.values()
    return [
        {
            "name": observation.name,
            "value": observation.value,
            "comparator": observation.comparator,
            "label": observation.label,
            "unit": MEASURES[observation.name].unit,
            "time": to_datetime(observation.time),
            "status": observation.status,
        }
        for observation in sorted(observations, key=lambda observation: (-observation.time, observation.name))
        if observation.name not in _EXCLUDED_FROM_RESULTS
    ]


def _build_hour_views(snapshots: Iterable[HourlySnapshot], newest_value_time: float) -> list[HourView]:
    """An hour has its last snapshot, at its end. The newest hour ends at `newest_value_time`."""
    return [
        {
            "time": to_datetime(min(hour * HOUR_S, newest_value_time)),
            "risks": snapshot.risks,
            "news2": snapshot.news2,
            "vitals": snapshot.vitals,
        }
        for hour, snapshot in {snapshot.hour: snapshot for snapshot in snapshots}.items()
    ]


def _build_document_view(document: Document, text: str, unread_reason: str | None) -> DocumentView:
    header = document.heading
    return {
        "name": format_document_name([document]),
        "time": to_datetime(header.time),
        "is_report": header.is_report,
        "status": header.status,
        "text": text,
        "unread_reason": unread_reason,
    }


def _build_document_views(versions: Sequence[Document]) -> list[DocumentView]:
    documents = get_effective_documents(versions)
    views = [_build_document_view(parts[0], join_document_text(parts), None) for parts in documents]
    for document in get_unread_documents(versions):
        reasons = "; another ".join(reason.description for reason in document.unread_reasons)
        warning = f"An attachment {reasons}. Its content was not searched for complications: open it in its source."
        views.append(_build_document_view(document, "", warning))
    return sorted(views, key=lambda view: view["time"], reverse=True)


def load_patient_view(
    database: Database,
    policy: Policy,
    settings: BoardSettings,
    now: float,
    patient: str,
    timeline_hours: int,
    timeline_end: datetime | None,
) -> PatientView:
    with database.read() as transaction:
        chart, member_ids = load_chart_and_member_ids(transaction, patient)
        model_state, snapshot = chart.model_state, chart.model_state.snapshot
        time_range = select_time_range(chart, now, timeline_hours, timeline_end)
        history_hour = (snapshot.hour if snapshot else 0) - _HISTORY_HOURS
        first_hour = max(min(history_hour, get_hour_index(time_range.start)), get_hour_index(chart.encounter.since))
        snapshots = [*charts.load_hourly_snapshots(transaction, member_ids, first_hour), *filter(None, [snapshot])]
        alerts = [alert for alert in load_patient_alerts(transaction, member_ids) if alert.is_published]
        document_versions = charts.load_facts(transaction, member_ids, Document)
        images = load_image_views(transaction, member_ids, policy)
        digest = load_digest_view(transaction, chart.patient, member_ids)
        dead_letters = load_subject_dead_letters(transaction, member_ids)
        medications = load_recent_medications(transaction, member_ids, chart.encounter.since)
        open_alerts = [alert for alert in alerts if alert.is_open]
        feedback = load_feedback(transaction, [alert.id for alert in open_alerts])
    hours = _build_hour_views(snapshots, chart.newest_value_time) if chart.observations.latest else []
    documents = _build_document_views(document_versions)
    timeline_sources = TimelineSources(hours, alerts, medications, images, documents)
    closed_alerts = sorted((alert for alert in alerts if not alert.is_open), key=lambda alert: -alert.raised)
    risk_rules = policy.get_unit_policy(snapshot.unit if snapshot else "").risks
    return {
        **build_patient_status(chart, policy, settings, now),
        **digest,
        "aliases": [member_id for member_id in member_ids if member_id != chart.patient],
        "dead_letters": [build_dead_letter_view(dead_letter) for dead_letter in dead_letters],
        "admitted": to_optional_datetime(chart.encounter.admitted),
        "values_time": to_optional_datetime(chart.newest_value_time if chart.observations.latest else None),
        "risks": model_state.risks,
        "details": {
            head: RiskDetail.model_validate(detail, from_attributes=True)
            for head, detail in decode_risk_details(model_state.risk_details).items()
        },
        "thresholds": {f"{outcome}.{rule.horizon}": rule.threshold for outcome, rule in risk_rules.items()},
        "spo2_scale": int(scale.value or 1) if (scale := chart.observations.latest.get("spo2_scale")) else 1,
        "results": build_result_views(chart),
        "treatment": build_treatment_view(chart, medications),
        "sofa": build_sofa_view(chart),
        "diagnoses": build_diagnosis_views(chart),
        "exclusions": build_exclusion_views(chart, now),
        "conditions": sorted(list_conditions(policy)),
        "hours": [hour for hour in hours if hour["time"].timestamp() >= history_hour * HOUR_S],
        "timeline": load_timeline_view(database, chart, member_ids, time_range, timeline_sources),
        "stories": build_story_views(chart, open_alerts, feedback, policy, now),
        "closed": load_alerts_with_history(database, member_ids, closed_alerts[:_MAX_CLOSED_ALERTS]),
        "closed_count": len(closed_alerts),
        "notes": documents[:_MAX_NOTES],
        "films": images[::-1][:_MAX_IMAGES],
    }
