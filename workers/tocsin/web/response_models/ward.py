"""Response models of the ward."""

from typing import Literal, TypedDict

from tocsin.domain.policy.profiles import Profile, ProfileSource
from tocsin.web.response_models.common import PatientIdentity, PatientStatus, UnitSelection
from tocsin_schemas.events import AlertState, Priority


class BedAlertView(TypedDict):
    alert_id: str
    version: int
    condition: str
    priority: Priority
    state: AlertState


class BedView(PatientStatus):
    """`alerts` has the unacknowledged first. `excluded` lists the conditions that a clinician has excluded.

    `sepsis` is the 6-hour risk, and `trail` its hourly history.
    """

    profile: Profile
    profile_source: ProfileSource
    alerts: list[BedAlertView]
    excluded: list[str]
    sepsis: float | None
    trend: Literal["rising", "steady", "falling"] | None
    trail: list[float | None]


class WardView(UnitSelection):
    beds: list[BedView]


class PatientSearchView(TypedDict):
    """`has_more`: further patients match, so `query` needs to be more specific."""

    query: str
    patients: list[PatientIdentity]
    has_more: bool
