"""Worsening oxygenation: a rising FiO2 or PEEP, or a falling PaO2/FiO2, while SpO2 may still be normal."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from tocsin.common.clock import HOUR_S
from tocsin.domain.alerts.rule_context import Finding, RuleContext, build_missing_data_signal, build_negative_signal
from tocsin.domain.alerts.severity import Severity
from tocsin.domain.alerts.transitions import Signal
from tocsin.domain.patients.chart import Observations
from tocsin.domain.patients.samples import get_window
from tocsin.domain.policy.treatment_rules import OxygenationRule
from tocsin.domain.treatment.oxygenation import compute_pf_ratio
from tocsin.domain.treatment.support import MAX_SETTING_AGE_S

WORSENING_OXYGENATION = "worsening_oxygenation"
MEASUREMENTS = frozenset(("fio2", "peep", "pao2"))
_RETENTION_HOURS = 12
_MIN_RECOVERY_S = 2 * HOUR_S
# FiO2 is raised for some minutes before suction or transport. A rise counts once it has lasted, or if SpO2 is low.
_MIN_DURATION_S = 1800
_MAX_SPO2_IN_NEED = 93
# A higher ratio shows that the FiO2 at the time of the sample was not the charted one.
_MAX_POSSIBLE_RATIO = 650
_SEVERE_RATIO = 150


class _Trend(NamedTuple):
    name: str
    is_clear: bool
    text: str = ""
    """Empty unless the criterion is met."""
    basis: tuple[tuple[str, float], ...] = ()


def _is_desaturated(observations: Observations, time: float) -> bool:
    spo2 = observations.latest.get("spo2")
    return spo2 is not None and abs(time - spo2.time) <= _MIN_DURATION_S and (spo2.value or 0) <= _MAX_SPO2_IN_NEED


def _assess_setting(observations: Observations, name: str, time: float, rule: OxygenationRule) -> _Trend | None:
    label, unit, min_value, min_rise = (
        ("FiO2", "%", rule.min_fio2, rule.fio2_rise)
        if name == "fio2"
        else ("PEEP", " cmH2O", rule.min_peep, rule.peep_rise)
    )
    window = get_window(observations.samples.get(name, []), time - rule.window_hours * HOUR_S, time)
    samples = [sample for sample in window if sample.value]
    if not samples or time - samples[-1].time > MAX_SETTING_AGE_S:
        return None
    latest, lowest = samples[-1], min(reversed(samples), key=lambda sample: sample.value)
    threshold = max(min_value, lowest.value + min_rise)
    last_low_time = max(sample.time for sample in samples if sample.value < threshold)
    first_high_time = min((sample.time for sample in samples if sample.time > last_low_time), default=None)
    if first_high_time is None:
        return _Trend(name, is_clear=latest.value < threshold - min_rise / 2 or latest.value < min_value)
    if latest.time - first_high_time < _MIN_DURATION_S and not _is_desaturated(observations, latest.time):
        return _Trend(name, is_clear=False)
    text = (
        f"{label} rose from {lowest.value:g} to {latest.value:g}{unit} in {(latest.time - lowest.time) / HOUR_S:.2g} h"
    )
    return _Trend(name, False, text, ((name, lowest.time), (name, latest.time)))


def _assess_ratio(observations: Observations, time: float, rule: OxygenationRule) -> _Trend | None:
    samples = get_window(observations.samples.get("pao2", []), time - rule.window_hours * HOUR_S, time)
    ratios = [
        ratio
        for sample in samples
        if (ratio := compute_pf_ratio(observations, sample)).fio2 and ratio.value <= _MAX_POSSIBLE_RATIO
    ]
    if not ratios:
        return None
    latest, highest = ratios[-1], max(reversed(ratios), key=lambda ratio: ratio.value)
    fall_percent = 100 * (1 - latest.value / highest.value)
    min_fall_percent = rule.pf_fall_percent * (2 / 3 if latest.value <= _SEVERE_RATIO else 1)
    if latest.value > rule.max_pf_ratio or fall_percent < min_fall_percent:
        return _Trend("pao2", is_clear=latest.value > 1.25 * rule.max_pf_ratio or fall_percent < min_fall_percent / 2)
    hours = (latest.pao2.time - highest.pao2.time) / HOUR_S
    basis = tuple(
        (name, sample.time)
        for ratio in (highest, latest)
        for name, sample in (("pao2", ratio.pao2), ("fio2", ratio.fio2))
        if sample
    )
    return _Trend(
        "pao2", False, f"PaO2/FiO2 fell from {highest.value:.0f} to {latest.value:.0f} in {hours:.2g} h", basis
    )


def _compute_severity(observations: Observations, trends: list[_Trend]) -> Severity:
    """One dimension, so that a second criterion for the same deterioration does not page again."""
    levels = [0.0]
    if fio2_samples := observations.samples.get("fio2"):
        levels.append((fio2_samples[-1].value - 60) / 30)
    if any(trend.name == "pao2" for trend in trends):
        levels.append(math.log2(_SEVERE_RATIO / compute_pf_ratio(observations, observations.samples["pao2"][-1]).value))
    return {"level": max(levels)}


def build_oxygenation_signal(context: RuleContext) -> Signal:
    observations, rule = context.chart.observations, context.policy.oxygenation
    time = max((observations.latest[name].time for name in MEASUREMENTS if name in observations.latest), default=0)
    candidates = (
        *(_assess_setting(observations, name, time, rule) for name in ("fio2", "peep")),
        _assess_ratio(observations, time, rule),
    )
    if not (trends := [trend for trend in candidates if trend]):
        return build_missing_data_signal(WORSENING_OXYGENATION)
    if not (positive_trends := [trend for trend in trends if trend.text]):
        # PEEP is no longer charted after an extubation, and blood gases become rare on recovery.
        measured_names = MEASUREMENTS if trends[0].name == "fio2" else {trend.name for trend in trends}
        is_clear = all(trend.is_clear for trend in trends)
        signal = build_negative_signal(WORSENING_OXYGENATION, time, measured_names, is_clear=is_clear)
        return replace(signal, clear_after_s=_MIN_RECOVERY_S)
    severity = _compute_severity(observations, positive_trends)
    finding = Finding(
        "; ".join(trend.text for trend in positive_trends),
        rule.priority,
        (1 + severity["level"]) / 3,
        [item for trend in positive_trends for item in trend.basis],
        severity,
    )
    return context.build_present_signal(WORSENING_OXYGENATION, time, finding, _RETENTION_HOURS)
