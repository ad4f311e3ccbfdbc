"""Signals for laboratory results and vital signs that violate a limit, are flagged critical, or have fallen."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tocsin.common.clock import HOUR_S
from tocsin.domain.alerts.alert import Evidence
from tocsin.domain.alerts.artefacts import Confidence, assess_confidence, is_contradicted
from tocsin.domain.alerts.severity import Severity
from tocsin.domain.alerts.suppression import get_result_suppression, get_vitals_suppression
from tocsin.domain.alerts.transitions import Signal, SignalState
from tocsin.domain.measurements.interpretations import CRITICAL_FLAGS, NOMINAL_VALUE, OUT_OF_RANGE
from tocsin.domain.patients.chart import Chart, compute_age_years
from tocsin.domain.patients.facts import Observation
from tocsin.domain.patients.lookback import LOOKBACK_S
from tocsin.domain.policy.model import Policy
from tocsin.domain.policy.rules import CriticalLimits
from tocsin.domain.treatment.support import is_ventilated
from tocsin_schemas.vocabulary import MEASURES

_PRECISION_S = {"day_precision": 24 * HOUR_S, "hour_precision": HOUR_S}
# A doubtful value of these may be a cardiac arrest, so it pages after at most this multiple of `crisis_persist_s`.
_CIRCULATORY_MEASUREMENTS, _DOUBTFUL_PERSIST_FACTOR = ("heart_rate", "systolic_bp", "mean_bp"), 3
# Longer than a monitor's usual 60 s interval, so that the next reading arrives first if there is one.
_CONFIRMATION_TIMEOUT_S = 75
_MONITORED_RETENTION_S = 15 * 60
_BORDERLINE_CLEAR_DELAY_S = 10 * 60
# Without a limit or step, a flagged value has worsened when it has changed by this factor.
_UNLIMITED_STEP_RATIO = 1.2
MARGINAL_STEPS = 0.5
_MIN_ADEQUATE_SYSTOLIC_MMHG = 85
# Either pCO2 shows that hypercapnia has ended, and the other kind of sample may never be taken again.
_EQUIVALENT_NAMES = {"paco2": "pvco2", "pvco2": "paco2"}
_NAME_SETS = {name: frozenset((name,)) for name in MEASURES}


class _ChildRange(NamedTuple):
    """A value between `low` and `high` is not critical below `age_years`, even if it violates an adult limit."""

    age_years: int
    low: float
    high: float


_CHILD_RANGES = {
    "heart_rate": _ChildRange(6, 100, 220),
    "respiratory_rate": _ChildRange(6, 20, 70),
    "mean_bp": _ChildRange(10, 35, 70),
    "systolic_bp": _ChildRange(1, 55, 90),
}


class _Violation(NamedTuple):
    value: Observation
    texts: list[str]
    severity: Severity
    basis: tuple[tuple[str, float], ...]


def _find_limit_violation(value: Observation, limits: CriticalLimits) -> tuple[str, Severity] | None:
    amount = value.value or 0.0
    if (limits.high is None or amount < 0.99 * limits.high) and (limits.low is None or amount > 1.01 * abs(limits.low)):
        return None
    # Limits are stated to three digits, and glucose of 2.5 mmol/L converts to 45.04 mg/dL.
    amounts = amount, float(f"{amount:.3g}")
    if limits.high is not None and max(amounts) >= limits.high and "<" not in value.comparator:
        return f"is at or above {limits.high:g}", {"high": amount / limits.get_high_step()}
    if limits.low is not None and min(amounts) <= limits.low and ">" not in value.comparator:
        return f"is at or below {limits.low:g}", {"low": -amount / limits.get_low_step()}
    return None


def _find_flag_violation(value: Observation, limits: CriticalLimits) -> tuple[str, Severity] | None:
    """The laboratory's own critical flag applies even within the site's limits."""
    direction = next((direction for direction, flag in CRITICAL_FLAGS.items() if flag in value.flags), None)
    if direction is None:
        return None
    amount = value.value or 0.0
    if direction == "low" and (limits.low is not None or limits.low_step):
        level = -amount / limits.get_low_step()
    elif direction == "high" and (limits.high is not None or limits.high_step):
        level = amount / limits.get_high_step()
    else:
        magnitude = math.log(max(abs(amount), 0.01), _UNLIMITED_STEP_RATIO)
        level = -magnitude if direction == "low" and amount >= 0 else magnitude
    text = "is beyond the measuring range" if OUT_OF_RANGE in value.flags else f"is flagged critically {direction}"
    return text, {direction: level}


def _find_violation(value: Observation, limits: CriticalLimits, chart: Chart) -> _Violation | None:
    name, amount, violation = value.name, value.value or 0.0, None
    if limit_violation := _find_limit_violation(value, limits) or (value.flags and _find_flag_violation(value, limits)):
        violation = _Violation(value, [limit_violation[0]], limit_violation[1], ((name, value.time),))
    if limits.fall_percent is None or ">" in value.comparator:
        return violation
    earlier_values = (
        (peak, time)
        for time, peak in chart.observations.series.get(name, ())
        if 0 < value.time - time <= LOOKBACK_S[name]
    )
    peak, peak_time = max(earlier_values, default=(0.0, 0.0))
    if peak <= 0 or round(100 * (1 - amount / peak), 3) < limits.fall_percent:
        return violation
    text = f"has fallen from {peak:.3g} in {(value.time - peak_time) / HOUR_S:.0f} h"
    severity = {"fall": -amount / limits.get_low_step()}
    if violation:
        return violation._replace(texts=[*violation.texts, text], severity=violation.severity | severity)
    return _Violation(value, [text], severity, ((name, peak_time), (name, value.time)))


def _get_end_time(value: Observation) -> float:
    """The latest possible time of `value`, whose timestamp may have day or hour precision."""
    return value.time + max((_PRECISION_S.get(flag, 0) for flag in value.flags), default=0)


def _is_normal_for_age(value: Observation, chart: Chart) -> bool:
    child_range, age = _CHILD_RANGES.get(value.name), compute_age_years(chart.person.born, value.time)
    return bool(
        child_range
        and age is not None
        and age < child_range.age_years
        and child_range.low < (value.value or 0) < child_range.high
    )


def _is_borderline(value: Observation, limits: CriticalLimits) -> bool:
    low, high = limits.clear_range
    return not low <= (value.value or 0.0) <= high


def _count_steps_past_limit(value: Observation, limits: CriticalLimits) -> float | None:
    if value.name == "heart_rate" or value.comparator or not _find_limit_violation(value, limits):
        return None
    amount = value.value or 0.0
    return max(
        -math.inf if limits.low is None else (limits.low - amount) / limits.get_low_step(),
        -math.inf if limits.high is None else (amount - limits.high) / limits.get_high_step(),
    )


def _is_isolated(value: Observation, steps_past_limit: float | None, chart: Chart, policy: Policy) -> bool:
    """Apnoea on a ventilator with a normal SpO2, or a marginal mean pressure with an adequate systolic pressure."""
    latest = chart.observations.latest
    if steps_past_limit is None or (value.value or 0) >= policy.critical_values[value.name].clear_range[0]:
        return False
    if value.name == "respiratory_rate":
        return is_contradicted(value, latest) and is_ventilated(chart.observations, value.time)
    systolic = latest.get("systolic_bp")
    return (
        value.name == "mean_bp"
        and steps_past_limit < MARGINAL_STEPS
        and systolic is not None
        and systolic.time == value.time
        and (systolic.value or 0) >= _MIN_ADEQUATE_SYSTOLIC_MMHG
    )


def _build_vital_sign_signal(signal: Signal, value: Observation, chart: Chart, sent: float, policy: Policy) -> Signal:
    critical_names = [
        name
        for name, limits in policy.critical_values.items()
        if name in chart.observations.latest
        and MEASURES[name].is_monitored
        and _find_limit_violation(chart.observations.latest[name], limits)
    ]
    suppression = get_vitals_suppression(
        chart.encounter, _get_end_time(value), sent, not _is_normal_for_age(value, chart)
    )
    steps_past_limit = _count_steps_past_limit(value, policy.critical_values[value.name])
    signal = replace(
        signal,
        reason=suppression,
        retention_s=_MONITORED_RETENTION_S,
        steps_past_limit=steps_past_limit,
        is_isolated=_is_isolated(value, steps_past_limit, chart, policy),
    )
    if (confidence := assess_confidence(value, chart.observations.latest, critical_names)) is Confidence.CONFIRMED:
        return signal
    persist_s = policy.unverified_persist_s
    if confidence is Confidence.UNCONFIRMED:
        persist_s = min(persist_s, policy.crisis_persist_s)
        signal = replace(signal, confirm_after_s=_CONFIRMATION_TIMEOUT_S)
    elif value.name in _CIRCULATORY_MEASUREMENTS:
        persist_s = min(persist_s, _DOUBTFUL_PERSIST_FACTOR * policy.crisis_persist_s)
    return replace(signal, unverified_at=value.time, persist_s=persist_s)


def _find_later_equivalent(value: Observation, chart: Chart, policy: Policy) -> Observation | None:
    """A later value of the equivalent measurement that is within the limits of both."""
    equivalent = chart.observations.latest.get(_EQUIVALENT_NAMES[value.name])
    if equivalent is None or equivalent.time <= _get_end_time(value):
        return None
    all_limits = (policy.critical_values.get(name) for name in (value.name, equivalent.name))
    return None if any(limits and _find_violation(equivalent, limits, chart) for limits in all_limits) else equivalent


def _build_signal(name: str, chart: Chart, superseded: Sequence[Observation], sent: float, policy: Policy) -> Signal:
    """`superseded` are the fact's values that are not the latest of their measurement."""
    condition, limits, is_monitored = f"critical_{name}", policy.critical_values[name], MEASURES[name].is_monitored
    if (latest := chart.observations.latest.get(name)) is None:
        return Signal(condition, SignalState.INDETERMINATE, "too_little_data")
    if name in _EQUIVALENT_NAMES and (equivalent := _find_later_equivalent(latest, chart, policy)):
        return Signal(condition, SignalState.ABSENT, "below_threshold", time=equivalent.time, measured_names={name})
    violations = [violation] if (violation := _find_violation(latest, limits, chart)) else []
    # A value that is not the latest still counts unless it is certainly earlier.
    for value in superseded:
        is_concurrent = value.name == name and _get_end_time(value) >= latest.time
        is_outranked = is_monitored and value.rank < latest.rank
        if is_concurrent and not is_outranked and (violation := _find_violation(value, limits, chart)):
            violations.append(violation)
    if not violations:
        clear_after_s = _BORDERLINE_CLEAR_DELAY_S if is_monitored and _is_borderline(latest, limits) else 0
        return Signal(
            condition,
            SignalState.ABSENT,
            "below_threshold",
            time=latest.time,
            measured_names=_NAME_SETS[name],
            clear_after_s=clear_after_s,
        )
    value, texts, severity, basis = max(violations, key=lambda violation: max(violation.severity.values()))
    text = str(value) if NOMINAL_VALUE in value.flags else f"{value} {' and '.join(texts)}"
    evidence = Evidence("values", "values", value.time, text, limits.priority, 0.5, basis=basis, severity=severity)
    suppression = get_result_suppression(chart.encounter, sent - _get_end_time(value))
    signal = Signal(condition, SignalState.PRESENT, suppression, evidence, policy.mode)
    return _build_vital_sign_signal(signal, value, chart, sent, policy) if is_monitored else signal


def build_critical_value_signals(
    changed_names: Collection[str], chart: Chart, added: Sequence[Observation], sent: float, policy: Policy
) -> list[Signal]:
    latest = chart.observations.latest
    superseded = [value for value in added if value is not latest.get(value.name)]
    names = [name for name in policy.critical_values if name in changed_names]
    # A change of the equivalent measurement can only resolve an alert. It never raises one again on an old value.
    names += [
        name
        for name, equivalent_name in _EQUIVALENT_NAMES.items()
        if equivalent_name in changed_names
        and name not in changed_names
        and name in policy.critical_values
        and name in latest
        and _find_later_equivalent(latest[name], chart, policy)
    ]
    return [_build_signal(name, chart, superseded, sent, policy) for name in names]
