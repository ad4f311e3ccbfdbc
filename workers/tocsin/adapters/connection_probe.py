"""Tests a TCP connection and its TLS handshake, without sending any data."""

import socket
import ssl

from tocsin.common.errors import UnavailableError
from tocsin.common.logging import format_network_error


def probe_connection(host: str, port: int, tls_context: ssl.SSLContext | None, timeout_s: float) -> None:
    """Raises UnavailableError with the cause, such as the certificate verification message."""
    try:
        with socket.create_connection((host, port), timeout_s) as connection:
            if tls_context:
                tls_context.wrap_socket(connection, server_hostname=host).close()
    except OSError as error:
        raise UnavailableError(format_network_error(error)) from None
