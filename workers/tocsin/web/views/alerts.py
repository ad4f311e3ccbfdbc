"""The open alerts, grouped into stories, unacknowledged first."""

from collections import defaultdict

from tocsin.domain.policy.model import Policy
from tocsin.store.charts import load_open_alerts
from tocsin.store.database import Database
from tocsin.store.feedback import load_feedback
from tocsin.web.response_models.alerts import AlertsView, PatientStoryView
from tocsin.web.views.common import build_identity, load_surviving_charts
from tocsin.web.views.stories import build_story_views
from tocsin.web.views.units import build_unit_selection, is_in_unit

_MAX_PATIENTS = 60


def load_alerts_view(database: Database, policy: Policy, now: float, unit: str | None) -> AlertsView:
    alerts_by_patient = defaultdict(list)
    with database.read() as transaction:
        alerts = [alert for alert in load_open_alerts(transaction) if alert.is_published]
        for alert in sorted(alerts, key=lambda alert: (alert.state != "open", -alert.rank)):
            if is_in_unit(alert.location, unit):
                alerts_by_patient[alert.patient].append(alert)
        charts = load_surviving_charts(transaction, list(alerts_by_patient)[:_MAX_PATIENTS])
        feedback = load_feedback(transaction, [alert.id for patient in charts for alert in alerts_by_patient[patient]])
    stories: list[PatientStoryView] = [
        {**build_identity(chart, now), "story": story}
        for patient, chart in charts.items()
        for story in build_story_views(chart, alerts_by_patient[patient], feedback, policy, now)
    ]
    stories.sort(key=lambda view: (not view["story"]["is_unseen"], -view["story"]["rank"], view["patient"]))
    return {
        **build_unit_selection(unit, (alert.location for alert in alerts), alerts),
        "stories": stories,
        "more_patients": len(alerts_by_patient) - len(charts),
    }
