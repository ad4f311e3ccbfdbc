"""Captures the effect of one fact on one patient, so that it can be decided after the batch's single model call."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial

from tocsin.common.clock import HOUR_S
from tocsin.domain.alerts import news2, value_signals
from tocsin.domain.alerts.bleeding import MEASUREMENTS as BLEEDING_MEASUREMENTS
from tocsin.domain.alerts.critical_values import build_critical_value_signals
from tocsin.domain.alerts.document_assessment import assess_documents
from tocsin.domain.alerts.rule_context import RuleContext
from tocsin.domain.alerts.suppression import get_vitals_suppression
from tocsin.domain.alerts.transitions import Signal, Trigger
from tocsin.domain.alerts.treatment_signals import (
    TREATMENT_MEASUREMENTS,
    build_treatment_signals,
    find_exclusions,
    find_lifted_exclusions,
)
from tocsin.domain.alerts.unit_profile import resolve_profile
from tocsin.domain.patients.chart import Chart, is_younger
from tocsin.domain.patients.chart_updater import ChartChange
from tocsin.domain.patients.encounter import Encounter, get_unit
from tocsin.domain.patients.facts import ImageScores, NoteScores, Observation, PatientMerge, StoredFact
from tocsin.domain.patients.risk_heads import HeadSelection
from tocsin.domain.patients.risk_summary import RiskSummary, build_risk_summary
from tocsin.domain.patients.timeline import Step
from tocsin.domain.policy.model import Policy
from tocsin.domain.policy.profiles import Profile
from tocsin.domain.treatment.support import SEDATION_MEASUREMENTS, is_sedated
from tocsin_schemas.events import RiskStatus
from tocsin_schemas.vocabulary import MIN_ADULT_AGE_YEARS

_NEWS2_MIN_AGE_YEARS = 16
_NEWS2_TRIGGERS = news2.MEASUREMENTS | SEDATION_MEASUREMENTS
_KDIGO_MEASUREMENTS = ("creatinine", "urine_output", "weight")


class ScoringMode(Enum):
    """Which steps of the risk model an assessment plans."""

    BOUNDED = auto()
    """Scoring that needs many steps is deferred, so that the fact's rule alerts are not delayed."""
    UNBOUNDED = auto()
    DISABLED = auto()
    """The model is unavailable. Rules still run, and scoring is deferred."""


@dataclass(slots=True)
class Scoring:
    """The inputs of one risk update. `step` has no outputs until the model has been called."""

    step: Step | None
    unscored_status: RiskStatus
    """The status to report if the model gives no risk."""
    time: float | None
    """The time of the newest value."""
    values: list[Observation]
    """The basis of a model alert: the values that the fact added, or else the newest ones."""
    latest: dict[str, Observation]
    suppression: str
    news2: news2.Score | None

    @property
    def is_deferred(self) -> bool:
        return self.unscored_status == "not_scored"

    def build_summary(self, heads: HeadSelection) -> RiskSummary:
        return build_risk_summary(self.step, heads, self._get_latest_value, self.unscored_status)

    def _get_latest_value(self, name: str) -> float | None:
        return self.latest[name].value if name in self.latest else None

    def build_signals(self, summary: RiskSummary, heads: HeadSelection, policy: Policy) -> list[Signal]:
        if self.is_deferred or not heads.live:
            return []
        return [
            value_signals.build_risk_signal(
                outcome,
                summary,
                self.values,
                self.latest,
                self.time or 0,
                self.suppression,
                heads.versions_by_outcome.get(outcome, ""),
                policy,
            )
            for outcome in policy.risks
        ]


@dataclass(slots=True)
class Assessment:
    stored: StoredFact
    trigger: Trigger
    policy: Policy
    """The policy of the patient's unit."""
    is_comfort_care: bool
    chart: Chart
    """Not a copy: its observations and encounter may include later facts of the batch."""
    encounter: Encounter
    location: str | None
    has_ended: bool
    has_begun: bool
    notice: str | None
    profile: Profile = "ward"
    has_changed_unit: bool = False
    members: frozenset[str] | None = None
    """After a merge or an unlink: every identifier of this patient."""
    signals: list[Signal] = field(default_factory=list)
    effective_sources: dict[str, set[str]] | None = None
    """For each condition, the images and documents that still support it. None if they cannot have changed."""
    denied_sources: dict[str, set[str]] | None = None
    """For each condition, the images whose final report denies it."""
    scoring: Scoring | None = None
    exclusions: Mapping[str, str] = field(default_factory=dict)
    """The reason code of each condition that must not alert for this patient."""


def _find_changed_measurements(stored: StoredFact, change: ChartChange, has_unit_policies: bool) -> set[str]:
    chart, previous_encounter = change.updater.chart, change.previous_encounter
    latest, is_reprocessed = chart.observations.latest, stored.is_reprocessed
    # A reprocessed value triggers no rule if a later value has superseded it.
    names = {
        value.name for value in change.values.added.values() if not is_reprocessed or latest.get(value.name) == value
    }
    names.update(name for name, _ in change.values.withdrawn)
    # The new unit may have other thresholds.
    if change.needs_reevaluation or (
        has_unit_policies and get_unit(chart.encounter.location) != get_unit(previous_encounter.location)
    ):
        names |= latest.keys()
    if chart.encounter.procedures != previous_encounter.procedures:
        names |= latest.keys() & BLEEDING_MEASUREMENTS
    return names


def _plan_scoring(change: ChartChange, is_adult: bool, mode: ScoringMode) -> tuple[Step | None, RiskStatus]:
    """Returns the open hour's step, and the status to report if there is no risk."""
    updater = change.updater
    if not is_adult:
        return None, "not_adult"
    if mode is ScoringMode.DISABLED:
        return None, "not_scored"
    if updater.chart.observations.open_hour is None:
        return None, "too_little_data"
    step = updater.plan_inline_steps(change) if mode is ScoringMode.BOUNDED else updater.plan_all_steps()
    return step, "too_little_data" if step else "not_scored"


def _assess_news2(assessment: Assessment, sent: float, *, is_triggered: bool) -> news2.Score | None:
    """Returns the score to display, which a child has none of. With `is_triggered`, also adds its signal."""
    chart, policy, latest = assessment.chart, assessment.policy, assessment.chart.observations.latest
    sedation_check = partial(is_sedated, chart.observations) if chart.observations.samples else None
    score = news2.compute_news2(latest, policy.news2.valid_hours * HOUR_S, sedation_check)
    time = score.time if score else sent
    has_news2 = not is_younger(chart, _NEWS2_MIN_AGE_YEARS, time)
    if policy.news2.enabled and is_triggered:
        suppression = get_vitals_suppression(chart.encounter, time, sent, has_news2)
        signal = value_signals.build_news2_signal(score, latest, suppression, policy, assessment.profile)
        assessment.signals.append(signal)
    return score if has_news2 else None


def _assess_values(assessment: Assessment, change: ChartChange, changed_names: set[str], mode: ScoringMode) -> None:
    chart, stored, policy = assessment.chart, assessment.stored, assessment.policy
    latest, added_values = chart.observations.latest, list(change.values.added.values())
    sent = stored.received if stored.is_reprocessed else stored.fact.sent
    assessment.signals += build_critical_value_signals(changed_names, chart, added_values, sent, policy)
    newest_time = chart.newest_value_time if latest else None
    time = sent if newest_time is None else newest_time
    score = _assess_news2(assessment, sent, is_triggered=not changed_names.isdisjoint(_NEWS2_TRIGGERS))
    is_adult = not is_younger(chart, MIN_ADULT_AGE_YEARS, time)
    if policy.kdigo.enabled and not changed_names.isdisjoint(_KDIGO_MEASUREMENTS):
        assessment.signals.append(value_signals.build_kdigo_signal(chart, sent, is_adult, policy))
    if chart.observations.samples or not changed_names.isdisjoint(TREATMENT_MEASUREMENTS):
        is_new_hour = change.previous_open_hour != chart.observations.open_hour
        context = RuleContext(chart, policy, sent, is_adult)
        assessment.signals += build_treatment_signals(changed_names, context, is_new_hour)
    step, unscored_status = _plan_scoring(change, is_adult, mode)
    values = added_values or [value for value in latest.values() if value.time == newest_time]
    suppression = get_vitals_suppression(chart.encounter, time, sent, is_adult=True)
    assessment.scoring = Scoring(step, unscored_status, newest_time, values, dict(latest), suppression, score)


def _assess_documents(assessment: Assessment, change: ChartChange) -> None:
    signals, assessment.effective_sources, assessment.denied_sources = assess_documents(
        assessment.stored.fact,
        change.updater.get_scores(),
        assessment.encounter,
        assessment.policy,
        needs_reevaluation=change.needs_reevaluation,
    )
    assessment.signals += signals


def _assess_lifted_exclusions(assessment: Assessment, change: ChartChange, conditions: set[str]) -> None:
    """Adds the signals of `conditions` alone, as a full evaluation would raise every resolved alert again."""
    complete = replace(assessment, signals=[])
    _assess_values(complete, change, set(assessment.chart.observations.latest), ScoringMode.DISABLED)
    _assess_documents(complete, replace(change, needs_reevaluation=True))
    pending = conditions - {signal.condition for signal in assessment.signals}
    assessment.signals += [signal for signal in complete.signals if signal.condition in pending]


def assess_change(stored: StoredFact, change: ChartChange, policy: Policy, mode: ScoringMode) -> Assessment:
    """Evaluate the rules and plan the model's steps. Call it before the next fact is folded into the chart."""
    updater, fact, previous_encounter = change.updater, stored.fact, change.previous_encounter
    chart, encounter = updater.chart, updater.chart.encounter
    unit_policy = policy.get_unit_policy(get_unit(chart.location))
    subject = fact.patient if fact.patient in updater.members else chart.patient
    assessment = Assessment(
        stored,
        Trigger(stored.key, chart.patient, subject, stored.received, change.values.withdrawn),
        unit_policy,
        chart.is_comfort_care or unit_policy.comfort_care,
        chart,
        encounter,
        chart.location,
        has_ended=encounter.ended is not None and encounter.status != previous_encounter.status,
        has_begun=encounter.since > previous_encounter.since,
        notice=change.notice,
        profile=resolve_profile(chart, encounter, policy, fact.sent).profile,
        has_changed_unit=get_unit(encounter.location) != get_unit(previous_encounter.location),
        members=frozenset(updater.members) if isinstance(fact, PatientMerge) else None,
    )
    if chart.annotations.diagnoses or chart.annotations.exclusions or "dialysis" in chart.observations.samples:
        assessment.exclusions = find_exclusions(chart, stored.received)
    lifted: set[str] | None = None
    if change.previous_annotations:
        lifted = find_lifted_exclusions(chart, change.previous_annotations, stored.received)
        change.needs_rescoring |= bool(chart.observations.latest and lifted & unit_policy.risks.keys())
    changed_names = _find_changed_measurements(stored, change, bool(policy.units))
    if changed_names or change.values.added or change.needs_rescoring:
        _assess_values(assessment, change, changed_names, mode)
    if (
        encounter is not previous_encounter
        and chart.observations.latest
        and changed_names.isdisjoint(_NEWS2_TRIGGERS)
        and resolve_profile(chart, previous_encounter, policy, fact.sent).profile != assessment.profile
    ):
        _assess_news2(assessment, fact.sent, is_triggered=True)
    if change.needs_reevaluation or isinstance(fact, NoteScores | ImageScores):
        _assess_documents(assessment, change)
    if lifted:
        _assess_lifted_exclusions(assessment, change, lifted)
    return assessment
