"""Clocks and time conversion. A timestamp is Unix seconds, and an hour index identifies an hour by its end."""

import math
import time
from datetime import UTC, datetime

HOUR_S = 3600
DAY_S = 24 * HOUR_S
# Bounds on every timestamp that a message can contain.
MIN_TIMESTAMP = -1e12
MAX_TIMESTAMP = 1e12


def get_hour_index(timestamp: float) -> int:
    """Round up to whole hours: 10:00 is in the hour that ends at 10:00, and 10:01 is in the next."""
    return math.ceil(timestamp / HOUR_S)


def to_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def format_iso(timestamp: float) -> str:
    return to_datetime(timestamp).isoformat()


class Clock:
    """The system clock."""

    def now(self) -> float:
        return time.time()


class ManualClock(Clock):
    """Changes only through `advance_to`, and never backwards. A replay advances it to each message's time."""

    def __init__(self, now: float = MIN_TIMESTAMP) -> None:
        self._now = now

    def now(self) -> float:
        return self._now

    def advance_to(self, now: float) -> None:
        self._now = max(self._now, now)


class ArrivalTime:
    """An input's arrival time: `bus_time`, or the system time if that is None."""

    def __init__(self, bus_time: float | None) -> None:
        self.bus_time = bus_time

    def get_arrival_time(self, sent_at: float | None) -> float:
        return time.time() if self.bus_time is None else self.bus_time

    def get_reference_time(self) -> float:
        """Return the base of the future-time check. It is not `bus_time`, which a slow producer clock sets too low."""
        return time.time()


class StoredArrivalTime(ArrivalTime):
    """For reparsing a stored input, with the `reference_time` of its original future-time check."""

    def __init__(self, received_at: float, reference_time: float) -> None:
        super().__init__(received_at)
        self._reference_time = reference_time

    def get_reference_time(self) -> float:
        return self._reference_time


class FileArrivalTime(ArrivalTime):
    """For files, which have no arrival time: the maximum send or acquisition time read so far."""

    def __init__(self, latest_time: float | None = None) -> None:
        super().__init__(None)
        self._latest_time = latest_time

    def get_arrival_time(self, sent_at: float | None) -> float:
        if sent_at is not None and (self._latest_time is None or sent_at > self._latest_time):
            self._latest_time = sent_at
        return time.time() if self._latest_time is None else self._latest_time

    def get_reference_time(self) -> float:
        return self.get_arrival_time(None)
