"""Recomputes the decision that raised an alert from the stored inputs, and compares it with the audit trail."""

import math
from datetime import datetime
from typing import Any, NamedTuple

from tocsin.adapters.inference.base import Inference
from tocsin.adapters.inference.risk import fetch_model_metadata
from tocsin.common.errors import SetupError
from tocsin.domain.alerts.alert import Alert, Evidence
from tocsin.domain.alerts.assessment import ScoringMode
from tocsin.domain.alerts.transitions import SignalState, compute_alert_id
from tocsin.domain.patients.facts import StoredFact
from tocsin.domain.patients.risk_heads import select_heads, split_versions
from tocsin.domain.policy.model import Policy
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.risk.evaluator import RiskEvaluator, require_same_model
from tocsin.store.audit_queries import iterate_audit_entries
from tocsin.store.audit_replay import load_alert, load_stored_facts
from tocsin.store.charts import load_merge_groups
from tocsin.store.database import Database
from tocsin.store.policies import load_policy
from tocsin.tools.audit_replay.inputs import InputVerifier

# Scores vary slightly with the hardware and the batch size.
_TOLERANCE = {"film": 5e-3, "model": 1e-4}


class _RaisingDecision(NamedTuple):
    patient: str
    facts: list[StoredFact]
    """In decision order. The last one raised the alert."""
    decision: dict[str, Any]


def _find_raising_decision(database: Database, alert: Alert, rows: list[dict[str, Any]]) -> _RaisingDecision:
    with database.read() as transaction:
        members = load_merge_groups(transaction, [alert.patient])[alert.patient]
        facts_by_id = {stored.id: stored for stored in load_stored_facts(transaction, members)}
    decided_facts: dict[int, StoredFact] = {}
    for decision in (row["detail"] for row in rows if row["kind"] == "decision"):
        if stored := facts_by_id.get(decision["fact"]):
            decided_facts[stored.id] = stored
            for patient in members if alert.condition in decision["decisions"] else ():
                if compute_alert_id(alert.condition, patient, stored.key) == alert.id:
                    return _RaisingDecision(patient, list(decided_facts.values()), decision)
    raise SetupError("the fact that raised this alert is not stored, or the audit trail has no decision for it")


def _recompute_evidence(
    raising_decision: _RaisingDecision, condition: str, policy: Policy, inference: Inference
) -> Evidence | None:
    model_metadata = fetch_model_metadata(inference) if condition in policy.risks else None
    evaluator = RiskEvaluator(policy, model_metadata, ScoringMode.UNBOUNDED if model_metadata else ScoringMode.DISABLED)
    group, (*earlier_facts, last_fact) = evaluator.add_group(), raising_decision.facts
    for stored in earlier_facts:
        group.apply_fact(stored)
    assessments = evaluator.assess_fact(group, last_fact)
    if model_metadata:
        require_same_model(model_metadata, evaluator.score(inference))
    signals = []
    for assessment in assessments:
        if assessment.trigger.patient == raising_decision.patient:
            signals += assessment.signals
            if scoring := assessment.scoring:
                heads = select_heads(model_metadata, policy.promoted_risk_model)
                signals += scoring.build_signals(scoring.build_summary(heads), heads, assessment.policy)
    present_signals = (
        signal for signal in signals if signal.condition == condition and signal.state is SignalState.PRESENT
    )
    return next((signal.evidence for signal in present_signals if not signal.reason), None)


def _find_differences(alert: Alert, evidence: Evidence, decision: dict[str, Any], priority: str | None) -> list[str]:
    differences = [] if priority in (None, evidence.priority) else [f"the recorded priority is {priority}"]
    recorded_scores = [
        score for name, score in decision.get("scores", {}).items() if name.partition(".")[0] == alert.condition
    ]
    if (
        recorded_scores
        and evidence.kind != "values"
        and evidence.model_version not in split_versions(decision["model"])
    ):
        differences.append(f"the recorded model version is {decision['model']}; configure that model")
    elif recorded_scores and evidence.kind in ("film", "model"):
        score = evidence.score or 0
        if not any(
            math.isclose(recorded_score, score, abs_tol=_TOLERANCE[evidence.kind]) for recorded_score in recorded_scores
        ):
            differences.append(f"the recorded score is {recorded_scores[0]}")
    return differences


def replay_alert(context: PipelineContext, alert_id: str) -> dict[str, Any]:
    with context.database.read() as transaction:
        if (alert := load_alert(transaction, alert_id)) is None:
            raise SetupError("there is no alert with that id")
    rows = list(iterate_audit_entries(context.database, context.settings, alert.patient, None))
    raising_decision = _find_raising_decision(context.database, alert, rows)
    version, last_fact = raising_decision.decision["policy"], raising_decision.facts[-1]
    with context.database.read() as transaction:
        policy = load_policy(transaction, version)
    arrivals = {
        row["input_id"]: (row["detail"]["hash"], datetime.fromisoformat(row["time"]).timestamp())
        for row in rows
        if row["kind"] == "input" and "hash" in row["detail"]
    }
    verifier = InputVerifier(context, raising_decision.facts, arrivals)
    if policy is None:
        policy = context.settings.policy
        verifier.differences.append(f"policy {version} is not stored, so the current policy was used")
    for stored in raising_decision.facts:
        verifier.verify_fact(stored)
    raising_decision.facts[-1] = verifier.rescore_fact(last_fact, policy)
    evidence = _recompute_evidence(raising_decision, alert.condition, policy, context.inference)
    # An alert that was deferred during a backlog was first published under a later input.
    alert_details = (row["detail"] for row in rows if row["kind"] == "alert" and row["input_id"] == last_fact.input_id)
    priority = next((detail["priority"] for detail in alert_details if detail["event"] == f"{alert.id}-1"), None)
    differences = list(dict.fromkeys(verifier.differences))
    differences += (
        _find_differences(alert, evidence, raising_decision.decision, priority)
        if evidence
        else ["the recomputation raises no alert"]
    )
    return {
        "alert_id": alert.id,
        "ok": not differences,
        "patient": raising_decision.patient,
        "condition": alert.condition,
        "priority": evidence and evidence.priority,
        "reason": evidence and evidence.text,
        "score": evidence and evidence.score,
        "model_version": evidence and evidence.model_version,
        "policy_version": version,
        "input_id": last_fact.input_id,
        "inputs_read_again": len(verifier.reparsed_ids),
        "inputs_no_longer_kept": len(verifier.purged_ids),
        "differences": differences,
    }
