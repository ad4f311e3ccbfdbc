"""The events of an alert, with its feedback and both values of each correction."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile

from tocsin.common.clock import get_hour_index, to_datetime
from tocsin.domain.alerts.alert import Alert
from tocsin.domain.patients.facts import Results
from tocsin.domain.patients.result_versions import AMENDING_STATUSES, ResultVersions
from tocsin.store.alert_history import load_alert_events, load_input_results
from tocsin.store.board_queries import load_alerts_by_id
from tocsin.store.database import Database
from tocsin.store.feedback import load_feedback
from tocsin.store.history import StoredFacts
from tocsin.web.response_models.alerts import AlertEventView, AlertHistoryView, AlertWithHistory, CorrectionView
from tocsin.web.views.common import (
    NotFoundError,
    build_alert_view,
    build_evidence_view,
    build_identity,
    load_chart_and_member_ids,
)
from tocsin.web.views.stories import build_feedback_views
from tocsin_schemas.events import AlertEvent

# Any other cause, such as a timer, can share its input with an unrelated correction.
_VALUE_CAUSES = ("result_corrected", "threshold_crossed", "worsened")
_MAX_AMENDMENT_SHIFT_HOURS = 24


def _find_corrections(database: Database, member_ids: Collection[str], results: Results) -> Iterator[CorrectionView]:
    """Compare each value of `results` with the version that was effective when it arrived."""
    hours, names = (
        [get_hour_index(value.time) for value in results.observations],
        {value.name for value in results.observations},
    )
    nearby_results = StoredFacts(database, member_ids).load_results(
        member_ids, min(hours) - _MAX_AMENDMENT_SHIFT_HOURS, max(hours) + _MAX_AMENDMENT_SHIFT_HOURS
    )
    versions = ResultVersions(
        (earlier.sent, value)
        for earlier in takewhile(results.__ne__, list(nearby_results))
        for value in earlier.observations
        if value.name in names
    )
    values_by_test = {(value.order, value.code): value for value in versions if value.order}
    for version in results.observations:
        previous, current = versions.add_version(version, results.sent)
        if previous is None and version.status in AMENDING_STATUSES:
            previous = values_by_test.get((version.order, version.code))
        if previous and str(previous) != str(current):
            yield {
                "time": to_datetime(previous.time),
                "before": str(previous),
                "after": str(current) if current else None,
            }


def _build_event_view(
    event: AlertEvent, previous: AlertEvent | None, corrections: list[CorrectionView]
) -> AlertEventView:
    return {
        "alert_id": event.alert_id,
        "version": event.version,
        "time": event.time,
        "type": event.type,
        "cause": event.cause,
        "priority": event.priority,
        "mode": event.mode,
        "page": event.page,
        "route": event.route,
        "by": event.by,
        "comment": event.comment,
        "snoozed_until": event.snoozed_until,
        "location": event.location,
        "previous_location": previous.location if previous else None,
        "evidence": list(map(build_evidence_view, event.evidence)),
        "corrections": corrections if event.cause in _VALUE_CAUSES else [],
    }


def load_event_views(
    database: Database, member_ids: Collection[str], alert_ids: Collection[str]
) -> dict[str, list[AlertEventView]]:
    """Map each of `alert_ids`, whose patients are among `member_ids`, to its events, oldest first."""
    with database.read() as transaction:
        histories = load_alert_events(transaction, alert_ids)
        causes = {(input_id, event.cause) for history in histories.values() for input_id, event in history}
        input_results = load_input_results(
            transaction, {input_id for input_id, cause in causes if input_id and cause in _VALUE_CAUSES}
        )
    corrections: dict[int | None, list[CorrectionView]] = defaultdict(list)
    for input_id, results in input_results:
        is_amendment = any(value.status in AMENDING_STATUSES for value in results.observations)
        if results.patient in member_ids and (is_amendment or (input_id, "result_corrected") in causes):
            corrections[input_id] += _find_corrections(database, member_ids, results)
    return {
        alert_id: [
            _build_event_view(event, history[index - 1].event if index else None, corrections[input_id])
            for index, (input_id, event) in enumerate(history)
        ]
        for alert_id, history in histories.items()
    }


def load_alerts_with_history(
    database: Database, member_ids: Collection[str], alerts: Sequence[Alert]
) -> list[AlertWithHistory]:
    if not (alert_ids := [alert.id for alert in alerts]):
        return []
    histories = load_event_views(database, member_ids, alert_ids)
    with database.read() as transaction:
        feedback = load_feedback(transaction, alert_ids)
    return [
        {
            **build_alert_view(alert),
            "history": histories[alert.id],
            "feedback": build_feedback_views(feedback[alert.id]),
        }
        for alert in alerts
    ]


def load_alert_history_view(database: Database, now: float, alert_id: str) -> AlertHistoryView:
    with database.read() as transaction:
        alerts = [alert for alert in load_alerts_by_id(transaction, [alert_id]) if alert.is_published]
        if not alerts:
            raise NotFoundError("There is no alert with that id.")
        chart, member_ids = load_chart_and_member_ids(transaction, alerts[0].patient)
    return {**build_identity(chart, now), "alert": load_alerts_with_history(database, member_ids, alerts)[0]}
