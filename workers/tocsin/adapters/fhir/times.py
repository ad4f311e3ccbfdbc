"""Derives a sending time, which FHIR resources lack, and orders the versions of a resource."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from tocsin.adapters.fhir.entries import Entry
from tocsin.adapters.fhir.index import Record
from tocsin.adapters.fhir.parts import EARLIER_VERSION_TAG
from tocsin.adapters.fhir.resources import Event
from tocsin.adapters.hl7.times import Timestamp, parse_timestamp
from tocsin.common.clock import DAY_S, HOUR_S
from tocsin.config.senders import SenderRegistry

EPSILON_S = 0.001
# No result that is older than this when it is sent raises an alert.
_MAX_LIVE_AGE_S = 72 * HOUR_S
# A first version that was stored this long after its own time was migrated or bulk-loaded.
_MAX_STORAGE_DELAY_S = 7 * DAY_S


class Arrival(NamedTuple):
    bus_time: float | None = None
    """None for a file."""
    is_live: bool = False
    """Whether the input came from the bus in live mode."""


@dataclass(slots=True)
class TimeReader:
    registry: SenderRegistry
    arrival: Arrival

    def read_timestamp(self, entry: Entry, text: str) -> Timestamp | None:
        return parse_timestamp(text, self.registry.get_sender(entry.container.sender).timezone) if text else None

    def read_time(self, entry: Entry, *texts: str) -> float | None:
        """Return the first of `texts` that is a valid time."""
        for text in texts:
            if timestamp := self.read_timestamp(entry, text):
                return timestamp.time
        return None

    def read_past_time(self, entry: Entry, text: str, *, is_end: bool = False) -> float | None:
        """None for a time after the present. With `is_end`, a date means the end of that day, or now if it is today."""
        timestamp, bus_time = self.read_timestamp(entry, text), self.arrival.bus_time
        if timestamp is None or self._is_future(timestamp.time):
            return None
        if is_end and "day_precision" in timestamp.flags:
            day_end = timestamp.time + DAY_S - 1
            return day_end if bus_time is None else min(day_end, bus_time)
        return timestamp.time

    def _is_future(self, timestamp: float) -> bool:
        return self.arrival.bus_time is not None and timestamp > time.time() + self.registry.limits.clock_skew_s

    def read_clock_time(self, entry: Entry) -> float | None:
        """Return when the sender's clock says that this version was sent or stored."""
        container, resource = entry.container, (entry.owner or entry).resource
        return self.read_time(
            entry,
            container.timestamp if container.message else "",
            resource.meta.last_updated if resource else "",
            entry.last_modified,
        )

    def compute_sending_time(self, entry: Entry, own_time: float | None, is_revision: bool) -> float | None:
        """Return the twin of MSH-7, or None for the time of arrival. `own_time` is when the event was reported."""
        clock_time, (bus_time, is_live) = self.read_clock_time(entry), self.arrival
        if clock_time is not None and entry.container.message:
            return clock_time
        if is_live and bus_time is not None:
            # Old resources on a live bus are a backfill. Sent now, their values are too old to page.
            return clock_time if clock_time is not None and bus_time - clock_time < _MAX_LIVE_AGE_S else None
        if own_time is None:
            return self.read_time(entry, entry.container.timestamp) if clock_time is None else clock_time
        is_loaded = clock_time is None or (not is_revision and clock_time - own_time > _MAX_STORAGE_DELAY_S)
        return own_time if is_loaded else clock_time

    def compute_past_sending_time(self, entry: Entry) -> float | None:
        sent = self.compute_sending_time(entry, None, is_revision=True)
        return None if sent is None or self._is_future(sent) else sent

    def get_current_time(self) -> float:
        return time.time() if self.arrival.bus_time is None else self.arrival.bus_time

    def compare_versions(self, entry: Entry, previous: Record) -> float:
        """Return a positive number if `entry` is provably the later version, a negative one if earlier, or else 0."""
        current, earlier = (entry.owner or entry).resource, previous.resource
        assert current is not None and earlier is not None
        if EARLIER_VERSION_TAG in current.meta.tag and EARLIER_VERSION_TAG not in earlier.meta.tag:
            return -1
        numbers = [
            float(text) if text.isdecimal() else None for text in (current.meta.version_id, earlier.meta.version_id)
        ]
        issued = [
            self.read_time(entry, item.issued) if isinstance(item, Event) else None for item in (current, earlier)
        ]
        for first, second in (numbers, (self.read_clock_time(entry), previous.updated), issued):
            if first is not None and second is not None and first != second:
                return first - second
        return 0
