"""Promotes a candidate model and rolls it back. Running workers apply either between two batches."""

from collections.abc import Iterator, Mapping
from typing import Any

from tocsin.adapters.inference.base import Inference
from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
from tocsin.adapters.inference.risk import fetch_model_metadata
from tocsin.common.clock import format_iso
from tocsin.common.errors import SetupError
from tocsin.config.candidate import ModelKind
from tocsin.domain.policy.model import Policy
from tocsin.domain.policy.rules import ModelCondition
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.model_monitoring.coverage import describe_unserved_risks
from tocsin.pipeline.promotions import is_promotion_effective, promote_settings
from tocsin.store import model_monitoring
from tocsin.store.model_monitoring import Promotion
from tocsin_schemas.tensors import IMAGING_CANDIDATE


def _fetch_candidate_version(context: PipelineContext, kind: ModelKind) -> str | None:
    if kind == "risk":
        return next(iter(fetch_model_metadata(context.inference).candidate_heads.values()), None)
    if context.settings.models.imaging_candidate is None:
        return None
    return create_image_client(context.inference, IMAGING_CANDIDATE).embed_prompts({}).space.version


def _find_lost_pages(live: Mapping[str, ModelCondition], promoted: Mapping[str, ModelCondition]) -> Iterator[str]:
    for name, rule in live.items():
        if rule.calibrated and not (name in promoted and promoted[name].calibrated):
            yield f"{name} would stop paging, as the candidate's calibration does not have enough evidence for it"


def _find_risk_gaps(inference: Inference, live: Policy, promoted: Policy) -> Iterator[str]:
    yield from describe_unserved_risks(inference, promoted)
    outcomes = {head.partition(".")[0] for head in fetch_model_metadata(inference).candidate_heads}
    for name in sorted(outcomes & promoted.risks.keys()):
        if promoted.risks[name].made_for != promoted.promoted_risk_model:
            yield f"{name} has no threshold for the candidate"
    yield from _find_lost_pages(live.risks, promoted.risks)


def _find_imaging_gaps(inference: Inference, live: Policy, promoted: Policy) -> Iterator[str]:
    scorer = FindingScorer(create_image_client(inference, IMAGING_CANDIDATE), promoted.findings)
    for name, rule in promoted.findings.items():
        if refusal := scorer.prompts.refusals.get(name):
            yield f"{name}: {refusal.format_message()}"
        elif rule.get_threshold(name, scorer.version).is_stale:
            yield f"{name} has no calibration for the candidate"
    yield from _find_lost_pages(live.findings, promoted.findings)


def _find_unit_thresholds(policy: Policy, key: str, conditions: Mapping[str, Any]) -> Iterator[str]:
    for unit, overrides in policy.units.items():
        for name, rule in overrides.get(key, {}).items():
            if name in conditions and not rule.keys().isdisjoint(("threshold", "clear_below")):
                yield f"units.{unit}.{key}.{name} has a threshold of its own, which was chosen for the live model"


def _audit_change(verb: str, promotion: Promotion, username: str) -> AuditEntry:
    detail = {"verb": verb, "by": username, "kind": promotion.kind, "model": promotion.model_version}
    return AuditEntry("action", None, None, detail)


def promote_candidate(context: PipelineContext, kind: ModelKind, username: str) -> Promotion:
    """`context` has the settings as configured. Raises SetupError if any alert or page would be lost."""
    settings = context.settings
    if (version := _fetch_candidate_version(context, kind)) is None:
        raise SetupError(f"no {kind} candidate is served; set models.{kind}_candidate, and restart the model server")
    if not is_promotion_effective(settings, kind, version):
        raise SetupError(
            f"the settings have no thresholds for the candidate {version}; "
            f"run `tocsin calibrate {kind} --candidate`, and add its file to `include`"
        )
    key, find_gaps = ("risks", _find_risk_gaps) if kind == "risk" else ("findings", _find_imaging_gaps)
    gaps = [
        *find_gaps(context.inference, settings.policy, promote_settings(settings, kind, version).policy),
        *_find_unit_thresholds(settings.policy, key, getattr(settings.candidate, key)),
    ]
    if gaps:
        raise SetupError(f"the candidate {version} was not promoted: {'; '.join(gaps)}")
    promotion = Promotion(kind, version, context.clock.now(), username)
    with context.database.write() as transaction:
        model_monitoring.save_promotion(transaction, promotion)
        context.audit_log.append(transaction, [_audit_change("promote_model", promotion, username)])
    return promotion


def roll_back_promotion(context: PipelineContext, kind: ModelKind, username: str) -> Promotion:
    """It needs no model, so it works while the promoted one is failing."""
    with context.database.write() as transaction:
        if (promotion := model_monitoring.load_promotions(transaction).get(kind)) is None:
            raise SetupError(f"no {kind} model is promoted")
        model_monitoring.delete_promotion(transaction, kind)
        context.audit_log.append(transaction, [_audit_change("roll_back_model", promotion, username)])
    return promotion


def list_model_roles(context: PipelineContext) -> list[dict[str, Any]]:
    """Return a row for each served risk and image model. `context` has the settings as configured."""
    with context.database.read() as transaction:
        promotions = model_monitoring.load_promotions(transaction)
    metadata = fetch_model_metadata(context.inference)
    models: list[tuple[ModelKind, str, bool, list[str]]] = [
        ("risk", version, is_candidate, sorted({head.partition(".")[0] for head in heads if heads[head] == version}))
        for is_candidate, heads in ((False, metadata.heads), (True, metadata.candidate_heads))
        for version in dict.fromkeys(heads.values())
    ]
    findings = sorted(context.settings.policy.findings)
    models.append(("imaging", create_image_client(context.inference).embed_prompts({}).space.version, False, findings))
    if candidate_version := _fetch_candidate_version(context, "imaging"):
        models.append(("imaging", candidate_version, True, findings))
    promoted_conditions = {
        kind: conditions
        for kind, version, is_candidate, conditions in models
        if is_candidate
        and kind in promotions
        and promotions[kind].model_version == version
        and is_promotion_effective(context.settings, kind, version)
    }
    rows = []
    for kind, version, is_candidate, conditions in models:
        live = [name for name in conditions if (name in promoted_conditions.get(kind, ())) == is_candidate]
        promotion = promotions[kind] if is_candidate and live else None
        rows.append(
            {
                "kind": kind,
                "version": version,
                "live": live,
                "shadow": [name for name in conditions if name not in live],
                "promoted": promotion and f"{format_iso(promotion.time)} by {promotion.username}",
            }
        )
    return rows
