"""Settings for services, listeners, image servers and destinations, including TLS."""

import base64
import ipaddress
import socket
import ssl
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, HttpUrl, IPvAnyNetwork, SecretStr, StringConstraints, model_validator

from tocsin.common.config_model import ConfigModel
from tocsin.common.errors import SetupError

Port = Annotated[int, Field(ge=0, le=65535)]
AeTitle = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[ -\[\]-~]{1,16}$")]
EventKind = Literal["page", "alert", "risk", "study", "worklist", "diagnosis", "summary"]


class Tls(ConfigModel, frozen=True):
    certificate: Path | None = None
    """The local certificate. Required for a listener, and for a client with mutual TLS."""
    key: Path | None = None
    ca: Path | None = None
    """The CA of the peer's certificate. If set, a listener requires mutual TLS. A client defaults to the system CAs."""

    def create_context(self, *, server: bool) -> ssl.SSLContext:
        try:
            if server:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                if self.certificate is None:
                    raise SetupError("tls.certificate is required for a listener")
                if self.ca:
                    context.load_verify_locations(self.ca)
                    context.verify_mode = ssl.CERT_REQUIRED
            else:
                context = ssl.create_default_context(cafile=self.ca)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key)
        except OSError as error:
            files = ", ".join(str(path) for path in (self.certificate, self.key, self.ca) if path)
            raise SetupError(f"cannot use the TLS files {files}: {error.strerror}") from None
        return context


class Sasl(ConfigModel, frozen=True):
    mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = "SCRAM-SHA-512"
    username: str
    password: SecretStr


class KafkaSettings(ConfigModel, frozen=True):
    servers: str | None = None
    """Comma-separated host:port pairs. If None, the bus is a database table."""
    group: str = "tocsin"
    session_timeout_s: float = Field(default=15, gt=0)
    partitions: int | None = Field(default=None, gt=0)
    replication_factor: int | None = Field(default=None, gt=0)
    """This and `partitions` apply to the topics that Tocsin creates. If None, they follow from the cluster."""
    tls: Tls | None = None
    sasl: Sasl | None = None

    @model_validator(mode="after")
    def _validate_plain_requires_tls(self) -> Self:
        if self.sasl and self.sasl.mechanism == "PLAIN" and not self.tls:
            raise ValueError("SASL PLAIN sends the password in cleartext, so kafka.tls is required")
        return self


class TritonSettings(ConfigModel, frozen=True):
    url: str | None = None
    """host:port of the gRPC endpoint. If None, the models run in this process."""
    timeout_s: float = Field(default=5, gt=0)
    tls: Tls | None = None


class Listener(ConfigModel, frozen=True):
    enabled: bool = True
    host: str = "127.0.0.1"
    port: Port
    allow: tuple[IPvAnyNetwork, ...] | None = None
    """Allowed addresses or networks. None allows all."""
    senders: tuple[str, ...] | None = None
    """Allowed MSH-3 values or calling AE titles. None allows all."""
    tls: Tls | None = None

    def is_address_allowed(self, address: str) -> bool:
        peer = ipaddress.ip_address(address.partition("%")[0])
        peer = getattr(peer, "ipv4_mapped", None) or peer
        return self.allow is None or any(peer in network for network in self.allow)


class MllpListener(Listener, frozen=True):
    port: Port = 2575


class DicomListener(Listener, frozen=True):
    port: Port = 11112
    ae_title: AeTitle = "TOCSIN"


class Listeners(ConfigModel, frozen=True):
    mllp: MllpListener = MllpListener()
    dicom: DicomListener = DicomListener()


def build_listen_error(host: str, port: int, setting: str, error: OSError) -> SetupError:
    return SetupError(f"cannot listen on {host}:{port} ({setting}.port): {error.strerror}")


def create_listening_socket(host: str, port: int, setting: str) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise build_listen_error(host, port, setting, error) from None
    # Connections inherit it. asyncio skips a socket whose `proto` is 0, and a body would wait 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Peer(ConfigModel, frozen=True):
    timeout_s: float = Field(default=30, gt=0)
    tls: Tls | None = None


class OAuth2Settings(ConfigModel, frozen=True):
    """The client credentials grant (RFC 6749, section 4.4)."""

    token_url: HttpUrl
    client_id: str
    client_secret: SecretStr | None = None
    secret_in: Literal["header", "body"] = "header"
    """`client_secret_basic` or `client_secret_post`."""
    private_key: Path | None = None
    """A PEM key that signs a client assertion (RFC 7523), as SMART Backend Services requires."""
    key_id: str | None = None
    algorithm: Literal["RS256", "RS384", "PS256", "ES256", "ES384"] = "RS384"
    scopes: str = ""
    parameters: dict[str, str] = Field(default={})
    """Further parameters of the token request, such as `audience` or `resource`."""
    tls: Tls | None = None

    @model_validator(mode="after")
    def _validate_one_credential(self) -> Self:
        if (self.client_secret is None) == (self.private_key is None):
            raise ValueError("set exactly one of client_secret and private_key")
        return self


class HttpPeer(Peer, frozen=True):
    url: HttpUrl
    authorization: SecretStr | None = None
    """The complete value of the Authorization header."""
    oauth2: OAuth2Settings | None = None

    @model_validator(mode="after")
    def _validate_one_authorization(self) -> Self:
        if self.authorization and self.oauth2:
            raise ValueError("set either authorization or oauth2, not both")
        return self


class RouteFilter(ConfigModel, frozen=True):
    routes: frozenset[str] = frozenset()
    """The routes whose alerts the destination receives. Empty means all routes."""


class OruDestination(Peer, RouteFilter, frozen=True):
    type: Literal["oru"]
    host: str
    port: Port
    application: str = ""
    facility: str = ""
    events: frozenset[Literal["page", "alert", "study"]] = frozenset(("alert", "study"))


class SrDestination(Peer, RouteFilter, frozen=True):
    type: Literal["sr"]
    host: str
    port: Port
    ae_title: AeTitle
    calling_ae_title: AeTitle = "TOCSIN"
    events: frozenset[Literal["study"]] = frozenset(("study",))
    heat_maps: bool = True
    """Whether each positive finding's heat map is sent too, as a Secondary Capture."""


class FhirDestination(HttpPeer, RouteFilter, frozen=True):
    type: Literal["fhir"]
    identifier_systems: dict[str, str] = Field(default={})
    """The FHIR identifier system for each assigning authority."""
    events: frozenset[Literal["risk", "study"]] = frozenset(("risk", "study"))


def decode_signing_key(secret: SecretStr) -> bytes:
    return base64.b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)


def _validate_signing_secret(secret: SecretStr) -> SecretStr:
    try:
        if len(decode_signing_key(secret)) >= 24:
            return secret
    except ValueError:
        pass
    raise ValueError("must be at least 24 random bytes in base64, such as `openssl rand -base64 32` prints")


class WebhookDestination(HttpPeer, RouteFilter, frozen=True):
    type: Literal["webhook"]
    secret: Annotated[SecretStr, AfterValidator(_validate_signing_secret)]
    events: frozenset[EventKind] = frozenset(("alert",))
    acknowledge_minutes: float | None = Field(default=None, gt=0, le=24 * 60)
    """If set, each page has an acknowledgement link that is valid for this long."""


AnyDestination = Annotated[
    OruDestination | SrDestination | FhirDestination | WebhookDestination, Field(discriminator="type")
]
