"""The settings of each kind of condition, of the alert lifecycle and of the worklist."""

import hashlib
import math
from functools import cached_property, lru_cache
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, PositiveFloat, StringConstraints, field_validator, model_validator

from tocsin.common.config_model import ConfigModel, create_optional_field, deep_merge
from tocsin.domain.policy.defaults import ICU_MIN_PAGE_PRIORITIES
from tocsin_models.imaging.calibration import Calibration, build_calibration_key
from tocsin_models.imaging.embeddings import Prompts, compute_sigmoid
from tocsin_schemas.events import Priority

Probability = Annotated[float, Field(gt=0, le=1)]
ConditionName = Annotated[str, StringConstraints(pattern=r"^\w[\w -]{0,62}$")]
Prompt = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class ModelCondition(ConfigModel, frozen=True):
    priority: Priority = Priority.MEDIUM
    enabled: bool = True
    calibrated: bool = False
    """Whether the site has validated the threshold on its own data. If not, the alert stays in shadow mode."""


class RiskRule(ModelCondition, frozen=True):
    horizon: str = "6h"
    threshold: Probability
    clear_below: Probability | None = None
    """Defaults to 0.6 times `threshold`."""
    made_for: str | None = None
    """The model version that `threshold` was chosen for. With any other version, the alert stays in shadow mode."""

    @model_validator(mode="after")
    def _validate_clear_below(self) -> Self:
        if (self.clear_below or 0) > self.threshold:
            raise ValueError("clear_below must not be above threshold")
        return self


class FindingThreshold(NamedTuple):
    """The calibration that converts one model's logits for a finding into scores, and the score that alerts."""

    calibration: Calibration | None
    threshold: float
    is_stale: bool
    """The configured calibration was fitted for another model version or other prompts."""

    def compute_probabilities(self, logits: Any) -> Any:
        return self.calibration.compute_probability(logits) if self.calibration else compute_sigmoid(logits)

    def compute_score(self, logit: float) -> float:
        return round(float(self.compute_probabilities(logit)), 6)


class Finding(ModelCondition, frozen=True):
    prompts: tuple[Prompt, ...] = ()
    """Defaults to the finding's name."""
    negative_prompts: tuple[Prompt, ...] = ()
    """Defaults to each prompt prefixed with "no"."""
    threshold: Probability | None = None
    """Defaults to the calibration's threshold, or to 0.5 without a calibration."""
    calibration: Calibration | None = None
    shadow_calibration: Calibration | None = create_optional_field(None)
    """That of the model in shadow, as one worker may score an image before a promotion that another has seen."""

    def build_prompts(self, name: str) -> Prompts:
        return Prompts.from_phrases(*(self.prompts or [name.replace("_", " ")]), absent=self.negative_prompts)

    def get_threshold(self, name: str, model_version: str | None) -> FindingThreshold:
        return _compute_threshold(self, name, model_version)

    def is_never_stable(self, name: str) -> bool:
        """Whether the finding alerts even if it is unchanged since a prior image."""
        return self.priority is Priority.CRITICAL or "pneumothora" in " ".join((name, *self.prompts)).lower()


@lru_cache(1024)
def _compute_threshold(rule: Finding, name: str, model_version: str | None) -> FindingThreshold:
    calibration, key = rule.calibration, build_calibration_key(model_version or "", rule.build_prompts(name))
    if calibration and calibration.made_for == key:
        return FindingThreshold(calibration, rule.threshold or calibration.threshold, is_stale=False)
    if rule.shadow_calibration and rule.shadow_calibration.made_for == key:
        return FindingThreshold(rule.shadow_calibration, rule.shadow_calibration.threshold, is_stale=False)
    return FindingThreshold(None, rule.threshold or 0.5, is_stale=calibration is not None)


class Complication(ModelCondition, frozen=True):
    priority: Priority = Priority.HIGH
    threshold: Probability = 0.9
    """The minimum similarity of a phrase to one of `prompts`."""
    prompts: tuple[Prompt, ...] = ()
    """Terms in addition to the bundled wordings. Without bundled wordings, it defaults to the complication's name."""
    supporting: bool = False
    """A mention is listed in its story, and raises no alert."""
    made_for: str | None = create_optional_field(None)
    """The model and query that were validated. With any others, the alert stays in shadow mode."""

    def build_calibration_key(self, model_version: str | None) -> str:
        return f"{model_version}/{hashlib.sha256(repr((self.prompts, self.threshold)).encode()).hexdigest()[:8]}"

    def is_stale(self, model_version: str | None) -> bool:
        return self.made_for is not None and self.made_for != self.build_calibration_key(model_version)


class News2Rule(ConfigModel, frozen=True):
    enabled: bool = True
    clear_below: int = Field(default=3, ge=1, le=5)
    valid_hours: float = Field(default=6, gt=0)
    worsening_points: int = create_optional_field(3, ge=1)


class KdigoRule(ConfigModel, frozen=True):
    enabled: bool = True
    urine: bool = True


class BleedingRule(ConfigModel, frozen=True):
    enabled: bool = True
    priority: Priority = Priority.CRITICAL
    rates_ml_per_hour: dict[PositiveFloat, PositiveFloat] = Field(default={1: 400, 2: 300, 4: 200})
    """Keyed by the averaging window in hours."""
    totals_ml: dict[Annotated[float, Field(gt=0, le=48)], PositiveFloat] = Field(default={4: 1000, 5: 1200, 24: 2000})
    """Keyed by the hours since the end of surgery."""
    clear_below_ml_per_hour: PositiveFloat = 100
    with_blood_loss_ml_per_hour: float = create_optional_field(200, gt=0)
    """This output in one hour alerts beside a haemoglobin fall of 2 g/dL or two units of red cells."""
    blood_loss_g_dl: float = create_optional_field(4, gt=0)
    """This fall in haemoglobin alerts by itself. Each unit of red cells counts as 1 g/dL."""


class IcuRule(ConfigModel, frozen=True):
    """What a unit with the `icu` profile shows without a page."""

    min_page_priority: dict[ConditionName, Priority] = Field(default={}, validate_default=True)
    repeat_hours: float = Field(default=48, ge=0)
    """How long a page covers a repeat of a score or stage, and a marginal vital sign needs a second reading."""
    page_odds_ratio: float = Field(default=4, ge=1)
    """A risk pages at this multiple of its threshold's odds."""

    @field_validator("min_page_priority", mode="before")
    @classmethod
    def _merge_defaults(cls, provided: Any) -> Any:
        return deep_merge(ICU_MIN_PAGE_PRIORITIES, provided)


class CriticalLimits(ConfigModel, frozen=True):
    """In the measurement's canonical unit."""

    low: float | None = None
    high: float | None = None
    priority: Priority = Priority.CRITICAL
    enabled: bool = True
    low_step: float | None = create_optional_field(None, gt=0)
    high_step: float | None = create_optional_field(None, gt=0)
    """With `low_step`: the further change that pages again. Each defaults to a tenth of its limit."""
    fall_percent: float | None = create_optional_field(None, gt=0, le=100)
    """A fall by this much from the highest value of the last 48 hours alerts too."""

    def get_low_step(self) -> float:
        return self.low_step or abs(self.low or 0) / 10 or 1

    def get_high_step(self) -> float:
        return self.high_step or abs(self.high or 0) / 10 or 1

    @cached_property
    def clear_range(self) -> tuple[float, float]:
        """The values that are at least half a step inside both limits."""
        return (
            -math.inf if self.low is None else self.low + self.get_low_step() / 2,
            math.inf if self.high is None else self.high - self.get_high_step() / 2,
        )


class Lifecycle(ConfigModel, frozen=True):
    route: str = "bedside"
    escalate_to: tuple[str, ...] = ("charge_nurse", "on_call_doctor")
    escalate_after_minutes: dict[Priority, PositiveFloat] = Field(default={Priority.CRITICAL: 5, Priority.HIGH: 15})
    longest_snooze_minutes: PositiveFloat = 240
    longest_critical_snooze_minutes: PositiveFloat = 30
    quiet_hours: float = Field(default=1, ge=0)
    model_quiet_hours: float = Field(default=6, ge=0)
    expire_after_hours: PositiveFloat = 48
    catch_up_after_s: PositiveFloat = 600
    """An input that is delayed by more than this is part of a backlog."""
    settle_s: float = Field(default=10, ge=0)
    """How long after a patient's last late input their deferred pages are sent."""
    longest_hold_s: float = Field(default=300, ge=0)

    @property
    def default_routes(self) -> tuple[str, ...]:
        return self.route, *self.escalate_to


class Weights(ConfigModel, frozen=True):
    critical: float = Field(default=100, ge=0)
    high: float = Field(default=6, ge=0)
    medium: float = Field(default=2, ge=0)
    low: float = Field(default=0.5, ge=0)


class Worklist(ConfigModel, frozen=True):
    longest_wait_minutes: PositiveFloat = 80
    weights: Weights = Weights()
    """The weight of a finding's probability, by its priority."""
    urgent_order_weight: float = Field(default=20, ge=0)
    patient_weight: float = Field(default=5, ge=0)
