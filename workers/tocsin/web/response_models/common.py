"""Response models that several subjects share."""

from datetime import datetime
from typing import Literal, TypedDict

from tocsin_schemas.events import RiskStatus


class PatientIdentity(TypedDict):
    """`patient` is AUTHORITY/ID, `age` is in years, and `status` is that of the encounter."""

    patient: str
    name: str | None
    born: str | None
    age: int | None
    sex: str | None
    location: str | None
    status: str
    comfort_care: bool


class VitalSignView(TypedDict):
    value: float | None
    time: datetime
    age_s: float
    is_stale: bool


class PatientStatus(PatientIdentity):
    """`age_s` and `is_stale` are those of the newest vital sign. A temperature counts only if there is no other.

    Here `comfort_care` is also true in a unit that is set to it. `news2_time` is that of the score's newest value.
    """

    comfort_care_source: Literal["patient", "unit"] | None
    vitals: dict[str, VitalSignView]
    is_stale: bool
    age_s: float | None
    risk_status: RiskStatus
    news2: int | None
    news2_is_partial: bool
    news2_time: datetime | None


class UnitSelection(TypedDict):
    """`unacknowledged` counts the patients with an unacknowledged alert in every unit. "" is those without a unit."""

    unit: str | None
    units: list[str]
    unacknowledged: dict[str, int]


class CommandResponse(TypedDict):
    """`applied` is false, with status 202, if the command is stored but still queued."""

    applied: bool
