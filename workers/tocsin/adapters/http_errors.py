"""Maps httpx exceptions and HTTP statuses to Tocsin's errors."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx

from tocsin.common.errors import RequestFailedError, UnavailableError
from tocsin.common.logging import format_network_error

# Bounds how long a wrong header can delay a page.
_MAX_RETRY_AFTER_S = 600


class PeerUnreachableError(UnavailableError):
    """Name resolution, the connection or the TLS handshake failed."""


class ResponseTimeoutError(RequestFailedError):
    """The peer accepted the connection and then sent nothing for its `timeout_s`."""


class ConnectionClosedError(RequestFailedError):
    """The peer closed the connection before its response was complete."""


@contextmanager
def translate_http_errors(peer_name: str) -> Iterator[None]:
    """Translate httpx errors into UnavailableError, or into RequestFailedError once the request was sent."""
    try:
        yield
    except httpx.ReadTimeout:
        raise ResponseTimeoutError(f"{peer_name} did not answer within timeout_s") from None
    except (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError) as error:
        raise ConnectionClosedError(f"{peer_name} closed the connection ({format_network_error(error)})") from None
    except httpx.DecodingError:
        raise RequestFailedError(f"{peer_name} sent a body that does not match its Content-Encoding") from None
    except httpx.HTTPError as error:
        raise PeerUnreachableError(f"{peer_name} cannot be reached ({format_network_error(error)})") from None


def _parse_http_date(text: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        time = parsedate_to_datetime(text)
        return time.replace(tzinfo=time.tzinfo or UTC)
    return None


def parse_retry_after_s(headers: httpx.Headers) -> float:
    """Return 0 if Retry-After is absent or invalid. A date is relative to the Date header, as clocks may differ."""
    value, delay_s = headers.get("Retry-After", "").strip(), 0.0
    if value.replace(".", "", 1).isdecimal():
        delay_s = float(value)
    elif retry_time := _parse_http_date(value):
        delay_s = (retry_time - (_parse_http_date(headers.get("Date", "")) or datetime.now(UTC))).total_seconds()
    return min(max(delay_s, 0), _MAX_RETRY_AFTER_S)


def build_status_error(
    error_type: type[UnavailableError], peer_name: str, response: httpx.Response, detail: str = ""
) -> UnavailableError:
    retry_after_s = parse_retry_after_s(response.headers)
    error = error_type(
        f"{peer_name} answered {response.status_code}{detail}{' with Retry-After' * bool(retry_after_s)}"
    )
    error.retry_after_s = retry_after_s
    return error
