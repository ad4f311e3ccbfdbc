"""Bisects a batch whose write fails, so that all but the failing items are written."""

from collections.abc import Callable, Sequence
from itertools import count

from tocsin.common.errors import SetupError, UnavailableError
from tocsin.common.retry import RetryPolicy
from tocsin.store.database import ConflictError

_RETRY_POLICY = RetryPolicy(delays_s=(0,), max_attempts=3)


def is_outage(error: Exception) -> bool:
    """Whether `error` would occur with any input."""
    return isinstance(error, UnavailableError | SetupError) and not isinstance(error, ConflictError)


def write_isolated[Item](
    items: Sequence[Item], write: Callable[[Sequence[Item]], None], on_failure: Callable[[Item, Exception], None]
) -> None:
    """Call `write` on `items`, and after a failure on each half, in order. `write` must be atomic.

    A single item is retried immediately until `_RETRY_POLICY` is exhausted, and then passed to `on_failure`.
    An outage propagates.
    """
    if not items:
        return
    for attempt in count(1):
        try:
            write(items)
            return
        except Exception as error:
            if is_outage(error):
                raise
            if len(items) > 1:
                break
            if _RETRY_POLICY.is_exhausted(attempt):
                on_failure(items[0], error)
                return
    middle = len(items) // 2
    write_isolated(items[:middle], write, on_failure)
    write_isolated(items[middle:], write, on_failure)
