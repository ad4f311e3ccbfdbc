"""One unit's beds in bed order, with what the next shift needs to know of each."""

from tocsin.common.clock import DAY_S, HOUR_S, to_datetime
from tocsin.config.settings import BoardSettings
from tocsin.domain.policy.model import Policy
from tocsin.store.board_queries import load_patient_alerts
from tocsin.store.charts import load_merge_groups, load_surviving_ids
from tocsin.store.database import Database
from tocsin.store.feedback import load_feedback
from tocsin.web.response_models.digests import DigestView
from tocsin.web.response_models.patient import HandoverView
from tocsin.web.views.alert_history import load_alerts_with_history
from tocsin.web.views.common import build_patient_status, to_optional_datetime
from tocsin.web.views.digests import load_digest_view
from tocsin.web.views.patient import build_result_views
from tocsin.web.views.stories import build_story_views
from tocsin.web.views.treatment import build_diagnosis_views, build_exclusion_views, build_treatment_view
from tocsin.web.views.units import get_location_sort_key
from tocsin.web.views.ward import load_unit_beds
from tocsin_schemas.records import Line

_SHIFT_S = 12 * HOUR_S


def _get_summary_lines(digest: DigestView) -> list[Line] | None:
    if digest["is_being_read"]:
        return None
    return [line for line in digest["summary"].lines if line.kind != "alert"] if digest["summary"] else []


def load_handover_view(
    database: Database, policy: Policy, settings: BoardSettings, now: float, unit: str | None
) -> HandoverView:
    with database.read() as transaction:
        selection, beds = load_unit_beds(transaction, unit)
        if unit is None and len(selection["units"]) > 1:
            return {**selection, "time": to_datetime(now), "needs_unit": True, "beds": []}
        merge_groups = load_merge_groups(transaction, [chart.patient for chart, _ in beds])
        surviving_ids = load_surviving_ids(transaction, {member for group in merge_groups.values() for member in group})
        digests = {patient: load_digest_view(transaction, patient, group) for patient, group in merge_groups.items()}
        feedback = load_feedback(transaction, [alert.id for _, alerts in beds for alert in alerts])
        closed_alerts = [
            alert
            for alert in sorted(load_patient_alerts(transaction, surviving_ids), key=lambda alert: -alert.raised)
            if alert.is_published and alert.ended and alert.ended[0] >= now - _SHIFT_S
        ]
    closed_views = list(
        zip(closed_alerts, load_alerts_with_history(database, surviving_ids, closed_alerts), strict=True)
    )
    return {
        **selection,
        "time": to_datetime(now),
        "needs_unit": False,
        "beds": [
            {
                **build_patient_status(chart, policy, settings, now),
                "admitted": to_optional_datetime(chart.encounter.admitted),
                "diagnoses": build_diagnosis_views(chart),
                "exclusions": build_exclusion_views(chart, now),
                "stories": build_story_views(chart, alerts, feedback, policy, now),
                "closed": [view for alert, view in closed_views if surviving_ids[alert.patient] == chart.patient],
                "results": [view for view in build_result_views(chart) if view["time"].timestamp() >= now - DAY_S],
                "treatment": build_treatment_view(chart, ()),
                "summary": _get_summary_lines(digests[chart.patient]),
            }
            for chart, alerts in sorted(beds, key=lambda bed: get_location_sort_key(bed.chart.location))
        ],
    }
