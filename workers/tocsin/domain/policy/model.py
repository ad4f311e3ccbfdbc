"""The settings that determine alerts. Their hash is the policy version in events and the audit trail."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from tocsin.common.config_model import ConfigModel, create_optional_field, deep_merge
from tocsin.common.errors import format_validation_error
from tocsin.domain.patients.lookback import FALL_MEASUREMENTS
from tocsin.domain.policy.defaults import DEFAULTS, STORIES
from tocsin.domain.policy.profiles import Profile
from tocsin.domain.policy.routing import NO_ROUTING, Routing
from tocsin.domain.policy.rules import (
    BleedingRule,
    Complication,
    ConditionName,
    CriticalLimits,
    Finding,
    IcuRule,
    KdigoRule,
    Lifecycle,
    ModelCondition,
    News2Rule,
    RiskRule,
    Worklist,
)
from tocsin.domain.policy.treatment_rules import OxygenationRule, SofaRule, TamponadeRule, VasopressorRule
from tocsin_schemas.events import Mode
from tocsin_schemas.vocabulary import MEASURES

_COMPLETE_CONTEXT = "complete"
_UNIT_OVERRIDABLE_KEYS = {
    "profile",
    "icu",
    "comfort_care",
    "lifecycle",
    "routing",
    "risks",
    "news2",
    "kdigo",
    "bleeding",
    "sofa",
    "vasopressors",
    "oxygenation",
    "tamponade",
    "critical_values",
    "findings",
    "complications",
}


class Policy(ConfigModel, frozen=True):
    mode: Mode = "shadow"
    profile: Profile | Literal["auto"] | None = Field(default="auto", exclude_if=lambda profile: profile is None)
    """None in a policy that was stored before profiles existed, which treated every unit as a ward."""
    icu: IcuRule = create_optional_field(IcuRule())
    risks: dict[ConditionName, RiskRule] = Field(default={}, validate_default=True)
    promoted_risk_model: str | None = create_optional_field(None)
    """The candidate of this version predicts its outcomes instead of the other models. A promotion sets it."""
    news2: News2Rule = News2Rule()
    kdigo: KdigoRule = KdigoRule()
    bleeding: BleedingRule = BleedingRule()
    sofa: SofaRule = create_optional_field(SofaRule())
    vasopressors: VasopressorRule = create_optional_field(VasopressorRule())
    oxygenation: OxygenationRule = create_optional_field(OxygenationRule())
    tamponade: TamponadeRule = create_optional_field(TamponadeRule())
    unverified_persist_s: float = Field(default=180, ge=0)
    crisis_persist_s: float = create_optional_field(30, ge=0)
    critical_values: dict[str, CriticalLimits] = Field(default={}, validate_default=True)
    findings: dict[ConditionName, Finding] = Field(default={}, validate_default=True)
    prior_film_days: float = Field(default=30, ge=0)
    complications: dict[ConditionName, Complication] = Field(default={}, validate_default=True)

    comfort_care: bool = False
    """Suppresses every alert, for example on a palliative unit."""
    lifecycle: Lifecycle = Lifecycle()
    routing: Routing = Field(default=Routing(), exclude_if=lambda routing: routing == NO_ROUTING)
    stories: dict[ConditionName, tuple[str, ...]] = STORIES
    worklist: Worklist = Worklist()
    units: dict[str, dict[str, Any]] = Field(default={})
    """Overrides for each unit, keyed by the first component of PV1-3."""

    @field_validator("risks", "critical_values", "findings", "complications", mode="before")
    @classmethod
    def _merge_defaults(cls, provided: Any, field: ValidationInfo) -> Any:
        """Merges `provided` into the defaults, so that adding one condition does not disable the others."""
        if field.context == _COMPLETE_CONTEXT and isinstance(provided, dict):
            return {name: rule for name, rule in provided.items() if rule != {"enabled": False}}
        return deep_merge(DEFAULTS[str(field.field_name)], provided)

    @field_validator("risks", "critical_values", "findings", "complications")
    @classmethod
    def _drop_disabled(cls, conditions: dict[str, Any]) -> dict[str, Any]:
        return {name: condition for name, condition in conditions.items() if condition.enabled}

    @field_validator("risks")
    @classmethod
    def _reject_mortality(cls, rules: dict[str, RiskRule]) -> dict[str, RiskRule]:
        if "mortality" in rules:
            raise ValueError("mortality is display-only and cannot raise alerts; remove risks.mortality")
        return rules

    @field_validator("critical_values")
    @classmethod
    def _validate_measurements(cls, limits: dict[str, CriticalLimits]) -> dict[str, CriticalLimits]:
        if unknown := sorted(limits.keys() - MEASURES.keys()):
            raise ValueError(f"{', '.join(unknown)}: unknown measurement; expected one of {', '.join(MEASURES)}")
        for name, rule in limits.items():
            if rule.fall_percent is not None and name not in FALL_MEASUREMENTS:
                raise ValueError(f"{name}: fall_percent applies only to {' and '.join(FALL_MEASUREMENTS)}")
        return limits

    @model_validator(mode="after")
    def _validate_units(self) -> Self:
        for unit, policy in self.unit_policies.items():
            if added := [
                name
                for kind in ("findings", "complications")
                for name in getattr(policy, kind)
                if name not in getattr(self, kind)
            ]:
                raise ValueError(
                    f"units.{unit}: {', '.join(added)} must also be configured for the site, or it is not scored"
                )
        return self

    @staticmethod
    def from_complete(values: dict[str, Any]) -> "Policy":
        """Loads the result of `dump_settings`, without merging in default conditions that were added since."""
        return Policy.model_validate({"profile": None, "routing": NO_ROUTING} | values, context=_COMPLETE_CONTEXT)

    def dump_settings(self) -> dict[str, Any]:
        """Returns settings that reproduce this policy, with each omitted default condition explicitly disabled."""
        settings = self.model_dump(mode="json") | {"routing": self.routing.model_dump(mode="json")}
        for kind, defaults in DEFAULTS.items():
            settings[kind] = {name: rule | {"enabled": False} for name, rule in defaults.items()} | settings[kind]
        return settings

    def _build_unit_policy(self, unit: str, overrides: dict[str, Any]) -> "Policy":
        if invalid_keys := sorted(overrides.keys() - _UNIT_OVERRIDABLE_KEYS):
            raise ValueError(f"units.{unit}: {', '.join(invalid_keys)} cannot be overridden for a unit")
        try:
            return Policy.from_complete(deep_merge(self.dump_settings() | {"units": {}}, overrides))
        except ValidationError as error:
            raise ValueError(f"units.{unit}: {format_validation_error(error)}") from None

    @cached_property
    def unit_policies(self) -> dict[str, "Policy"]:
        return {unit.casefold(): self._build_unit_policy(unit, overrides) for unit, overrides in self.units.items()}

    def get_unit_policy(self, unit: str) -> "Policy":
        return self.unit_policies.get(unit.casefold(), self)

    @cached_property
    def _story_by_condition(self) -> dict[str, str]:
        return {condition: name for name, conditions in self.stories.items() for condition in conditions}

    def get_story_name(self, condition: str) -> str:
        return self._story_by_condition.get(condition, condition)

    @cached_property
    def policy_version(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]

    def get_mode(self, condition: ModelCondition) -> Mode:
        return self.mode if condition.calibrated else "shadow"

    def get_positive_findings(self, scores: Mapping[str, float], model_version: str | None) -> list[str]:
        """The findings whose score reaches a threshold that the site has calibrated for `model_version`."""
        thresholds = {
            name: rule.get_threshold(name, model_version) for name, rule in self.findings.items() if rule.calibrated
        }
        return [
            name
            for name, threshold in thresholds.items()
            if not threshold.is_stale and scores.get(name, 0) >= threshold.threshold
        ]
