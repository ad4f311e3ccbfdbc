"""Signals from NEWS2, the risk model and KDIGO staging."""

import math
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from tocsin.common.clock import HOUR_S, get_hour_index
from tocsin.domain.alerts import kdigo
from tocsin.domain.alerts.alert import Evidence
from tocsin.domain.alerts.artefacts import is_unverified, select_unverified
from tocsin.domain.alerts.news2 import Score
from tocsin.domain.alerts.severity import Severity
from tocsin.domain.alerts.suppression import get_result_suppression, get_vitals_suppression
from tocsin.domain.alerts.transitions import NOT_YET_PERSISTENT, Signal, SignalState
from tocsin.domain.patients.chart import Chart
from tocsin.domain.patients.facts import Observation
from tocsin.domain.patients.risk_summary import RiskFactor, RiskSummary, describe_factor
from tocsin.domain.policy.model import Policy
from tocsin.domain.policy.profiles import Profile
from tocsin_schemas.events import Priority

KDIGO = "kdigo_kidney_injury"
# How long an improvement must last before a return to the paged level pages again.
_NEWS2_RETENTION_S, _RISK_RETENTION_S, _KDIGO_RETENTION_S = (hours * HOUR_S for hours in (4, 6, 12))
_MAX_STAGING_AGE_S = {"creatinine": 48 * HOUR_S, "urine_output": 6 * HOUR_S}
_DEFAULT_CLEAR_FRACTION = 0.6


def _get_newest_unverified_time(values: Iterable[Observation], latest: Mapping[str, Observation]) -> float | None:
    return max([value.time for value in select_unverified(values, latest)], default=None)


def _get_news2_priority(scored_items: Sequence[tuple[Observation, int]]) -> Priority | None:
    total = sum(points for _, points in scored_items)
    has_extreme_item = any(points == 3 for _, points in scored_items)
    return (
        Priority.CRITICAL
        if total >= 7
        else Priority.HIGH
        if total >= 5
        else Priority.MEDIUM
        if has_extreme_item
        else None
    )


def _get_news2_severity(scored_items: Sequence[tuple[Observation, int]], policy: Policy) -> Severity:
    total = sum(points for _, points in scored_items)
    return {"total": total / policy.news2.worsening_points} | {
        value.name: 0 for value, points in scored_items if points == 3
    }


def _build_news2_evidence(
    score: Score, scored_items: Sequence[tuple[Observation, int]], is_complete: bool, policy: Policy, profile: Profile
) -> Evidence | None:
    if (priority := _get_news2_priority(scored_items)) is None:
        return None
    total = sum(points for _, points in scored_items)
    scale = " on SpO2 scale 2" if score.spo2_scale == 2 else ""
    items = ", ".join(f"{value} (+{points})" for value, points in scored_items)
    return Evidence(
        source="values",
        kind="values",
        time=score.time,
        text=f"NEWS2 {'' if is_complete else 'at least '}{total}{scale}: {items}",
        # Routine intensive care, such as oxygen, scores as an emergency would on a ward.
        priority=Priority.LOW if profile == "icu" else priority,
        strength=total / 20,
        score=total,
        basis=tuple((value.name, value.time) for value, _ in scored_items),
        severity=_get_news2_severity(scored_items, policy),
    )


def build_news2_signal(
    score: Score | None, latest: Mapping[str, Observation], suppression: str, policy: Policy, profile: Profile
) -> Signal:
    if score is None:
        return Signal("news2", SignalState.INDETERMINATE, "too_little_data")
    scored_items = sorted((item for item in score.items if item[1]), key=lambda item: -item[1])
    if (evidence := _build_news2_evidence(score, scored_items, not score.missing, policy, profile)) is None:
        return Signal(
            "news2",
            SignalState.ABSENT if score.total < policy.news2.clear_below else SignalState.INDETERMINATE,
            "below_threshold",
            time=score.time,
            measured_names=score.measured_names,
            severity=_get_news2_severity(scored_items, policy),
            retention_s=_NEWS2_RETENTION_S,
        )
    signal = Signal("news2", SignalState.PRESENT, suppression, evidence, policy.mode, retention_s=_NEWS2_RETENTION_S)
    if (unverified_at := _get_newest_unverified_time((value for value, _ in scored_items), latest)) is None:
        return signal
    verified = [item for item in scored_items if not is_unverified(item[0], latest)]
    return replace(
        signal, unverified_at=unverified_at, verified=_build_news2_evidence(score, verified, False, policy, profile)
    )


def _format_risk_factors(factors: Iterable[RiskFactor], latest: Mapping[str, Observation]) -> str:
    texts = [
        describe_factor(factor.name, factor.cause) if factor.value is None else str(latest[factor.name])
        for factor in factors
        if factor.effect > 0
    ]
    return f"; raised by {', '.join(texts)}" if texts else ""


def compute_risk_severity(risk: float) -> Severity:
    return {"odds": math.log2(risk / max(1 - risk, 1e-6))}


def build_risk_signal(
    outcome: str,
    summary: RiskSummary,
    values: Sequence[Observation],
    latest: Mapping[str, Observation],
    time: float,
    suppression: str,
    version: str,
    policy: Policy,
) -> Signal:
    """`values` become the basis of the evidence: correcting one of them can retract the alert."""
    rule = policy.risks[outcome]
    if (risk := summary.risks.get(outcome, {}).get(rule.horizon)) is None:
        return Signal(outcome, SignalState.INDETERMINATE, "too_little_data")
    if risk < rule.threshold:
        state = (
            SignalState.ABSENT
            if risk < (rule.clear_below or _DEFAULT_CLEAR_FRACTION * rule.threshold)
            else SignalState.INDETERMINATE
        )
        return Signal(outcome, state, "below_threshold", time=time, measured_names=latest.keys())
    detail = summary.details[f"{outcome}.{rule.horizon}"]
    horizon_text = "in this stay" if rule.horizon == "stay" else f"within {rule.horizon[:-1]} h"
    name, trend_text = outcome.replace("_", " ").capitalize(), f", {detail.trend}" if detail.trend else ""
    factors_text = trend_text + _format_risk_factors(summary.get_factors(outcome, rule.horizon), latest)
    evidence = Evidence(
        source="values",
        kind="model",
        time=time,
        text=f"{name} risk {horizon_text} is {risk:.1%} (threshold {rule.threshold:.1%}){factors_text}",
        priority=rule.priority,
        strength=risk,
        score=risk,
        model_version=version,
        basis=tuple((value.name, value.time) for value in values),
        severity=compute_risk_severity(risk),
    )
    mode = policy.get_mode(rule) if rule.made_for in (None, version) else "shadow"
    hour_start = (get_hour_index(time) - 1) * HOUR_S
    unverified_at = _get_newest_unverified_time([value for value in latest.values() if value.time > hour_start], latest)
    if outcome == "hypoxemia" and "spo2" in latest and is_unverified(latest["spo2"], latest):
        # One probe artefact lowers the whole hour's mean, so the persistence of this risk proves nothing.
        suppression = suppression or NOT_YET_PERSISTENT
    suppression = suppression or ("beyond_training" if detail.beyond_training else "")
    return Signal(
        outcome,
        SignalState.PRESENT,
        suppression,
        evidence,
        mode,
        unverified_at=unverified_at,
        retention_s=_RISK_RETENTION_S,
    )


def compute_kidney_stagings(chart: Chart, is_adult: bool, *, include_urine: bool) -> list[kdigo.Staging]:
    """The stagings that are within `_MAX_STAGING_AGE_S` of the newest, highest stage first."""
    weight = chart.observations.latest["weight"].value if "weight" in chart.observations.latest else None
    # Values from before the encounter are only a baseline.
    stagings = [
        kdigo.stage_by_creatinine(chart.observations.series.get("creatinine", []))
        if "creatinine" in chart.observations.latest
        else None
    ]
    if include_urine and (weight or is_adult):
        stagings.append(kdigo.stage_by_urine(chart.observations.series.get("urine_output", []), weight))
    newest_time = max((staging.time for staging in stagings if staging), default=0)
    current_stagings = (
        staging for staging in stagings if staging and newest_time - staging.time <= _MAX_STAGING_AGE_S[staging.name]
    )
    return sorted(current_stagings, key=lambda staging: -staging.stage)


def build_kdigo_signal(chart: Chart, sent: float, is_adult: bool, policy: Policy) -> Signal:
    stagings = compute_kidney_stagings(chart, is_adult, include_urine=policy.kdigo.urine)
    if not stagings:
        return Signal(KDIGO, SignalState.INDETERMINATE, "too_little_data")
    positive_stagings, highest_staging = [staging for staging in stagings if staging.stage], stagings[0]
    if not positive_stagings:
        state = SignalState.ABSENT if all(staging.is_clear for staging in stagings) else SignalState.INDETERMINATE
        time = max(staging.time for staging in stagings)
        measured_names = {staging.name for staging in stagings}
        return Signal(
            KDIGO,
            state,
            "below_threshold",
            time=time,
            measured_names=measured_names,
            severity={},
            retention_s=_KDIGO_RETENTION_S,
        )
    is_urine_only, time = (
        all(staging.name == "urine_output" for staging in positive_stagings),
        max(staging.time for staging in positive_stagings),
    )
    # Six hours of oliguria are common in intensive care, so urine output alone ranks one priority lower.
    level = min(highest_staging.stage - is_urine_only, Priority.HIGH.level)
    evidence = Evidence(
        source="values",
        kind="values",
        time=time,
        text=f"KDIGO stage {highest_staging.stage}: {'; '.join(staging.text for staging in positive_stagings)}",
        priority=list(Priority)[level],
        strength=highest_staging.stage / 3,
        score=highest_staging.stage,
        basis=tuple((staging.name, sample_time) for staging in positive_stagings for sample_time in staging.times),
        severity={"stage": highest_staging.stage},
    )
    encounter = chart.encounter
    suppression = (
        get_vitals_suppression(encounter, time, sent, True)
        if is_urine_only
        else get_result_suppression(encounter, sent - time)
    )
    return Signal(KDIGO, SignalState.PRESENT, suppression, evidence, policy.mode, retention_s=_KDIGO_RETENTION_S)
