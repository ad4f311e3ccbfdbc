"""Estimates a remote clock's offset from the local clock, and distinguishes that offset from a backlog.

With a clock offset, timestamps advance at the rate of arrival times. In a backlog they advance faster.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct, field

from tocsin.common.clock import HOUR_S

_STEADY_AFTER_S = 60
# Some senders truncate MSH-7 to the minute.
_TOLERANCE_S = 75
_CANDIDATE_EXPIRY_S = 6 * HOUR_S
# Several devices, each with its own clock, may send under one name.
_MAX_CANDIDATES = 4


class Sample(NamedTuple):
    timestamp: float
    """On the remote clock."""
    arrival: float


class Candidate(Struct):
    """An offset observed in recent samples."""

    offset_s: float
    first_arrival: float
    last_arrival: float
    is_steady: bool = False


class OffsetEstimator(Struct):
    offset_s: float | None = None
    """Timestamp minus arrival time, so negative for a slow clock. None before the first sample."""
    is_confirmed: bool = False
    candidates: list[Candidate] = field(default_factory=list)
    """The most recently seen first."""

    def update(self, samples: Sequence[Sample], backlog_s: float) -> list[float]:
        """Return the clock offset of each sample. What remains of a sample's delay is time spent in a backlog."""
        newest_s = max(timestamp - arrival for timestamp, arrival in samples)
        if self.offset_s is None:
            # One batch cannot distinguish a slow clock from a backlog. Assume a clock offset, which delays no page.
            self.offset_s = newest_s
        elif newest_s > self.offset_s + backlog_s:
            # A corrected clock jumps forward once. A backlog keeps doing so, and never produces a future timestamp.
            self.offset_s = newest_s if self.is_confirmed else max(0.0, newest_s)
            self.is_confirmed = False
        offsets = []
        for sample in samples:
            if (candidate := self._update_candidate(sample)).is_steady:
                self.offset_s, self.is_confirmed = candidate.offset_s, True
            offsets.append(self.offset_s)
        return offsets

    def _update_candidate(self, sample: Sample) -> Candidate:
        timestamp, arrival = sample
        offset_s = timestamp - arrival
        for index, candidate in enumerate(self.candidates):
            error_s = offset_s - candidate.offset_s
            if abs(error_s) <= _TOLERANCE_S and arrival - candidate.last_arrival < _CANDIDATE_EXPIRY_S:
                if index:
                    self.candidates.insert(0, self.candidates.pop(index))
                candidate.last_arrival = arrival
                # Both clocks must have advanced: a message that is resent keeps its timestamp.
                candidate.is_steady |= arrival - candidate.first_arrival + min(0.0, error_s) >= _STEADY_AFTER_S
                return candidate
        self.candidates = [Candidate(offset_s, arrival, arrival), *self.candidates[: _MAX_CANDIDATES - 1]]
        return self.candidates[0]


class SenderClocks(Struct):
    message: OffsetEstimator = field(default_factory=OffsetEstimator)
    """The estimator for MSH-7."""
    bus: OffsetEstimator = field(default_factory=OffsetEstimator)
    """The estimator for record timestamps, which a Kafka producer sets."""
    last_future_value_at: float | None = None
    """When a value was last dropped as `future_time`. None once the sender's times have been valid for minutes."""
