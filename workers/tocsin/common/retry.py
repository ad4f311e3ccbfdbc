"""Retry schedules, and the attribution of failures to items."""

from dataclasses import dataclass

_MAX_TRACKED_KEYS = 10_000


@dataclass(frozen=True)
class RetryPolicy:
    """The delay after each consecutive failure, and the number of attempts after which the caller gives up."""

    delays_s: tuple[float, ...]
    """The delay after the first failure, after the second, and so on. The last delay repeats."""
    max_attempts: int | None = None
    """Includes the first attempt. None means no limit."""

    def get_delay_s(self, failure_count: int) -> float:
        """Return the delay before the next attempt. `failure_count` is 1 after the first failure."""
        if failure_count < 1:
            raise ValueError(f"failure_count must be at least 1, not {failure_count}")
        return self.delays_s[min(failure_count, len(self.delays_s)) - 1]

    def is_exhausted(self, failure_count: int) -> bool:
        return self.max_attempts is not None and failure_count >= self.max_attempts


class FailureAttributor:
    """Distinguishes an item that a peer always fails from an outage of the peer, by the results of other items."""

    def __init__(self) -> None:
        self._success_count = 0
        self._success_counts_at_failure: dict[str, int] = {}

    def record_success(self, key: str) -> None:
        self._success_count += 1
        self._success_counts_at_failure.pop(key, None)

    def record_failure(self, key: str) -> bool:
        """Return True if `key` failed both before and after another key's success. Each failure counts only once."""
        if self._success_counts_at_failure.pop(key, self._success_count) != self._success_count:
            return True
        if len(self._success_counts_at_failure) < _MAX_TRACKED_KEYS:
            self._success_counts_at_failure[key] = self._success_count
        return False
