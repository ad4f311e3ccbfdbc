from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def fail_when(owner, name, predicate):
    """Make `owner.name` raise ValueError("MARKER") whenever `predicate` is true for its positional arguments."""
    original_function = getattr(owner, name)

    def call_or_fail(*arguments, **options):
        if predicate(*arguments):
            raise ValueError("MARKER")
        return original_function(*arguments, **options)

    with patch.object(owner, name, call_or_fail):
        yield
