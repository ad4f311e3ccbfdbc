"""Finds the enabled conditions that no served model can score, and that would therefore never alert."""

from collections.abc import Collection
from contextlib import suppress

from tocsin.adapters.inference.base import Inference, ModelUnavailable
from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
from tocsin.adapters.inference.risk import fetch_model_metadata
from tocsin.common.errors import SetupError
from tocsin.config.settings import Settings
from tocsin.domain.patients.risk_heads import select_heads
from tocsin.domain.policy.model import Policy
from tocsin.store.work_queue import Lane
from tocsin_models.common.config import BUNDLED_RISK_WEIGHTS
from tocsin_schemas.tensors import IMAGING, RISK


def _list_risk_heads(policy: Policy) -> set[str]:
    policies = (policy, *policy.unit_policies.values())
    return {f"{name}.{rule.horizon}" for variant in policies for name, rule in variant.risks.items()}


def describe_unserved_risks(inference: Inference, policy: Policy) -> list[str]:
    """Raises ModelUnavailable."""
    inference.check_ready(RISK)
    served_heads = [
        head.name for head in select_heads(fetch_model_metadata(inference), policy.promoted_risk_model).live
    ]
    return [
        f"no risk model predicts {head}; add one to models.risk_weights, choose a horizon among "
        f"{', '.join(served_heads)}, or set risks.{head.partition('.')[0]}.enabled = false"
        for head in sorted(_list_risk_heads(policy).difference(served_heads))
    ]


def _describe_unserved_findings(inference: Inference, policy: Policy) -> list[str]:
    inference.check_ready(IMAGING)
    refusals = FindingScorer(create_image_client(inference), policy.findings).prompts.refusals
    return [
        f"findings.{name}: {refusal.format_message()}; reword its prompts, or set enabled = false"
        for name, refusal in refusals.items()
    ]


def check_model_coverage(settings: Settings, inference: Inference, roles: Collection[str]) -> None:
    """Raise SetupError if a condition of `roles` has no model. A model that is unavailable is not checked."""
    policy, models, default_policy = settings.policy, settings.models, Policy()
    # The bundled models cover the default conditions, so they need not be loaded into this process for the check.
    has_own_risks = not _list_risk_heads(policy) <= _list_risk_heads(default_policy)
    has_own_findings = any(
        rule.prompts or name not in default_policy.findings for name, rule in policy.findings.items()
    )
    messages = []
    if Lane.RISK in roles and (has_own_risks or models.risk_weights != BUNDLED_RISK_WEIGHTS):
        with suppress(ModelUnavailable):
            messages += describe_unserved_risks(inference, policy)
    if Lane.IMAGING in roles and (has_own_findings or models.imaging != "bundled"):
        with suppress(ModelUnavailable):
            messages += _describe_unserved_findings(inference, policy)
    if messages:
        raise SetupError(f"an enabled condition has no model: {'. '.join(messages)}")
