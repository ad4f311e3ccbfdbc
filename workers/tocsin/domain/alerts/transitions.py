"""Pure functions from an open alert and a signal to a reason code and the alert's next version."""

import hashlib
from collections.abc import Set
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from tocsin.domain.alerts.alert import (
    Alert,
    AlertTransition,
    Evidence,
    add_evidence,
    close_alert,
    raise_or_reopen_alert,
    reopen_alert,
    update_alert,
)
from tocsin.domain.alerts.lifecycle import WORSENING_STRENGTH_RATIO
from tocsin.domain.alerts.report_comparison import DENIED_BY_REPORT
from tocsin.domain.alerts.severity import Severity, get_levels, is_worse, relax_baseline
from tocsin_schemas.events import Mode, Priority

NOT_YET_PERSISTENT = "not_yet_persistent"


class SignalState(Enum):
    PRESENT = auto()
    ABSENT = auto()
    INDETERMINATE = auto()
    """Unknown, or between the thresholds for raising and clearing."""


class Signal(Struct, frozen=True, gc=False):
    condition: str
    state: SignalState
    reason: str
    """The reason code if no alert is raised. A PRESENT signal with a reason is suppressed."""
    evidence: Evidence | None = None
    mode: Mode = "shadow"
    time: float = 0
    measured_names: Set[str] = frozenset()
    """The measurements that were current when the condition was found absent."""
    unverified_at: float | None = None
    """If `evidence` is based on unverified monitor values: the time of the newest of those."""
    verified: Evidence | None = None
    """The evidence from the verified values alone."""
    persist_s: float | None = None
    """How long the unverified values must persist, if not `Policy.unverified_persist_s`."""
    confirm_after_s: float | None = None
    """If set, unverified values page after this long without a further reading."""
    severity: Severity | None = None
    """The severity of a condition that is measured but not present."""
    retention_s: float = 0
    """How long an improvement must last before the alert's baseline follows it."""
    clear_after_s: float = 0
    """How long after its last evidence an absent condition resolves its alert."""
    steps_past_limit: float | None = None
    """Of a vital sign that fluctuates. None for a heart rate, where one value past a limit is an arrhythmia."""
    is_isolated: bool = False
    """A vital sign past its limit that the patient's other values and treatment do not support."""


class Trigger(Struct, frozen=True, gc=False):
    """The fact that is being decided."""

    key: str
    patient: str
    subject: str
    time: float
    withdrawn: Set[tuple[str, float]]
    """The name and time of each value that the fact removed or corrected."""


def compute_alert_id(condition: str, patient: str, fact_key: str) -> str:
    return hashlib.sha256(f"{condition}\n{patient}\n{fact_key}".encode()).hexdigest()[:24]


def _create_unconfirmed_alert(signal: Signal, evidence: Evidence, trigger: Trigger) -> Alert:
    return Alert(
        id=compute_alert_id(signal.condition, trigger.patient, trigger.key),
        patient=trigger.patient,
        subject=trigger.subject,
        condition=signal.condition,
        mode=signal.mode,
        priority=evidence.priority,
        raised=trigger.time,
        evidence=(evidence,),
        is_published=False,
    )


def has_worsened(alert: Alert, evidence: Evidence) -> bool:
    if evidence.priority.level > alert.priority.level:
        return True
    if evidence.severity:
        return evidence.text != alert.evidence[0].text and is_worse(evidence.severity, get_levels(alert.baseline))
    return alert.state != "open" and _is_much_stronger(alert, evidence)


def _is_much_stronger(alert: Alert, evidence: Evidence) -> bool:
    return alert.page is not None and evidence.strength >= WORSENING_STRENGTH_RATIO * alert.page.strength


def _apply_new_evidence(alert: Alert, evidence: Evidence) -> AlertTransition:
    is_critical_image = evidence.kind == "film" and evidence.priority is Priority.CRITICAL
    is_significant = is_critical_image or evidence.change in ("new", "worse")
    if alert.state != "open":
        return (reopen_alert if is_significant else update_alert)(alert, "new_evidence")
    if alert.page and (is_significant or _is_much_stronger(alert, evidence)):
        # The unanswered page still escalates, but an acknowledgement of it must not cover this evidence.
        alert = replace(alert, page=replace(alert.page, min_seen_version=alert.version + 1))
    return update_alert(alert, "new_evidence")


def _apply_present_signal(
    alert: Alert | None, signal: Signal, evidence: Evidence, trigger: Trigger
) -> list[AlertTransition]:
    if signal.reason == NOT_YET_PERSISTENT and signal.confirm_after_s is not None:
        pending = trigger.time + signal.confirm_after_s, evidence
        return [
            AlertTransition(
                signal.reason, replace(alert or _create_unconfirmed_alert(signal, evidence, trigger), pending=pending)
            )
        ]
    if signal.reason:
        return [AlertTransition(signal.reason)]
    if alert is None or (alert.mode, signal.mode) == ("shadow", "live"):
        # A shadow alert sent no page, so it must not suppress a live one.
        superseded = [close_alert(alert, "alert.resolved", "superseded_by_live_alert")] if alert else []
        return [
            *superseded,
            raise_or_reopen_alert(_create_unconfirmed_alert(signal, evidence, trigger), evidence, trigger.time),
        ]
    if (alert.mode, signal.mode) == ("live", "shadow"):
        return [AlertTransition("already_open")]
    baseline = relax_baseline(alert.baseline, evidence.severity, evidence.time, signal.retention_s)
    if alert.is_unconfirmed or has_worsened(alert, evidence):
        return [raise_or_reopen_alert(replace(alert, baseline=baseline), evidence, trigger.time)]
    revised_alert = replace(add_evidence(alert, evidence), confirmed=trigger.time, baseline=baseline, pending=None)
    if not any(existing.source == evidence.source or existing.text == evidence.text for existing in alert.evidence):
        return [_apply_new_evidence(revised_alert, evidence)]
    if _has_withdrawn_basis(alert, trigger):
        return [update_alert(revised_alert, "result_corrected")]
    return [AlertTransition("already_open", revised_alert)]


def _has_withdrawn_basis(alert: Alert, trigger: Trigger) -> bool:
    return bool(trigger.withdrawn) and any(
        not trigger.withdrawn.isdisjoint(evidence.basis) for evidence in alert.evidence
    )


def apply_signal(alert: Alert | None, signal: Signal, trigger: Trigger) -> list[AlertTransition]:
    if signal.state is SignalState.PRESENT and signal.evidence:
        return _apply_present_signal(alert, signal, signal.evidence, trigger)
    value_evidence = next((evidence for evidence in alert.evidence if evidence.basis), None) if alert else None
    if alert is None or value_evidence is None:
        return [AlertTransition(signal.reason)]
    if any(evidence.kind == "note" for evidence in alert.evidence):
        return [AlertTransition("already_open")]  # Values do not refute a note, so a clinician resolves it.
    if _has_withdrawn_basis(alert, trigger):
        return [close_alert(alert, "alert.retracted", "result_corrected")]
    if alert.is_unconfirmed:
        return [close_alert(alert, "alert.resolved", NOT_YET_PERSISTENT)]
    if (
        signal.state is SignalState.INDETERMINATE
        or signal.time <= value_evidence.time
        or signal.time < value_evidence.time + signal.clear_after_s
    ):
        revised_alert = replace(alert, pending=None)
        if signal.severity is not None:
            baseline = relax_baseline(alert.baseline, signal.severity, signal.time, signal.retention_s)
            revised_alert = replace(revised_alert, baseline=baseline)
        return [AlertTransition("not_yet_clear", None if revised_alert == alert else revised_alert)]
    if not all(name in signal.measured_names for name, _ in value_evidence.basis):
        return [AlertTransition("data_missing")]
    return [close_alert(alert, "alert.resolved", "back_in_range")]


def drop_withdrawn_evidence(
    alert: Alert, effective_sources: Set[str], denied_sources: Set[str]
) -> list[AlertTransition]:
    """Drops the image and note evidence whose source is not in `effective_sources`."""
    retained_evidence = tuple(
        evidence
        for evidence in alert.evidence
        if evidence.kind not in ("film", "note") or evidence.source in effective_sources
    )
    is_denied = any(evidence.source in denied_sources - effective_sources for evidence in alert.evidence)
    reason = DENIED_BY_REPORT if is_denied else "evidence_withdrawn"
    if not retained_evidence:
        return [close_alert(alert, "alert.resolved" if is_denied else "alert.retracted", reason)]
    if retained_evidence == alert.evidence:
        return []
    return [update_alert(replace(alert, evidence=retained_evidence), reason)]
