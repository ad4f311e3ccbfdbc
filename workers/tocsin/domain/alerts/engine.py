"""The alert engine: runs `STEPS` on each fact of a batch, and collects the output to commit."""

from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from tocsin.domain.alerts import steps
from tocsin.domain.alerts.alert import Alert
from tocsin.domain.alerts.assessment import Assessment
from tocsin.domain.alerts.events import build_decision_entry
from tocsin.domain.alerts.risk_updates import apply_scoring
from tocsin.domain.alerts.step_state import StepInput, StepState, omit_keys
from tocsin.domain.alerts.timing import Timing
from tocsin.domain.patients.chart import Chart, HourlySnapshot
from tocsin.domain.records import AuditEntry, OutboxMessage
from tocsin_schemas.events import Priority
from tocsin_schemas.tensors import RiskModelMetadata

STEPS: tuple[Callable[[StepState, StepInput], StepState], ...] = (
    steps.fire_timers,
    steps.publish_risk_update,
    steps.reassign_merged_alerts,
    steps.apply_encounter_changes,
    steps.apply_clinician_action,
    steps.apply_signals,
    steps.retract_withdrawn_evidence,
    steps.reopen_uncovered_alerts,
    steps.extend_deferred_pages,
    steps.build_events,
)


class AlertEngine:
    """Holds the open alerts of one batch's patients. It is the only writer of `Chart.alert_state`."""

    def __init__(self, open_alerts: Iterable[Alert], model_metadata: RiskModelMetadata | None) -> None:
        self._model_metadata = model_metadata
        self._open_alerts: dict[str, Mapping[str, Alert]] = {}
        """By patient, then by condition."""
        for alert in open_alerts:
            self._open_alerts[alert.patient] = {**self._open_alerts.get(alert.patient, {}), alert.condition: alert}
        self.changed_alerts: dict[str, Alert] = {}
        self.messages: list[OutboxMessage] = []
        self.audit_entries: list[AuditEntry] = []
        self.hourly_snapshots: list[tuple[str, HourlySnapshot]] = []

    def apply_assessment(self, assessment: Assessment, timing: Timing) -> None:
        """Decide one fact, whose model steps must have been computed. It is audited even if no alert changes."""
        chart, patient = assessment.chart, assessment.trigger.patient
        signals, risk_event, risk_message = assessment.signals, None, None
        if assessment.scoring:
            risk_event, model_signals, snapshot = apply_scoring(assessment, assessment.scoring, self._model_metadata)
            signals, risk_message = signals + model_signals, OutboxMessage(patient, risk_event)
            if snapshot:
                self.hourly_snapshots.append((patient, snapshot))
        merged_alerts = self._pop_merged_alerts(patient, assessment.members) if assessment.members else ()

        inputs = StepInput(assessment, timing, signals, risk_message, merged_alerts)
        state = StepState(self._open_alerts.get(patient, {}), chart.alert_state)
        for step in STEPS:
            state = step(state, inputs)

        self._open_alerts[patient], chart.alert_state = state.open_alerts, state.alert_state
        for alert in state.changed_alerts:
            self.changed_alerts[alert.id] = alert
        self.messages += state.messages
        self.audit_entries.append(build_decision_entry(assessment, risk_event, state.decisions))
        self.audit_entries += state.audit_entries

    def update_acuity(self, chart: Chart) -> bool:
        """Returns whether it changed. It has one value per priority, so the worklist is seldom ranked again."""
        levels = (
            alert.priority.level
            for alert in self._open_alerts.get(chart.patient, {}).values()
            if not alert.is_unconfirmed and alert.evidence[0].kind in ("values", "model")
        )
        acuity = max((level / Priority.CRITICAL.level for level in levels), default=0)
        if has_changed := acuity != chart.alert_state.acuity:
            chart.alert_state = replace(chart.alert_state, acuity=acuity)
        return has_changed

    def _pop_merged_alerts(self, patient: str, members: frozenset[str]) -> list[Alert]:
        """Remove and return the open alerts of other patients whose `subject` is in `members`."""
        merged_alerts = [
            alert
            for owner, alerts in self._open_alerts.items()
            if owner != patient
            for alert in alerts.values()
            if alert.subject in members
        ]
        for alert in merged_alerts:
            self._open_alerts[alert.patient] = omit_keys(self._open_alerts[alert.patient], alert.condition)
        return merged_alerts
