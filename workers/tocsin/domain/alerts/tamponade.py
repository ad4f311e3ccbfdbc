"""The pattern of a postoperative tamponade: chest tubes that stop draining while CVP rises and the pressure falls."""

from msgspec.structs import replace

from tocsin.common.clock import HOUR_S
from tocsin.domain.alerts.artefacts import is_unverified
from tocsin.domain.alerts.drainage import compute_hourly_volumes
from tocsin.domain.alerts.rule_context import Finding, RuleContext, build_missing_data_signal, build_negative_signal
from tocsin.domain.alerts.transitions import Signal
from tocsin.domain.patients.chart import Observations
from tocsin.domain.patients.samples import Sample, get_window
from tocsin.domain.policy.treatment_rules import TamponadeRule
from tocsin.domain.treatment.infusions import NOREPINEPHRINE_FACTORS, VasopressorTimeline

TAMPONADE = "tamponade"
MEASUREMENTS = frozenset(("cvp", "chest_tube_output", "mean_bp", "systolic_bp", *NOREPINEPHRINE_FACTORS))
_WINDOW_S = 6 * HOUR_S
_MAX_VALUE_AGE_S = 2 * HOUR_S
_MAX_SYSTOLIC_BP = 95
_MIN_DOSE_RISE = 0.1
_RETENTION_HOURS = 2

_Sign = tuple[str, list[tuple[str, float]]]
"""Its wording and its basis."""


def _get_current_window(observations: Observations, name: str, time: float) -> list[Sample]:
    samples = get_window(observations.samples.get(name, []), time - _WINDOW_S, time)
    return samples if samples and time - samples[-1].time <= _MAX_VALUE_AGE_S else []


def _find_drainage_fall(observations: Observations, time: float, rule: TamponadeRule) -> _Sign | None:
    volumes = compute_hourly_volumes(observations.series.get("chest_tube_output", []), time - _WINDOW_S)
    if not volumes or time - volumes[-1][0] > _MAX_VALUE_AGE_S:
        return None
    (latest_time, latest_ml), (peak_time, peak_ml) = volumes[-1], max(volumes, key=lambda entry: entry[1])
    if peak_ml < rule.min_drainage_ml_per_hour or latest_ml > peak_ml * (1 - rule.drainage_fall_percent / 100):
        return None
    basis = [("chest_tube_output", peak_time), ("chest_tube_output", latest_time)]
    return f"chest tube output fell from {peak_ml:.0f} to {latest_ml:.0f} mL/h", basis


def _find_circulatory_failure(
    observations: Observations, start: Sample, time: float, rule: TamponadeRule
) -> _Sign | None:
    """`start` is the lowest CVP. A rising vasopressor dose can hide the fall in pressure."""
    systolic = observations.latest.get("systolic_bp")
    if pressures := _get_current_window(observations, "mean_bp", time):
        latest, highest = pressures[-1], max(pressures, key=lambda sample: sample.value)
        if latest.value <= rule.max_mean_bp and highest.value - latest.value >= rule.mean_bp_fall:
            basis = [("mean_bp", highest.time), ("mean_bp", latest.time)]
            return f"mean pressure fell from {highest.value:.0f} to {latest.value:.0f} mmHg", basis
    elif systolic and time - systolic.time <= _MAX_VALUE_AGE_S and (systolic.value or 0) <= _MAX_SYSTOLIC_BP:
        return f"systolic pressure is {systolic.value:.0f} mmHg", [("systolic_bp", systolic.time)]
    timeline = VasopressorTimeline(observations)
    earlier, dose = timeline.get_dose(start.time), timeline.get_dose(time)
    if dose.total - earlier.total < _MIN_DOSE_RISE:
        return None
    basis = [(name, rate.time) for name, rate in dose.rates.items()]
    return f"vasopressor need rose from {earlier.total:.2f} to {dose.total:.2f} ug/kg/min", basis


def _build_recovery_signal(observations: Observations, time: float, rule: TamponadeRule) -> Signal:
    """The line and the tubes are removed on recovery, so only the pressure has to be current."""
    cvp_samples, pressures = (_get_current_window(observations, name, time) for name in ("cvp", "mean_bp"))
    is_clear = (
        bool(pressures and pressures[-1].value > rule.max_mean_bp)
        and not (cvp_samples and cvp_samples[-1].value >= rule.min_cvp)
        and VasopressorTimeline(observations).get_dose(time).total < _MIN_DOSE_RISE
    )
    signal = build_negative_signal(TAMPONADE, time, MEASUREMENTS, is_clear=is_clear)
    return replace(signal, clear_after_s=_RETENTION_HOURS * HOUR_S)


def build_tamponade_signal(context: RuleContext) -> Signal:
    observations, rule = context.chart.observations, context.policy.tamponade
    latest = observations.latest
    time = max((latest[name].time for name in MEASUREMENTS & latest.keys()), default=0)
    if not (samples := _get_current_window(observations, "cvp", time)):
        return (
            _build_recovery_signal(observations, time, rule)
            if "cvp" in latest
            else build_missing_data_signal(TAMPONADE)
        )
    cvp, lowest = samples[-1], min(samples, key=lambda sample: sample.value)
    if not (
        cvp.value >= max(rule.min_cvp, lowest.value + rule.cvp_rise)
        and (drainage := _find_drainage_fall(observations, time, rule))
        and (failure := _find_circulatory_failure(observations, lowest, time, rule))
    ):
        return _build_recovery_signal(observations, time, rule)
    finding = Finding(
        f"Possible tamponade: {drainage[0]}, CVP rose from {lowest.value:.0f} to {cvp.value:.0f} mmHg, {failure[0]}",
        rule.priority,
        cvp.value / 30,
        [*drainage[1], ("cvp", lowest.time), ("cvp", cvp.time), *failure[1]],
        {"cvp": cvp.value / rule.cvp_rise},
    )
    signal = context.build_present_signal(TAMPONADE, time, finding, _RETENTION_HOURS)
    pressures = (latest[name] for name in ("cvp", "mean_bp") if name in latest)
    unverified_times = (value.time for value in pressures if is_unverified(value, latest))
    return replace(signal, unverified_at=max(unverified_times, default=None))
