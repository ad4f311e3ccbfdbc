"""Every bed: those with an unacknowledged alert, then those with another alert, then the rest by sepsis risk."""

from collections import defaultdict
from typing import NamedTuple

from tocsin.config.settings import BoardSettings
from tocsin.domain.alerts.alert import Alert
from tocsin.domain.alerts.unit_profile import resolve_profile
from tocsin.domain.patients.annotations import get_active_exclusions
from tocsin.domain.patients.chart import Chart, decode_chart, decode_chart_header
from tocsin.domain.patients.risk_summary import decode_risk_trends
from tocsin.domain.policy.model import Policy
from tocsin.store.board_queries import load_encoded_ward_charts
from tocsin.store.charts import load_open_alerts
from tocsin.store.database import Database, Transaction
from tocsin.web.response_models.common import UnitSelection
from tocsin.web.response_models.ward import BedView, WardView
from tocsin.web.views.common import build_patient_status
from tocsin.web.views.units import build_unit_selection, is_in_unit

_NO_ALERT_SORT_KEY = 2, 0.0


class Bed(NamedTuple):
    chart: Chart
    alerts: list[Alert]
    """The published open alerts, unacknowledged first."""


def _get_sepsis_risk(chart: Chart) -> float | None:
    return chart.model_state.risks.get("sepsis", {}).get("6h")


def _build_bed_view(chart: Chart, alerts: list[Alert], policy: Policy, settings: BoardSettings, now: float) -> BedView:
    model_state, sepsis_risk = chart.model_state, _get_sepsis_risk(chart)
    sepsis_detail = decode_risk_trends(model_state.risk_details).get("sepsis.6h")
    profile, profile_source = resolve_profile(chart, chart.encounter, policy, now)
    return {
        **build_patient_status(chart, policy, settings, now),
        "profile": profile,
        "profile_source": profile_source,
        "alerts": [
            {
                "alert_id": alert.id,
                "version": alert.version,
                "condition": alert.condition,
                "priority": alert.priority,
                "state": alert.state,
            }
            for alert in alerts
        ],
        "excluded": [item.condition for item in get_active_exclusions(chart.annotations, chart.encounter, now)],
        "sepsis": sepsis_risk,
        "trend": sepsis_detail.trend if sepsis_detail else None,
        "trail": [*model_state.sepsis_history, sepsis_risk],
    }


def _get_alert_sort_key(alert: Alert) -> tuple[int, float]:
    return int(alert.state != "open"), -alert.rank


def load_unit_beds(transaction: Transaction, unit: str | None) -> tuple[UnitSelection, list[Bed]]:
    """A patient with an open alert is listed even after the encounter has ended."""
    open_alerts = [alert for alert in load_open_alerts(transaction) if alert.is_published]
    alerts_by_patient = defaultdict(list)
    for alert in sorted(open_alerts, key=_get_alert_sort_key):
        alerts_by_patient[alert.patient].append(alert)
    locations, beds = [], []
    for body in load_encoded_ward_charts(transaction, list(alerts_by_patient)):
        header = decode_chart_header(body)
        if header.encounter.ended is None or header.patient in alerts_by_patient:
            locations.append(header.location)
            if is_in_unit(header.location, unit):
                beds.append(Bed(decode_chart(body), alerts_by_patient[header.patient]))
    return build_unit_selection(unit, locations, open_alerts), beds


def _get_bed_sort_key(bed: Bed) -> tuple[tuple[int, float], float, str]:
    alert_key = _get_alert_sort_key(bed.alerts[0]) if bed.alerts else _NO_ALERT_SORT_KEY
    return alert_key, -(_get_sepsis_risk(bed.chart) or 0), bed.chart.patient


def load_ward_view(
    database: Database, policy: Policy, settings: BoardSettings, now: float, unit: str | None
) -> WardView:
    with database.read() as transaction:
        selection, beds = load_unit_beds(transaction, unit)
    beds.sort(key=_get_bed_sort_key)
    return {**selection, "beds": [_build_bed_view(chart, alerts, policy, settings, now) for chart, alerts in beds]}
