"""Rule alerts for results that cannot be folded into their patient's chart."""

from contextlib import suppress

import msgspec

from tocsin.domain.alerts.assessment import ScoringMode
from tocsin.domain.alerts.engine import AlertEngine
from tocsin.domain.alerts.timing import TimingFunction
from tocsin.domain.alerts.transitions import SignalState
from tocsin.domain.patients.chart import Chart, Observations, PatientAlertState, decode_chart
from tocsin.domain.patients.facts import Results
from tocsin.domain.policy.model import Policy
from tocsin.pipeline.risk.claim import PatientClaim
from tocsin.pipeline.risk.evaluator import RiskEvaluator
from tocsin.store.work_queue import WorkItem


def _create_minimal_chart(claim: PatientClaim, subject: str) -> Chart:
    """Copies only what decides whether and where to page: the encounter, comfort care, exclusions and quiet periods."""
    row = claim.chart_rows.get(subject)
    patient = (row.merged_into if row else None) or subject
    if (row := claim.chart_rows.get(patient)) and row.body:
        with suppress(msgspec.DecodeError):
            chart = decode_chart(row.body)
            directives = {name: value for name, value in chart.observations.latest.items() if name == "comfort_care"}
            return Chart(
                patient,
                encounter=chart.encounter,
                monitor_location=chart.monitor_location,
                annotations=chart.annotations,
                observations=Observations(latest=directives),
                alert_state=PatientAlertState(suppression_windows=chart.alert_state.suppression_windows),
            )
    return Chart(patient)


def decide_without_chart(
    claim: PatientClaim, item: WorkItem, policy: Policy, compute_timing: TimingFunction, now: float
) -> AlertEngine | None:
    """Apply the rules to the values of `item` alone, before it is dead-lettered. None if it has no results.

    The returned engine holds the output to commit. Normal values resolve no alert.
    """
    if not isinstance(results := item.stored_fact.fact, Results):
        return None
    chart = _create_minimal_chart(claim, item.subject)
    fact = Results(
        results.observations, patient=chart.patient, sent=results.sent, clock_offset_s=results.clock_offset_s
    )
    # A distinct key keeps these alert ids apart from those of a later replay of the dead letter.
    stored = item.stored_fact._replace(key=f"{item.stored_fact.key}-fallback", fact=fact)
    evaluator = RiskEvaluator(policy, None, ScoringMode.DISABLED)
    (assessment,) = evaluator.assess_fact(evaluator.add_group(charts={chart.patient: chart}), stored)
    assessment.scoring = None
    assessment.signals = [signal for signal in assessment.signals if signal.state is SignalState.PRESENT]
    engine = AlertEngine(claim.open_alerts, None)
    engine.apply_assessment(assessment, compute_timing(stored, assessment.policy, now))
    return engine
