"""Checks of the local host, the listeners' TLS, and connectivity to other systems."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tocsin.adapters.connection_probe import probe_connection
from tocsin.adapters.dicom.pixels import list_undecodable_syntaxes
from tocsin.adapters.http_client import create_http_client
from tocsin.adapters.http_errors import translate_http_errors
from tocsin.adapters.oauth2 import ClientCredentialsAuth
from tocsin.common.errors import SetupError
from tocsin.config.connections import HttpPeer, OAuth2Settings, OruDestination, SrDestination, Tls
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import OidcSettings, Settings
from tocsin.tools.doctor.result import CheckResult, is_loopback, run_probe

_CONNECT_TIMEOUT_S = 5
_MIN_FREE_GB = 1


def check_decoders() -> Iterator[CheckResult]:
    if missing_syntaxes := list_undecodable_syntaxes():
        remedy = "pip install pylibjpeg pylibjpeg-openjpeg pyjpegls python-gdcm"
        yield CheckResult("decoders", "fault", f"no decoder for {', '.join(missing_syntaxes)}", remedy)
    else:
        yield CheckResult("decoders", "ok", "every common DICOM transfer syntax has a decoder")


def _probe_inbox(inbox: Path) -> str:
    """If `inbox` does not exist yet, test its nearest existing ancestor, in which it will be created."""
    directory = next(path for path in (inbox.absolute(), *inbox.absolute().parents) if path.exists())
    tempfile.TemporaryFile(dir=directory).close()
    if (free_gb := shutil.disk_usage(directory).free / 1e9) < _MIN_FREE_GB:
        raise SetupError(f"free disk space is {free_gb:.1f} GB, below the minimum of {_MIN_FREE_GB} GB")
    return f"{free_gb:.0f} GB free"


def _probe_directory(directory: Path) -> str:
    os.scandir(directory).close()
    return "readable"


def check_files(settings: Settings) -> Iterator[CheckResult]:
    remedy = "grant this user write permission on images.inbox, and free disk space or set retention.films_days"
    yield run_probe("image inbox", partial(_probe_inbox, settings.images.inbox), remedy)
    for directory in settings.images.folders:
        remedy = "mount the directory, and grant this user read permission"
        yield run_probe(f"image folder {directory}", partial(_probe_directory, directory), remedy)
    if settings.code_map:
        yield run_probe("code map", lambda: SenderRegistry(settings) and "valid", "fix the code_map file")


def _probe_tls_files(tls: Tls) -> str:
    tls.create_context(server=True)
    return "the TLS certificate and key load"


def check_security(settings: Settings) -> Iterator[CheckResult]:
    listeners = {f"listeners.{name}": listener for name, listener in settings.listeners if listener.enabled}
    for name, listener in {"http": settings.http, **listeners}.items():
        has_tls_proxy = str(getattr(listener, "public_url", "")).startswith("https:")
        if tls := listener.tls:
            yield run_probe(name, partial(_probe_tls_files, tls), f"fix {name}.tls")
        elif not is_loopback(listener.host) and not has_tls_proxy:
            yield CheckResult(name, "warning", "accepts network connections without TLS", f"set {name}.tls")


def _probe_connection(host: str, port: int, tls: Tls | None) -> str:
    probe_connection(host, port, tls.create_context(server=False) if tls else None, _CONNECT_TIMEOUT_S)
    return f"{host}:{port} accepts connections{' over TLS' if tls else ''}"


def _check_oauth2(name: str, oauth2: OAuth2Settings) -> Iterator[CheckResult]:
    def request_token() -> str:
        ClientCredentialsAuth(oauth2, _CONNECT_TIMEOUT_S).renew_token()
        return "an access token was issued"

    yield run_probe(name, request_token, f"fix token_url, tls, the credentials or the scopes in {name}")
    if oauth2.token_url.scheme != "https" and not is_loopback(str(oauth2.token_url.host)):
        yield CheckResult(name, "warning", "credentials are sent over the network unencrypted", "use an https URL")


def _probe_oidc_discovery(oidc: OidcSettings) -> str:
    peer = HttpPeer(url=oidc.issuer, tls=oidc.tls, timeout_s=_CONNECT_TIMEOUT_S)
    with create_http_client(peer) as client, translate_http_errors("the provider"):
        response = client.get(oidc.discovery_url)
    if not (response.is_success and b'"authorization_endpoint"' in response.content):
        raise SetupError(f"{oidc.discovery_url} answered {response.status_code} without a discovery document")
    return "the provider publishes its discovery document"


def _get_endpoint(peer: HttpPeer | OruDestination | SrDestination) -> tuple[str, int, Tls | None]:
    if not isinstance(peer, HttpPeer):
        return peer.host, peer.port, peer.tls
    tls = (peer.tls or Tls()) if peer.url.scheme == "https" else None
    return str(peer.url.host).strip("[]"), peer.url.port or 0, tls


def check_connectivity(settings: Settings) -> Iterator[CheckResult]:
    peers: dict[str, HttpPeer | OruDestination | SrDestination] = {
        **{f"destinations.{name}": destination for name, destination in settings.destinations.items()},
        **{f"images.dicomweb.{index}": server for index, server in enumerate(settings.images.dicomweb)},
    }
    if oidc := settings.board.oidc:
        peers["board.oidc"] = HttpPeer(url=oidc.issuer, tls=oidc.tls)
    for name, peer in peers.items():
        host, port, tls = _get_endpoint(peer)
        remedy = f"start the server, or fix the address and tls in {name}"
        yield run_probe(name, partial(_probe_connection, host, port, tls), remedy)
        if not tls and not is_loopback(host):
            yield CheckResult(name, "warning", "PHI is sent over the network unencrypted", "use TLS")
        if isinstance(peer, HttpPeer) and peer.oauth2:
            yield from _check_oauth2(f"{name}.oauth2", peer.oauth2)
    if oidc:
        remedy = "set board.oidc.issuer to the provider's issuer URL, and board.oidc.tls.ca to its CA"
        yield run_probe("board.oidc.issuer", partial(_probe_oidc_discovery, oidc), remedy)
