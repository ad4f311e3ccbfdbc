"""Response models of X-rays and their findings."""

from datetime import datetime
from typing import TypedDict

from tocsin_schemas.events import Change


class HeatMapView(TypedDict):
    """The `heat_map` of alert events, plus `across`: the peak, from the patient's right (0) to their left (1)."""

    width: int
    height: int
    region: tuple[int, int, int, int]
    grid: list[list[int]]
    peak: tuple[int, int]
    across: float


class FindingView(TypedDict):
    """`change` is relative to the patient's prior image. `is_denied`: the final report denies a positive."""

    name: str
    score: float
    is_positive: bool
    is_denied: bool
    change: Change | None
    heat_map: HeatMapView | None


class ImageView(TypedDict):
    study_uid: str
    sop_uid: str
    time: datetime
    findings: list[FindingView]


class GroundingView(TypedDict):
    """If the model cannot assess the phrase, `is_unfamiliar` is true, and `score` and `heat_map` are null.

    `reason` then says why, and `nearest` lists findings that it can assess.
    """

    patient: str
    phrase: str
    score: float | None
    heat_map: HeatMapView | None
    is_unfamiliar: bool
    reason: str | None
    nearest: list[str]
