"""The interface between the relay stage and a destination."""

from collections.abc import Sequence
from typing import Protocol
from urllib.parse import unquote

from tocsin.common.errors import TocsinError
from tocsin.store.outbox import OutboxRow


class EventRejectedError(TocsinError):
    """The destination is available, but rejects this event. Delivery continues for other subjects."""


class Destination(Protocol):
    batch_size: int
    """The maximum number of outbox rows that the relay claims at a time."""
    is_group_divisible: bool
    """Whether any subset of a group is a valid delivery by itself."""

    def group_rows(self, rows: Sequence[OutboxRow]) -> Sequence[Sequence[OutboxRow]]:
        """Partition `rows` into groups of one delivery each, preserving the order within each subject."""

    def deliver(self, group: Sequence[OutboxRow]) -> None:
        """Block until `group` is acknowledged.

        Raises UnavailableError for an outage, EventRejectedError if the event is the cause, and RequestFailedError if
        it may be either.
        """

    def close(self) -> None:
        """Release any open connection."""


class UnbatchedDestination:
    """Base class of the destinations that deliver one event at a time."""

    # A crash resends the whole batch, so a small one limits duplicates.
    batch_size = 20
    is_group_divisible = False

    def group_rows(self, rows: Sequence[OutboxRow]) -> Sequence[Sequence[OutboxRow]]:
        return [[row] for row in rows]

    def close(self) -> None:
        pass


def split_patient_key(patient: str | None) -> tuple[str, str]:
    """Return the authority and the identifier of an AUTHORITY/ID key."""
    authority, _, identifier = (patient or "").partition("/")
    return unquote(authority), identifier
