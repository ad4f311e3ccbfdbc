"""The thresholds of the candidate models, which `tocsin calibrate --candidate` writes."""

from typing import Any, Literal

from pydantic import Field

from tocsin.common.config_model import ConfigModel, deep_merge
from tocsin.domain.policy.model import Policy
from tocsin_models.imaging.calibration import build_calibration_key

ModelKind = Literal["risk", "imaging"]


class CandidateSettings(ConfigModel, frozen=True):
    """Overrides of the policy's `risks` and `findings`, which apply to a candidate model only."""

    risks: dict[str, dict[str, Any]] = Field(default={})
    findings: dict[str, dict[str, Any]] = Field(default={})

    def build_policy(self, policy: Policy, kind: ModelKind) -> Policy:
        """Return `policy` with the thresholds of the candidate of `kind`. Raises ValidationError."""
        # A limit that was chosen for the live model's scores must not carry over.
        overrides = (
            {"risks": {name: {"clear_below": None} | rule for name, rule in self.risks.items()}}
            if kind == "risk"
            else {"findings": {name: {"threshold": None} | rule for name, rule in self.findings.items()}}
        )
        return Policy.from_complete(deep_merge(policy.dump_settings(), overrides))

    def is_calibrated_for(self, policy: Policy, kind: ModelKind, model_version: str) -> bool:
        if kind == "risk":
            return any(rule.get("made_for") == model_version for rule in self.risks.values())
        return any(
            rule.calibration
            and rule.calibration.made_for == build_calibration_key(model_version, rule.build_prompts(name))
            for name, rule in self.build_policy(policy, kind).findings.items()
            if name in self.findings
        )
