"""The interface through which the supervisor and the replay runner drive every stage."""

from typing import Protocol


class Stage(Protocol):
    name: str
    """The stage's metric label and `/readyz` key."""

    def process_batch(self) -> bool:
        """Process and commit at most one batch. Return True if the caller should call again without waiting.

        Raises UnavailableError during an outage. Uncommitted work stays queued, so the call can be repeated.
        """

    def close(self) -> None:
        """Release connections and subprocesses. Called once, on the thread that called `process_batch`."""
        return
