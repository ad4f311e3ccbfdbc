"""Response models of treatment, SOFA, diagnoses and exclusions."""

from datetime import datetime
from typing import Literal, TypedDict

from tocsin.domain.patients.facts import MedicationState


class InfusionView(TypedDict):
    """`rate` is in the unit that it was charted in. If it is 0, `time` is when the infusion stopped."""

    name: str
    rate: float
    unit: str
    time: datetime


class TransfusionView(TypedDict):
    """`volume_ml` is the total of 24 hours, and `time` is that of the last transfusion."""

    name: str
    volume_ml: float
    time: datetime


class MedicationView(TypedDict):
    name: str
    state: MedicationState
    dose: str
    route: str
    time: datetime


class TreatmentView(TypedDict):
    """As of `time`, the patient's newest value. `norepinephrine_equivalent` is in ug/kg/min."""

    time: datetime | None
    infusions: list[InfusionView]
    norepinephrine_equivalent: float | None
    norepinephrine_equivalent_is_partial: bool
    assumed_weight_kg: float | None
    ventilation: Literal["invasive", "non_invasive"] | None
    is_sedated: bool
    dialysis: Literal["chronic", "recent"] | None
    transfusions: list[TransfusionView]
    medications: list[MedicationView]


class OrganScoreView(TypedDict):
    points: int
    change: int | None
    text: str


class SofaView(TypedDict):
    """Each `change` is over 24 hours, and null without an earlier value."""

    total: int
    change: int | None
    organs: dict[str, OrganScoreView]
    missing: list[str]


class DiagnosisView(TypedDict):
    code: str
    system: str
    text: str
    source: Literal["visit", "problem_list"]


class ExclusionView(TypedDict):
    """A condition that does not alert for this patient. Only a clinician's exclusion has `reason`, `by` and `until`."""

    condition: str
    cause: str
    reason: str | None
    by: str | None
    until: datetime | None
