"""A patient's audit entries as text, newest first, to explain why they did or did not alert."""

from collections.abc import Iterator
from typing import Any

from tocsin.common.clock import to_datetime
from tocsin.domain.patients.facts import Exclusion
from tocsin.pipeline.problems import format_duration
from tocsin.store import charts
from tocsin.store.audit_log import AuditLog
from tocsin.store.board_queries import load_patient_alerts
from tocsin.store.database import Database
from tocsin.store.patient_audit import PatientAuditRow, RowFilter, load_assessed_conditions, load_audit_page
from tocsin.web.response_models.audit import AuditLineView, AuditView
from tocsin.web.views.alert_history import load_event_views
from tocsin.web.views.common import build_identity, load_chart_and_member_ids

_ROWS_PER_QUERY = 1000
# A page ends after the query that reaches either limit. Only the entries on the selected subject count.
_MAX_LINES, _MAX_ENTRIES = 200, 10_000
_KINDS_BY_SUBJECT = {
    "film": ["film"],
    "risk": ["decision"],
    "message": ["input"],
    "summary": ["digest"],
    "diagnosis": ["digest"],
    "delivery": ["delivery", "rejection"],
    "dead letter": ["dead_letter", "action"],
    "people": ["action", "view"],
}
"""The subjects that are not conditions, and the kinds of row that can have a line on each."""
_DECISION_EXPLANATIONS = {
    "threshold_crossed": "alerted",
    "below_threshold": "no alert: under the threshold",
    "too_little_data": "no alert: too little data to tell",
    "already_open": "still true, and already alerted",
    "not_yet_clear": "not cleared: still close to the threshold, or not measured again",
    "data_missing": "not cleared: a value that raised it is missing",
    "not_yet_persistent": "no alert yet: an unverified monitor value has to last",
    "quiet_period": "no alert: it closed a short while ago and is no worse",
    "comfort_care": "no alert: comfort care",
    "excluded_by_clinician": "no alert: a clinician has excluded it for this patient",
    "chronic_dialysis": "no alert: on chronic dialysis",
    "on_dialysis": "no alert: dialysed in the last 3 days",
    "not_postoperative": "no alert: no surgery is known, and the drainage has the course of an effusion",
    "known_and_stable": "no alert: unchanged since the prior image",
    "known_and_better": "no alert: better than on the prior image",
    "copied_forward": "no alert: the sentence is copied from an earlier note",
    "supporting_only": "added to its story; it never alerts by itself",
    "negated": "no alert: the note denies it",
    "historical": "no alert: the note puts it in the past",
    "hypothetical": "no alert: the note only considers it",
    "about_a_relative": "no alert: the note is about a relative",
    "too_old": "no alert: it was observed long before it was sent",
    "prior_film": "no alert: an old image, fetched for comparison",
    "denied_by_report": "no alert: the final report denies it",
    "not_adult": "no alert: not an adult",
    "beyond_training": "no alert: the stay is longer than the model was trained on",
    "catching_up": "held back while a backlog was worked off",
    "cleared_while_catching_up": "never sent: it had cleared before the backlog was worked off",
    "changed_since_seen": "not acknowledged: it had worsened since it was seen",
}


def _format_code(code: object) -> str:
    return str(code).replace("_", " ")


def _describe_entry(kind: str, detail: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a subject and a text for each line that one audit entry contributes."""
    if kind == "decision":
        yield from (
            (condition, _DECISION_EXPLANATIONS.get(reason, _format_code(reason)))
            for condition, reason in detail["decisions"].items()
        )
        if detail.get("status") not in (None, "scored"):
            yield "risk", _format_code(detail["status"])
    elif kind == "alert":
        transition = (
            f"{detail['type'].removeprefix('alert.')} by {detail.get('by', 'tocsin')} ({_format_code(detail['cause'])})"
        )
        page_texts = [f"a page for {_format_code(detail['route'])}"] if detail.get("page") else []
        yield detail["condition"], ", ".join([transition, detail["priority"], detail["mode"], *page_texts])
    elif kind == "input" and (detail.get("notices") or detail["outcome"] != "used"):
        yield (
            "message",
            ", ".join(
                [
                    detail["outcome"],
                    *filter(None, [detail.get("reason")]),
                    *map(_format_code, detail.get("notices", ())),
                ]
            ),
        )
    elif kind == "film":
        yield "film", ": ".join(filter(None, (_format_code(detail["status"]), detail.get("reason"))))
    elif kind == "discrepancy":
        yield detail["finding"], f"discrepancy {detail['state']}: {_format_code(detail['discrepancy'])} in the report"
    elif kind == "action" and "finding" in detail:
        yield detail["finding"], f"{detail['by']}: reviewed the discrepancy, and found it {detail['outcome']}"
    elif kind == "dead_letter":
        yield "dead letter", f"not processed by {detail['stage']} (dead letter {detail['id']}): {detail['reason']}"
    elif kind == "action" and detail.get("verb", "").endswith("_dead_letter"):
        yield "dead letter", f"{detail['by']}: {_format_code(detail['verb'])} {detail['id']}"
    elif kind == "action" and "condition" in detail:
        change = f"excluded until {detail['until']}" if "until" in detail else "exclusion revoked"
        yield detail["condition"], ": ".join(filter(None, (detail["by"], change, detail.get("reason"))))
    elif kind == "action" and "useful" in detail:
        verdict = "useful" if detail["useful"] else "not useful"
        yield detail.get("alert_condition") or "people", f"{detail['by']}: marked an alert {verdict}"
    elif kind == "action" and detail.get("verb") == "comfort_care":
        yield "people", f"{detail['by']}: {'started' if detail['value'] else 'ended'} comfort care"
    elif kind == "action" and detail.get("verb") == "spo2_scale":
        yield "people", f"{detail['by']}: chose SpO2 scale {detail['value']}"
    elif kind == "digest":
        yield detail["type"].partition(".")[0], f"brought up to date ({_format_code(detail['status'])})"
    elif kind == "rejection":
        yield "delivery", f"{detail['destination']} rejected an event: {detail['reason']}"
    elif kind == "delivery" and detail["destination"] not in ("worklist", "digests"):
        delay_text = f", {format_duration(detail['overdue_s'])} late" if "overdue_s" in detail else ""
        yield "delivery", f"delivered to {_format_code(detail['destination'])}{delay_text}"
    elif kind in ("action", "view"):
        yield "people", f"{detail['by']}: {_format_code(detail.get('verb') or 'viewed ' + detail['page'])}"


def _find_score(detail: dict[str, Any], subject: str) -> float | None:
    return next((score for name, score in detail.get("scores", {}).items() if name.partition(".")[0] == subject), None)


class _LineBuilder:
    """Merges consecutive identical texts on one subject into one line, except those of alerts."""

    def __init__(self, subject: str | None) -> None:
        self.lines: list[AuditLineView] = []
        self.alert_lines: dict[str, AuditLineView] = {}
        """By event id."""
        self._subject, self._entry_count = subject, 0
        self._last_line_by_subject: dict[str, AuditLineView] = {}

    @property
    def is_full(self) -> bool:
        return len(self.lines) >= _MAX_LINES or self._entry_count >= _MAX_ENTRIES

    def add_row(self, row: PatientAuditRow) -> None:
        """Call it with the newest row first."""
        time = to_datetime(row.time)
        for subject, text in _describe_entry(row.kind, row.detail):
            if self._subject not in (None, subject):
                continue
            self._entry_count += 1
            score, line = _find_score(row.detail, subject), self._last_line_by_subject.get(subject)
            if line and line["text"] == text and row.kind != "alert":
                line["count"] += 1
                line["since"] = time
                if score is not None and (line["highest"] is None or score > line["highest"]):
                    line["highest"] = score
                continue
            line = self._last_line_by_subject[subject] = {
                "time": time,
                "since": None,
                "about": subject,
                "text": text,
                "count": 1,
                "highest": score,
                "is_alert": row.kind == "alert",
                "event": None,
            }
            self.lines.append(line)
            if row.kind == "alert":
                self.alert_lines[row.detail["event"]] = line


def _build_row_filter(subject: str) -> RowFilter:
    """Feedback is an action that has the alert's id, but not its condition."""
    return RowFilter(_KINDS_BY_SUBJECT[subject]) if subject in _KINDS_BY_SUBJECT else RowFilter(["action"], subject)


def load_audit_view(
    database: Database, audit_log: AuditLog, now: float, patient: str, subject: str | None, before_cursor: int | None
) -> AuditView:
    """With `subject`, all of the patient's rows are searched, however many on other subjects are newer."""
    builder, row_filter = _LineBuilder(subject), _build_row_filter(subject) if subject else None
    with database.read() as transaction:
        chart, member_ids = load_chart_and_member_ids(transaction, patient)
        patient_hashes = [audit_log.compute_keyed_hash(member_id.encode()) for member_id in member_ids]
        conditions = sorted(load_assessed_conditions(transaction, patient_hashes))
        conditions_by_alert = {alert.id: alert.condition for alert in load_patient_alerts(transaction, member_ids)}
        exclusions = charts.load_facts(transaction, member_ids, Exclusion)
        reasons = {audit_log.compute_keyed_hash(item.reason.encode()): item.reason for item in exclusions}
        while not builder.is_full:
            rows = load_audit_page(transaction, patient_hashes, before_cursor, _ROWS_PER_QUERY, row_filter)
            for row in rows:
                if "reason_hash" in row.detail:
                    row.detail["reason"] = reasons.get(row.detail["reason_hash"])
                elif "useful" in row.detail:
                    row.detail["alert_condition"] = conditions_by_alert.get(row.detail["alerts"][0])
                builder.add_row(row)
            if (before_cursor := rows[-1].cursor if len(rows) == _ROWS_PER_QUERY else None) is None:
                break
    alert_ids = {event_id.rpartition("-")[0] for event_id in builder.alert_lines}
    for alert_id, history in load_event_views(database, member_ids, alert_ids & conditions_by_alert.keys()).items():
        for event in history:
            if line := builder.alert_lines.get(f"{alert_id}-{event['version']}"):
                line["event"] = event
    return {
        **build_identity(chart, now),
        "about": subject,
        "conditions": conditions,
        "subjects": sorted({*conditions, *_KINDS_BY_SUBJECT, *(line["about"] for line in builder.lines)}),
        "lines": builder.lines,
        "before": before_cursor,
    }
