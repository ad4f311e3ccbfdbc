"""Reason codes for suppressing a condition that is present. An empty string means no suppression."""

from tocsin.common.clock import HOUR_S
from tocsin.domain.patients.encounter import Encounter

# The maximum age of an observation, when its message is sent, for it to raise an alert.
_MAX_VITALS_AGE_S = 24 * HOUR_S
_MAX_RESULT_AGE_S = 72 * HOUR_S


def get_vitals_suppression(encounter: Encounter, time: float, sent: float, is_adult: bool) -> str:
    """For signals from vital signs, which are invalid once the encounter has ended."""
    if encounter.ended is not None:
        return encounter.status
    return "not_adult" if not is_adult else "too_old" if sent - time > _MAX_VITALS_AGE_S else ""


def get_result_suppression(encounter: Encounter, age_s: float) -> str:
    """A discharge does not suppress a result: a critical one that arrives afterwards still needs follow-up."""
    return "died" if encounter.status == "died" else "too_old" if age_s > _MAX_RESULT_AGE_S else ""
