"""Estimates a risk's alerts and pages at other thresholds, by running the alert engine on its stored hourly scores."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tocsin.common.clock import HOUR_S
from tocsin.domain.alerts.assessment import Assessment
from tocsin.domain.alerts.engine import AlertEngine
from tocsin.domain.alerts.timing import compute_replay_timing
from tocsin.domain.alerts.transitions import Trigger
from tocsin.domain.alerts.unit_profile import resolve_profile
from tocsin.domain.alerts.value_signals import build_risk_signal
from tocsin.domain.patients.chart import Chart, HourlySnapshot
from tocsin.domain.patients.encounter import Encounter
from tocsin.domain.patients.facts import Observation, Results, Status, StoredFact
from tocsin.domain.patients.risk_summary import RiskDetail, RiskSummary
from tocsin.domain.policy.model import Policy
from tocsin.domain.policy.profiles import Profile
from tocsin.tools.detection import AlertPeriod, Page
from tocsin.tools.site_report.dataset import MAX_MONITORED_GAP_HOURS
from tocsin_schemas.events import AlertEvent

# The candidate thresholds are the scores that these fractions of all patient-hours reach.
_EXCEEDING_FRACTIONS = (0.4, 0.3, 0.2, 0.15, 0.1, 0.07, 0.05, 0.03, 0.02, 0.01, 0.005)
_NO_DETAIL = RiskDetail(None, False, ())


class SweepResult(NamedTuple):
    threshold: float
    alerts: list[AlertPeriod]
    pages: list[Page]


class _UnitRules(NamedTuple):
    policy: Policy
    profile: Profile


def split_stays(snapshots: Sequence[HourlySnapshot]) -> Iterator[Sequence[HourlySnapshot]]:
    start = 0
    for index in range(1, len(snapshots) + 1):
        if index == len(snapshots) or snapshots[index].hour - snapshots[index - 1].hour > MAX_MONITORED_GAP_HOURS:
            yield snapshots[start:index]
            start = index


def _build_assessment(chart: Chart, snapshot: HourlySnapshot, risk: str, rules: _UnitRules) -> Assessment:
    time, horizon = snapshot.hour * HOUR_S, rules.policy.risks[risk].horizon
    # An alert clears only once the measurement that it is based on is measured again.
    value = Observation("heart_rate", 0, time, Status.FINAL, time, "", "")
    head = f"{risk}.{horizon}"
    summary = RiskSummary("scored", {risk: {horizon: snapshot.risks.get(head)}}, {head: _NO_DETAIL}, {})
    signal = build_risk_signal(risk, summary, [value], {value.name: value}, time, "", "", rules.policy)
    stored = StoredFact(0, 0, str(time), time, Results((), patient=chart.patient, sent=time))
    return Assessment(
        stored,
        Trigger(stored.key, chart.patient, chart.patient, time, frozenset()),
        rules.policy,
        rules.policy.comfort_care,
        chart,
        chart.encounter,
        snapshot.unit,
        has_ended=False,
        has_begun=False,
        notice=None,
        profile=rules.profile,
        signals=[signal],
    )


def simulate_threshold(
    stays: Sequence[tuple[str, Sequence[HourlySnapshot]]], risk: str, threshold: float, policy: Policy
) -> SweepResult:
    @cache
    def get_unit_rules(unit: str) -> _UnitRules | None:
        unit_policy = policy.get_unit_policy(unit)
        if not (rule := unit_policy.risks.get(risk)):
            return None
        clear_below = rule.clear_below and rule.clear_below * threshold / rule.threshold
        changes = {
            "risks": {risk: rule.model_copy(update={"threshold": threshold, "clear_below": clear_below})},
            "lifecycle": unit_policy.lifecycle.model_copy(update={"escalate_to": ()}),
        }
        profile = resolve_profile(Chart(""), Encounter(location=unit), policy, 0).profile
        return _UnitRules(unit_policy.model_copy(update=changes), profile)

    result = SweepResult(threshold, [], [])
    for patient, snapshots in stays:
        engine, chart, is_open = AlertEngine((), None), Chart(patient), False
        for snapshot in snapshots:
            rules = get_unit_rules(snapshot.unit)
            if rules and (is_open or snapshot.risks.get(f"{risk}.{rules.policy.risks[risk].horizon}", 0) >= threshold):
                assessment = _build_assessment(chart, snapshot, risk, rules)
                engine.apply_assessment(
                    assessment, compute_replay_timing(assessment.stored, rules.policy, assessment.stored.received)
                )
                is_open = any(alert.is_open for alert in engine.changed_alerts.values())
        end_time = (snapshots[-1].hour + 1) * HOUR_S
        periods = (AlertPeriod.from_alert(alert, patient) for alert in engine.changed_alerts.values())
        result.alerts.extend(period._replace(ended=min(period.ended, end_time)) for period in periods)
        events = (message.event for message in engine.messages if isinstance(message.event, AlertEvent))
        result.pages.extend(Page.from_event(event, patient) for event in events if event.page)
    return result


def sweep_thresholds(
    snapshots: Mapping[str, Sequence[HourlySnapshot]], risk: str, policy: Policy
) -> Iterator[SweepResult]:
    """Each threshold applies on every unit. No other alert is open, so none covers a page."""
    rule = policy.risks[risk]
    head = f"{risk}.{rule.horizon}"
    stays = [(patient, stay) for patient, hours in snapshots.items() for stay in split_stays(hours)]
    if scores := [snapshot.risks[head] for _, stay in stays for snapshot in stay if head in snapshot.risks]:
        quantiles = np.quantile(scores, 1 - np.array(_EXCEEDING_FRACTIONS))
        for threshold in sorted({rule.threshold, *(float(f"{quantile:.2g}") for quantile in quantiles)} - {0}):
            yield simulate_threshold(stays, risk, threshold, policy)
