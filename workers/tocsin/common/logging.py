"""Logging, as JSON lines on standard error."""

import logging
import ssl
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog

from tocsin.common.errors import TocsinError

log = structlog.get_logger()


class _StderrLogger:
    def msg(self, line: str) -> None:
        # A write error, such as a full disk, must not terminate the logging thread.
        with suppress(OSError):
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()

    debug = info = warning = error = msg


def _log_uncaught_exception(hook_arguments: Any) -> None:
    log.error("uncaught exception", cause=format_error(hook_arguments.exc_value))


def configure_logging(level: int = logging.INFO) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=_StderrLogger,
    )
    # Library log records can include their arguments, which are patient data. Tocsin logs their exceptions itself.
    logging.disable(logging.CRITICAL)
    logging.captureWarnings(True)
    threading.excepthook = sys.unraisablehook = _log_uncaught_exception


def format_network_error(error: BaseException) -> str:
    """Return the TLS or socket error that caused `error`, or else its type. Neither contains patient data."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"TLS certificate verification failed: {cause.verify_message}"
        # The other subclasses of SSLError report a timeout or a closed connection.
        if type(cause) is ssl.SSLError and (reason := getattr(cause, "reason", None)):
            return f"TLS failed: {reason.lower().replace('_', ' ')}"
        if isinstance(cause, OSError) and not isinstance(cause, ssl.SSLError) and cause.strerror:
            return cause.strerror
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__


def format_error(error: BaseException) -> str:
    """Return the message of a TocsinError. Other messages may contain patient data, so return type and location."""
    if isinstance(error, TocsinError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    locations = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {locations}"
