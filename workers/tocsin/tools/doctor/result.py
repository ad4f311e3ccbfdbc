"""The result of a check, and helpers that the checks share."""

import ipaddress
from collections.abc import Callable
from typing import Literal, NamedTuple

from tocsin.common.logging import format_error


class CheckResult(NamedTuple):
    """The field names are the JSON keys of `tocsin doctor`. Scripts match on `check`, so its values are stable."""

    check: str
    status: Literal["ok", "warning", "fault"]
    detail: str
    remedy: str = ""


def run_probe(check: str, probe: Callable[[], object], remedy: str) -> CheckResult:
    """Return "ok" with the value of `probe` as the detail, or "fault" with `remedy` if it raises."""
    try:
        return CheckResult(check, "ok", str(probe()))
    except Exception as error:
        os_message = isinstance(error, OSError) and error.strerror
        return CheckResult(check, "fault", str(os_message or format_error(error)), remedy)


def is_loopback(address: str) -> bool:
    """`address` is a host name or IP address, with an optional port."""
    host = address.strip()
    if host.startswith("["):
        host = host[1:].partition("]")[0]
    elif host.count(":") == 1:
        host = host.partition(":")[0]
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
