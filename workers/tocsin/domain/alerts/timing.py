"""The engine's time inputs for one fact, in a running service and in a replay of files."""

from collections.abc import Callable

from msgspec import Struct

from tocsin.common.clock import MIN_TIMESTAMP
from tocsin.domain.patients.facts import Action, StoredFact, Tick
from tocsin.domain.policy.model import Policy


class Timing(Struct, frozen=True, gc=False):
    now: float
    is_late: bool = False
    """The fact is part of a backlog: no timer fires, and pages are deferred until the backlog has been processed."""
    timer_cutoff: float = MIN_TIMESTAMP
    """Timers that are due by this time fire before the fact is applied."""
    min_fire_time: float = MIN_TIMESTAMP
    """A timer fires at its due time, or at this time if that is later."""


TimingFunction = Callable[[StoredFact, Policy, float], Timing]
"""Takes the fact, the policy of the patient's unit and the current time."""


def compute_live_timing(stored: StoredFact, policy: Policy, now: float) -> Timing:
    """Only a `Tick` fires timers, at its own time, so that after downtime an overdue escalation fires once."""
    fact = stored.fact
    if isinstance(fact, Tick):
        return Timing(now, timer_cutoff=stored.received, min_fire_time=stored.received)
    if isinstance(fact, Action):
        return Timing(now)
    # In shadow mode an old sending time is no backlog, because sites resend historical messages for evaluation.
    start_time = min(stored.received, fact.sent - fact.clock_offset_s) if policy.mode == "live" else stored.received
    return Timing(now, now - start_time > policy.lifecycle.catch_up_after_s)


def compute_replay_timing(stored: StoredFact, policy: Policy, now: float) -> Timing:
    """No fact is late, and each timer fires at its due time, so that the batch size does not affect the events."""
    return Timing(now, False, stored.received)
