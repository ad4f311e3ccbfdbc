"""The order of unread studies, as pure functions shared by the board, the events and the simulation."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from tocsin.domain.policy.model import Policy
from tocsin_schemas.events import Priority, Tier


class UnreadStudy(Protocol):
    @property
    def arrived(self) -> float: ...

    @property
    def tier(self) -> Tier: ...

    @property
    def urgency(self) -> float | None: ...


def compute_urgency(scores: Mapping[str, float], order_priority: str, acuity: float, policy: Policy) -> float:
    """The expected cost of a delay. Scores below their thresholds count too, which advances false negatives."""
    rules = policy.worklist
    findings_weight = sum(
        getattr(rules.weights, rule.priority) * scores.get(name, 0) for name, rule in policy.findings.items()
    )
    return round(
        findings_weight + rules.urgent_order_weight * (order_priority == "urgent") + rules.patient_weight * acuity, 3
    )


def find_top_finding(scores: Mapping[str, float], policy: Policy) -> str | None:
    """Return the finding that adds the most to a study's urgency."""
    weights = policy.worklist.weights
    return max(scores, key=lambda name: getattr(weights, policy.findings[name].priority) * scores[name], default=None)


def has_critical_finding(positive_findings: Iterable[str], policy: Policy) -> bool:
    return any(policy.findings[name].priority is Priority.CRITICAL for name in positive_findings)


def get_tier(order_priority: str, positive_findings: Iterable[str], policy: Policy) -> Tier:
    """The tier on arrival, before the study can become overdue."""
    is_critical = has_critical_finding(positive_findings, policy)
    return "stat" if order_priority == "stat" else "critical" if is_critical else "routine"


def sort_studies[Study: UnreadStudy](studies: Iterable[Study], overdue_before: float) -> list[Study]:
    """STAT orders, critical findings, then overdue studies, each oldest first. The remainder sort by urgency.

    Among the remainder, a study without scores keeps the index that it has in order of arrival.
    """
    stat, critical, overdue, routine = list[Study](), list[Study](), list[Study](), list[Study]()
    for study in sorted(studies, key=lambda study: study.arrived):
        is_overdue = study.arrived <= overdue_before
        (
            stat
            if study.tier == "stat"
            else critical
            if study.tier == "critical"
            else overdue
            if is_overdue
            else routine
        ).append(study)
    by_urgency = iter(
        sorted((study for study in routine if study.urgency is not None), key=lambda study: -(study.urgency or 0))
    )
    return [*stat, *critical, *overdue, *(study if study.urgency is None else next(by_urgency) for study in routine)]
