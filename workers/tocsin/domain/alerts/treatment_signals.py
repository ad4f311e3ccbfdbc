"""Runs the rules that use a patient's treatment, and finds the conditions that must not alert for one patient."""

from collections.abc import Iterator, Set

from msgspec.structs import replace

from tocsin.common.clock import MIN_TIMESTAMP
from tocsin.domain.alerts import bleeding, oxygenation, tamponade, vasopressors
from tocsin.domain.alerts.organ_failure import build_sofa_signal
from tocsin.domain.alerts.rule_context import RuleContext
from tocsin.domain.alerts.transitions import Signal
from tocsin.domain.alerts.value_signals import KDIGO
from tocsin.domain.patients.annotations import Annotations, get_active_exclusions
from tocsin.domain.patients.chart import Chart
from tocsin.domain.treatment import sofa
from tocsin.domain.treatment.support import SEDATIVES, has_recent_dialysis, is_on_chronic_dialysis

_SOFA_TRIGGERS = sofa.MEASUREMENTS | {*SEDATIVES, "rass"}
TREATMENT_MEASUREMENTS = _SOFA_TRIGGERS | oxygenation.MEASUREMENTS | bleeding.MEASUREMENTS | {"cvp"}
"""A change of any other measurement matters only to a patient whose chart has samples."""
_KIDNEY_CONDITIONS = (KDIGO, "kidney_injury")


def build_treatment_signals(changed_names: Set[str], context: RuleContext, is_new_hour: bool) -> Iterator[Signal]:
    """An infusion can end or level off without a message, so vasopressors are also assessed if `is_new_hour`."""
    policy, latest = context.policy, context.chart.observations.latest
    if policy.sofa.enabled and not changed_names.isdisjoint(_SOFA_TRIGGERS):
        yield build_sofa_signal(context)
    is_due = is_new_hour and not vasopressors.MEASUREMENTS.isdisjoint(latest)
    if policy.vasopressors.enabled and (is_due or not changed_names.isdisjoint(vasopressors.MEASUREMENTS)):
        yield vasopressors.build_vasopressor_signal(context)
    if policy.oxygenation.enabled and not changed_names.isdisjoint(oxygenation.MEASUREMENTS):
        yield oxygenation.build_oxygenation_signal(context)
    if policy.bleeding.enabled and not changed_names.isdisjoint(bleeding.MEASUREMENTS):
        yield bleeding.build_bleeding_signal(context)
    has_tamponade_inputs = all(name in latest or name in changed_names for name in ("cvp", "chest_tube_output"))
    if policy.tamponade.enabled and has_tamponade_inputs and not changed_names.isdisjoint(tamponade.MEASUREMENTS):
        yield tamponade.build_tamponade_signal(context)


def find_lifted_exclusions(chart: Chart, previous_annotations: Annotations, time: float) -> set[str]:
    """Return the conditions that were excluded under `previous_annotations`, and are not now."""
    previous = find_exclusions(replace(chart, annotations=previous_annotations), MIN_TIMESTAMP)
    return previous.keys() - find_exclusions(chart, time).keys()


def find_exclusions(chart: Chart, time: float) -> dict[str, str]:
    """Return the reason code of each condition that must not alert. `time` is on Tocsin's clock."""
    reasons: dict[str, str] = {}
    if is_on_chronic_dialysis(chart):
        reasons |= dict.fromkeys(_KIDNEY_CONDITIONS, "chronic_dialysis")
    elif "dialysis" in chart.observations.samples and has_recent_dialysis(chart, chart.newest_value_time):
        reasons |= dict.fromkeys(_KIDNEY_CONDITIONS, "on_dialysis")
    for exclusion in get_active_exclusions(chart.annotations, chart.encounter, time):
        reasons[exclusion.condition] = "excluded_by_clinician"
    return reasons
