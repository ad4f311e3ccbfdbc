"""Escalating vasopressor need: a pressure that is normal only because the dose keeps rising."""

import math
from itertools import pairwise

from msgspec.structs import replace

from tocsin.common.clock import HOUR_S
from tocsin.domain.alerts.rule_context import Finding, RuleContext, build_missing_data_signal, build_negative_signal
from tocsin.domain.alerts.transitions import Signal
from tocsin.domain.measurements.doses import DEFAULT_WEIGHT_KG
from tocsin.domain.patients.samples import SAMPLE_INTERVAL_S
from tocsin.domain.treatment.infusions import NOREPINEPHRINE_FACTORS, VasopressorDose, VasopressorTimeline, format_rate

VASOPRESSOR_ESCALATION = "vasopressor_escalation"
MEASUREMENTS = frozenset(NOREPINEPHRINE_FACTORS)
_RETENTION_HOURS = 12
# Some units chart each hour of an infusion once it is over.
_MAX_CHARTING_DELAY_S = 1.5 * HOUR_S
_MIN_RECOVERY_S = 2 * HOUR_S
_EPSILON = 1e-6


def _find_baseline(timeline: VasopressorTimeline, time: float, window_s: float) -> tuple[float, VasopressorDose] | None:
    """The lowest running dose of the window, and its time. A dip at a single sample, as at a syringe change, is not."""
    times = [time - index * SAMPLE_INTERVAL_S for index in range(1, int(window_s / SAMPLE_INTERVAL_S) + 1)]
    doses = [(sample_time, timeline.get_dose(sample_time)) for sample_time in times]
    sustained_doses = (max(later, earlier, key=lambda item: item[1].total) for later, earlier in pairwise(doses))
    known_doses = (item for item in sustained_doses if item[1].total and not item[1].is_partial)
    return min(known_doses, key=lambda item: item[1].total, default=None)


def build_vasopressor_signal(context: RuleContext) -> Signal:
    rule, timeline = context.policy.vasopressors, VasopressorTimeline(context.chart.observations)
    if timeline.newest_time is None:
        return build_missing_data_signal(VASOPRESSOR_ESCALATION)
    time = max(timeline.newest_time, context.chart.newest_value_time - _MAX_CHARTING_DELAY_S)
    dose = timeline.get_dose(time)
    baseline_time, baseline = _find_baseline(timeline, time, rule.window_hours * HOUR_S) or (time, dose)
    rise = dose.total - baseline.total + _EPSILON
    # At a high dose, a rise is dangerous long before it reaches `ratio`.
    required_rise = max(rule.rise, min(baseline.total * (rule.ratio - 1), 2 * rule.rise))
    if dose.total < rule.min_dose or rise < required_rise:
        is_clear = not dose.is_partial and (dose.total < rule.min_dose / 2 or rise < rule.rise / 4)
        signal = build_negative_signal(VASOPRESSOR_ESCALATION, time, MEASUREMENTS, is_clear=is_clear)
        return replace(signal, clear_after_s=_MIN_RECOVERY_S)
    drugs = ", ".join(format_rate(name, rate) for name, rate in dose.rates.items())
    drugs += f" (weight unknown; {DEFAULT_WEIGHT_KG} kg assumed)" if dose.uses_assumed_weight else ""
    finding = Finding(
        f"Vasopressor need rose from {baseline.total:.2f} to {dose.total:.2f} ug/kg/min of norepinephrine equivalent "
        f"in {(time - baseline_time) / HOUR_S:.2g} h: {drugs}",
        rule.priority,
        dose.total,
        [(name, rate.time) for rates in (dose.rates, baseline.rates) for name, rate in rates.items()],
        {"dose": math.log2(dose.total)},
        dose.total,
    )
    return context.build_present_signal(VASOPRESSOR_ESCALATION, time, finding, _RETENTION_HOURS)
