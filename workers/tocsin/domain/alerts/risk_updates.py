"""The only writer of `Chart.model_state`: scores, hourly snapshots, the checkpoint and the deferred-scoring flag."""

from typing import NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from tocsin.common.clock import HOUR_S, get_hour_index, to_datetime
from tocsin.domain.alerts.assessment import Assessment, Scoring
from tocsin.domain.alerts.transitions import Signal
from tocsin.domain.patients.chart import RISK_HISTORY_HOURS, Chart, Checkpoint, HourlySnapshot
from tocsin.domain.patients.encounter import get_unit
from tocsin.domain.patients.facts import DeferredScoring
from tocsin.domain.patients.risk_heads import select_heads
from tocsin.domain.patients.risk_summary import RiskSummary, encode_risk_details
from tocsin.domain.records import RiskUpdate
from tocsin_schemas.tensors import RiskModelMetadata
from tocsin_schemas.vocabulary import VITALS


class ScoringResult(NamedTuple):
    event: RiskUpdate
    signals: list[Signal]
    completed_snapshot: HourlySnapshot | None
    """The previous hour's snapshot, if this update is the first of a later hour."""


def _build_snapshot(
    scoring: Scoring, summary: RiskSummary, unit: str, model_version: str | None
) -> HourlySnapshot | None:
    if scoring.time is None:
        return None
    hour, latest = get_hour_index(scoring.time), scoring.latest
    hour_start = (hour - 1) * HOUR_S
    vitals = {name: latest[name].value or 0 for name in VITALS if name in latest and latest[name].time > hour_start}
    news2_total = scoring.news2.total if scoring.news2 else None
    return HourlySnapshot(hour, unit, summary.risks_by_head, news2_total, vitals, model_version, summary.compared_risks)


def apply_scoring(assessment: Assessment, scoring: Scoring, model_metadata: RiskModelMetadata | None) -> ScoringResult:
    """Store the scores of `scoring`, whose step must have been computed, in `assessment.chart`."""
    chart, trigger, news2, policy = assessment.chart, assessment.trigger, scoring.news2, assessment.policy
    heads = select_heads(model_metadata, policy.promoted_risk_model)
    summary, model_version = scoring.build_summary(heads), heads.version if scoring.step else None
    snapshot = _build_snapshot(scoring, summary, get_unit(assessment.location), model_version)
    previous_snapshot, completed_snapshot = chart.model_state.snapshot, None
    sepsis_history = chart.model_state.sepsis_history if snapshot else []
    if snapshot and previous_snapshot and previous_snapshot.hour < snapshot.hour:
        completed_snapshot = previous_snapshot
        gap: list[float | None] = [None] * min(snapshot.hour - previous_snapshot.hour - 1, RISK_HISTORY_HOURS)
        sepsis_history = [*sepsis_history, previous_snapshot.risks.get("sepsis.6h"), *gap][-RISK_HISTORY_HOURS:]
    chart.model_state = replace(
        chart.model_state,
        risk_version=chart.model_state.risk_version + 1,
        risk_status=summary.status,
        risks=summary.risks,
        risk_details=Raw(encode_risk_details(summary.details)),
        news2=news2.total if news2 else None,
        news2_is_partial=bool(news2 and news2.missing),
        snapshot=snapshot,
        sepsis_history=sepsis_history,
    )
    event = RiskUpdate(
        # An unlink updates two patients, whose events need distinct ids.
        id=f"{trigger.key}-risk" if trigger.subject == assessment.stored.fact.patient else f"{trigger.key}-risk-2",
        time=to_datetime(trigger.time),
        mode=policy.mode,
        patient=trigger.patient,
        version=chart.model_state.risk_version,
        observed_at=None if scoring.time is None else to_datetime(scoring.time),
        status=summary.status,
        risks=summary.risks,
        details=Raw(msgspec.json.encode(summary.details)),
        news2={"score": news2.total, "missing": news2.missing, "spo2_scale": news2.spo2_scale} if news2 else None,
        model_version=model_version,
    )
    return ScoringResult(event, scoring.build_signals(summary, heads, policy), completed_snapshot)


def update_deferred_flag(assessment: Assessment) -> bool:
    """Returns whether to enqueue a `DeferredScoring` fact: the patient was not scored, and none is queued yet."""
    chart, scoring = assessment.chart, assessment.scoring
    was_deferred = is_deferred = chart.model_state.is_scoring_deferred
    if isinstance(assessment.stored.fact, DeferredScoring) or (scoring and scoring.step):
        is_deferred = False
    elif scoring and scoring.is_deferred:
        is_deferred = True
    if is_deferred != was_deferred:
        chart.model_state = replace(chart.model_state, is_scoring_deferred=is_deferred)
    return is_deferred and not was_deferred


def set_min_risk_version(chart: Chart, min_version: int) -> None:
    """Consumers keep the highest version, so a recreated chart must start above the versions already published."""
    if chart.model_state.risk_version < min_version:
        chart.model_state = replace(chart.model_state, risk_version=min_version)


def set_checkpoint(chart: Chart, checkpoint: Checkpoint | None) -> None:
    chart.model_state = replace(chart.model_state, checkpoint=checkpoint)
