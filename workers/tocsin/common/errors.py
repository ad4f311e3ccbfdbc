"""Exception types, one for each way a caller handles a failure. Messages never contain patient data."""

from pydantic import ValidationError


class TocsinError(Exception):
    """The message is safe to log and to show."""


class InvalidInputError(TocsinError):
    """A retry cannot succeed: quarantine the input."""


class UnavailableError(TocsinError):
    """A dependency is down: keep the work queued and retry."""

    retry_after_s = 0.0
    """The delay that the dependency requested before the next attempt."""


class RequestFailedError(UnavailableError):
    """A reachable peer failed one request. This is an outage, unless the peer serves other requests meanwhile."""


class SetupError(TocsinError):
    """A setting or an argument is invalid: exit."""


def format_validation_error(error: ValidationError, flattened_field: str | None = None) -> str:
    """Names each invalid key and its error, without its value. Keys omit the leading `flattened_field`."""
    field_errors = (
        (
            ".".join(str(part) for index, part in enumerate(field_error["loc"]) if index or part != flattened_field),
            "no such key" if field_error["type"] == "extra_forbidden" else field_error["msg"],
        )
        for field_error in error.errors()
    )
    return "; ".join(f"{key}: {message}" if key else message for key, message in field_errors)
