"""The input that the treatment rules share, and the construction of their signals."""

from collections.abc import Iterable, Set
from typing import NamedTuple

from tocsin.common.clock import HOUR_S
from tocsin.domain.alerts.alert import Evidence
from tocsin.domain.alerts.severity import Severity
from tocsin.domain.alerts.suppression import get_vitals_suppression
from tocsin.domain.alerts.transitions import Signal, SignalState
from tocsin.domain.patients.chart import Chart
from tocsin.domain.policy.model import Policy
from tocsin_schemas.events import Priority


class Finding(NamedTuple):
    text: str
    priority: Priority
    strength: float
    basis: Iterable[tuple[str, float]]
    severity: Severity
    score: float | None = None


class RuleContext(NamedTuple):
    chart: Chart
    policy: Policy
    sent: float
    is_adult: bool

    def build_present_signal(self, condition: str, time: float, finding: Finding, retention_hours: float) -> Signal:
        """`retention_hours` is how long an improvement must last before a return to the paged level pages again."""
        evidence = Evidence(
            source="values",
            kind="values",
            time=time,
            text=finding.text,
            priority=finding.priority,
            strength=min(1, finding.strength),
            score=finding.score,
            basis=tuple(finding.basis),
            severity=finding.severity,
        )
        suppression = get_vitals_suppression(self.chart.encounter, time, self.sent, self.is_adult)
        return Signal(
            condition,
            SignalState.PRESENT,
            suppression,
            evidence,
            self.policy.mode,
            retention_s=retention_hours * HOUR_S,
        )


def build_negative_signal(condition: str, time: float, measured_names: Set[str], *, is_clear: bool) -> Signal:
    state = SignalState.ABSENT if is_clear else SignalState.INDETERMINATE
    return Signal(condition, state, "below_threshold", time=time, measured_names=measured_names)


def build_missing_data_signal(condition: str) -> Signal:
    return Signal(condition, SignalState.INDETERMINATE, "too_little_data")
