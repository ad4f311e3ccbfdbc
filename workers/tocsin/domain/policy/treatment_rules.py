"""The settings of the rules that use a patient's treatment. docs/treatment.md describes them."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from tocsin.common.config_model import ConfigModel
from tocsin_schemas.events import Priority

_Hours = Annotated[float, Field(ge=1, le=24)]


class SofaRule(ConfigModel, frozen=True):
    enabled: bool = True
    priority: Priority = Priority.MEDIUM
    rise: int = Field(default=2, ge=1)
    """A rise in 24 hours by this many points, in at least two organs, raises a low alert."""
    major_rise: int = Field(default=5, ge=1)
    """From this rise on, the alert has `priority`, unless one organ accounts for all but one point."""


class VasopressorRule(ConfigModel, frozen=True):
    """Doses are norepinephrine equivalents in ug/kg/min."""

    enabled: bool = True
    priority: Priority = Priority.HIGH
    window_hours: _Hours = 6
    min_dose: PositiveFloat = 0.25
    rise: PositiveFloat = 0.15
    ratio: float = Field(default=2, ge=1)


class OxygenationRule(ConfigModel, frozen=True):
    enabled: bool = True
    priority: Priority = Priority.HIGH
    window_hours: _Hours = 24
    min_fio2: float = Field(default=60, ge=21, le=100)
    fio2_rise: PositiveFloat = 20
    min_peep: PositiveFloat = 12
    peep_rise: PositiveFloat = 5
    max_pf_ratio: PositiveFloat = 200
    pf_fall_percent: float = Field(default=50, gt=0, lt=100)


class TamponadeRule(ConfigModel, frozen=True):
    """Pressures are in mmHg."""

    enabled: bool = True
    priority: Priority = Priority.CRITICAL
    min_drainage_ml_per_hour: PositiveFloat = 100
    drainage_fall_percent: float = Field(default=80, gt=0, le=100)
    min_cvp: PositiveFloat = 14
    cvp_rise: PositiveFloat = 5
    max_mean_bp: PositiveFloat = 70
    mean_bp_fall: PositiveFloat = 10
