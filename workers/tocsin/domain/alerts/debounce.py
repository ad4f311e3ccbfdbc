"""Debouncing. A loose sensor briefly gives critical values, so unverified values must persist before they page."""

from msgspec.structs import replace

from tocsin.domain.alerts.alert import Alert, Evidence
from tocsin.domain.alerts.step_state import omit_keys
from tocsin.domain.alerts.transitions import NOT_YET_PERSISTENT, Signal, SignalState, has_worsened
from tocsin.domain.patients.chart import DebounceState
from tocsin_schemas.events import Priority

_WORSENING_SUFFIX = ":worsening"


def get_debounced_conditions(state: DebounceState) -> list[str]:
    return [key.removesuffix(_WORSENING_SUFFIX) for key in state]


def _would_page(alert: Alert | None, evidence: Evidence) -> bool:
    return alert is None or alert.is_unconfirmed or has_worsened(alert, evidence)


def debounce_signal(
    signal: Signal, alert: Alert | None, state: DebounceState, default_persist_s: float
) -> tuple[Signal, DebounceState]:
    """Returns `signal`, suppressed if it has not yet persisted, and the next state. `alert` is its open alert."""
    if not state and signal.unverified_at is None:
        return signal, state
    evidence, worsening_key = signal.evidence, signal.condition + _WORSENING_SUFFIX
    if signal.state is not SignalState.PRESENT or evidence is None:
        return signal, omit_keys(state, signal.condition, worsening_key)
    if signal.unverified_at is None or not _would_page(alert, evidence):
        return signal, omit_keys(state, worsening_key)
    key = signal.condition if alert is None or alert.is_unconfirmed else worsening_key
    start_times = {
        priority: state.get(key, {}).get(priority, signal.unverified_at)
        for priority in Priority
        if priority.level <= evidence.priority.level
    }
    state = state | {key: start_times}
    persist_s = default_persist_s if signal.persist_s is None else signal.persist_s
    if signal.reason or signal.unverified_at - start_times[evidence.priority] >= persist_s:
        return signal, omit_keys(state, worsening_key)
    if (verified := signal.verified) and _would_page(alert, verified):
        return signal if verified.priority is evidence.priority else replace(signal, evidence=verified), state
    return replace(signal, reason=NOT_YET_PERSISTENT), state
