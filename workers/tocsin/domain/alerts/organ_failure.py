"""A rising SOFA score. A single organ has its own rule, so at least two have to worsen."""

from tocsin.domain.alerts.rule_context import Finding, RuleContext, build_missing_data_signal, build_negative_signal
from tocsin.domain.alerts.transitions import Signal
from tocsin.domain.treatment.sofa import MEASUREMENTS, ORGANS, compute_sofa
from tocsin_schemas.events import Priority

SOFA = "sofa"
_MIN_WORSENED_ORGANS = _MIN_OTHER_ORGAN_RISE = 2
_MAX_TOTAL = 24
_RETENTION_HOURS = 24
_BASIS_NAMES = MEASUREMENTS | {"fio2"}


def build_sofa_signal(context: RuleContext) -> Signal:
    rule, latest = context.policy.sofa, context.chart.observations.latest
    times = [latest[name].time for name in MEASUREMENTS & latest.keys()]
    if len(times) < _MIN_WORSENED_ORGANS:
        return build_missing_data_signal(SOFA)
    sofa = compute_sofa(context.chart, time := max(times))
    if (rise := sofa.change) is None:
        return build_missing_data_signal(SOFA)
    worsened = [organ for organ in ORGANS if sofa.changes.get(organ, 0) > 0]
    if rise < rule.rise or len(worsened) < _MIN_WORSENED_ORGANS:
        return build_negative_signal(SOFA, time, _BASIS_NAMES, is_clear=rise <= 0)
    organs = "; ".join(
        f"{organ.replace('_', ' ')} +{sofa.changes[organ]} ({sofa.organs[organ].text})" for organ in worsened
    )
    # Starting a vasopressor alone adds 3 or 4 points, and is routine after surgery.
    is_major = rise >= max(rule.major_rise, max(sofa.changes.values()) + _MIN_OTHER_ORGAN_RISE)
    finding = Finding(
        f"SOFA {'at least ' * (len(sofa.organs) < len(ORGANS))}{sofa.total}, up {rise} in 24 h: {organs}",
        rule.priority if is_major else Priority.LOW,
        sofa.total / _MAX_TOTAL,
        sofa.basis,
        {"total": sofa.total / rule.major_rise},
        sofa.total,
    )
    return context.build_present_signal(SOFA, time, finding, _RETENTION_HOURS)
