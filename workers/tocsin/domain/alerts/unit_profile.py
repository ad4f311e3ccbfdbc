"""The profile that applies to a patient."""

from tocsin.domain.measurements.answers import INTUBATED
from tocsin.domain.patients.chart import Chart, Observations, is_younger
from tocsin.domain.patients.encounter import Encounter, get_unit
from tocsin.domain.policy.model import Policy
from tocsin.domain.policy.profiles import ResolvedProfile, classify_name
from tocsin.domain.treatment.support import INVASIVE, is_sedated, is_ventilated
from tocsin_schemas.vocabulary import MIN_ADULT_AGE_YEARS


def _is_certainly_intubated(observations: Observations, time: float) -> bool:
    """A PEEP alone may be CPAP on a ward."""
    if not is_ventilated(observations, time):
        return False
    mode = observations.latest.get("ventilation")
    return (
        (mode is not None and mode.value == INVASIVE)
        or any(INTUBATED in value.flags for value in observations.latest.values())
        or is_sedated(observations, time)
    )


def resolve_profile(chart: Chart, encounter: Encounter, site_policy: Policy, time: float) -> ResolvedProfile:
    """The first of the settings, the unit's name, the service and ventilation that gives a profile decides."""
    unit = get_unit(encounter.location or chart.monitor_location)
    if (configured_profile := site_policy.get_unit_policy(unit).profile) != "auto":
        return ResolvedProfile(configured_profile or "ward", "settings")
    is_child = is_younger(chart, MIN_ADULT_AGE_YEARS, time)
    if profile := classify_name(unit, is_child):
        return ResolvedProfile(profile, "unit_name")
    # A service is often left unchanged when a patient leaves intensive care.
    if encounter.service and encounter.service_unit == unit and classify_name(encounter.service, is_child) == "icu":
        return ResolvedProfile("icu", "service")
    if _is_certainly_intubated(chart.observations, time):
        return ResolvedProfile("icu", "ventilation")
    return ResolvedProfile("ward", "default")
