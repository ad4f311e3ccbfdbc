"""Applies the stored promotions: the candidate model and its thresholds change roles with the live ones."""

from dataclasses import replace

from tocsin.adapters.inference.promotion import ExchangedImageModels
from tocsin.config.candidate import ModelKind
from tocsin.config.settings import Settings
from tocsin.domain.policy.model import Policy
from tocsin.pipeline.context import PipelineContext
from tocsin.store.database import Database
from tocsin.store.model_monitoring import Promotions, load_promotions


def read_promotions(database: Database) -> Promotions:
    with database.read() as transaction:
        return {kind: promotion.model_version for kind, promotion in load_promotions(transaction).items()}


def is_promotion_effective(settings: Settings, kind: ModelKind, model_version: str) -> bool:
    """False once the settings name another candidate or none, so that a promotion never applies to a later one."""
    has_model = kind == "risk" or settings.models.imaging_candidate is not None
    return has_model and settings.candidate.is_calibrated_for(settings.policy, kind, model_version)


def promote_settings(settings: Settings, kind: ModelKind, model_version: str) -> Settings:
    """Return `settings` with the candidate's thresholds in the policy, and the replaced ones as the candidate's."""
    key = "risks" if kind == "risk" else "findings"
    promoted_values = settings.candidate.build_policy(settings.policy, kind).dump_settings()
    if kind == "risk":
        promoted_values["promoted_risk_model"] = model_version
    live_rules = settings.policy.dump_settings()[key]
    replaced_rules = {name: live_rules[name] for name in getattr(settings.candidate, key) if name in live_rules}
    candidate = settings.candidate.model_copy(update={key: replaced_rules})
    return settings.model_copy(update={"policy": Policy.from_complete(promoted_values), "candidate": candidate})


def _add_shadow_calibrations(settings: Settings) -> Settings:
    """A calibration that is not validated is left out of a finding that pages, so that its scores cannot page."""
    values = settings.policy.dump_settings()
    for name, rule in settings.candidate.build_policy(settings.policy, "imaging").findings.items():
        live_rule = settings.policy.findings.get(name)
        is_allowed = live_rule and name in settings.candidate.findings and (rule.calibrated or not live_rule.calibrated)
        if is_allowed and rule.calibration:
            threshold = rule.threshold or rule.calibration.threshold
            values["findings"][name]["shadow_calibration"] = rule.calibration.model_dump() | {"threshold": threshold}
    return settings.model_copy(update={"policy": Policy.from_complete(values)})


def apply_promotions(context: PipelineContext, promotions: Promotions | None = None) -> PipelineContext:
    """`context` must have the settings as configured. `promotions` default to the stored ones."""
    settings, inference = context.settings, context.inference
    for kind, model_version in (read_promotions(context.database) if promotions is None else promotions).items():
        if is_promotion_effective(context.settings, kind, model_version):
            settings = promote_settings(settings, kind, model_version)
            inference = ExchangedImageModels(inference) if kind == "imaging" else inference
    if settings.models.imaging_candidate and settings.candidate.findings:
        settings = _add_shadow_calibrations(settings)
    return replace(context, settings=settings, inference=inference)
