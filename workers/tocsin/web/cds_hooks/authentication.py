"""Verifies the JWT that a CDS client signs for each request."""

import json
import threading
import time
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

from joserfc import jws
from joserfc.errors import InvalidKeyIdError, JoseError
from joserfc.jwk import Key, KeySet
from pydantic import BaseModel, Field, FiniteFloat, HttpUrl, ValidationError

from tocsin.adapters.http_client import create_http_client
from tocsin.adapters.http_errors import build_status_error, translate_http_errors
from tocsin.common.errors import SetupError, TocsinError, UnavailableError, format_validation_error
from tocsin.common.logging import format_error, log
from tocsin.config.cds_hooks import CdsClient
from tocsin.config.connections import HttpPeer
from tocsin.store.database import Database
from tocsin.store.nonces import consume_nonce

_CLOCK_SKEW_S = 60
_MAX_LIFETIME_S = 3600
_KEY_REFRESH_INTERVAL_S = 300
_MIN_FETCH_INTERVAL_S = 10
_MAX_KEY_AGE_S = 3600
_FETCH_TIMEOUT_S = 3
_JOSE_ERRORS = (JoseError, ValueError, TypeError, KeyError, RecursionError)

NonEmpty = Annotated[str, Field(min_length=1)]


class _Header(BaseModel):
    alg: Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512"]
    typ: Literal["JWT"]
    kid: NonEmpty
    jku: HttpUrl | None = None


class _Claims(BaseModel, strict=True):
    iss: str
    aud: str | list[str]
    exp: FiniteFloat
    iat: FiniteFloat
    nbf: FiniteFloat = 0
    jti: NonEmpty
    tenant: str | None = None


class InvalidTokenError(TocsinError):
    """The message names the rule that the token breaks, and none of its values."""


class AuthenticatedClient(NamedTuple):
    name: str
    settings: CdsClient


class _KeyCache:
    """One client's public keys. They are loaded again periodically, and for an unknown `kid`."""

    def __init__(self, name: str, client: CdsClient) -> None:
        self._name, self._client, self._lock = name, client, threading.Lock()
        self._keys = KeySet([])
        self._loaded_at = self._attempted_at = -float("inf")
        if client.jwks_file:
            try:
                self._load_keys()
            except (OSError, *_JOSE_ERRORS) as error:
                cause = error.strerror if isinstance(error, OSError) else "it is not a JWK Set"
                raise SetupError(f"cannot use cds_clients.{name}.jwks_file: {cause}") from None

    def _fetch_document(self) -> bytes:
        if self._client.jwks_file:
            return self._client.jwks_file.read_bytes()
        peer = HttpPeer(url=self._client.jwks_url, tls=self._client.tls, timeout_s=_FETCH_TIMEOUT_S)
        with create_http_client(peer) as http_client, translate_http_errors("the key server"):
            response = http_client.get(str(peer.url))
        if not response.is_success:
            raise build_status_error(UnavailableError, "the key server", response)
        return response.content

    def _load_keys(self) -> None:
        self._keys = KeySet.import_key_set(json.loads(self._fetch_document()))
        self._loaded_at = time.monotonic()

    def get_key(self, key_id: str) -> Key:
        """Raises InvalidKeyIdError, or UnavailableError if no recent keys could be loaded."""
        with self._lock:
            now = time.monotonic()
            is_known = any(key.kid == key_id for key in self._keys)
            needs_refresh = not is_known or now - self._loaded_at > _KEY_REFRESH_INTERVAL_S
            if needs_refresh and now - self._attempted_at > _MIN_FETCH_INTERVAL_S:
                self._attempted_at = now
                try:
                    self._load_keys()
                except (OSError, UnavailableError, *_JOSE_ERRORS) as error:
                    log.warning("cannot load a CDS client's keys", client=self._name, cause=format_error(error))
            if now - self._loaded_at > _MAX_KEY_AGE_S:
                raise UnavailableError(f"the keys of cds_clients.{self._name} cannot be loaded")
            return self._keys.get_by_kid(key_id)


def _check_claims(claims: _Claims, audience: str, now: float) -> None:
    if audience not in ([claims.aud] if isinstance(claims.aud, str) else claims.aud):
        raise InvalidTokenError(f"aud must be {audience}")
    if claims.exp + _CLOCK_SKEW_S <= now:
        raise InvalidTokenError("exp is in the past")
    if claims.exp > now + _MAX_LIFETIME_S + _CLOCK_SKEW_S:
        raise InvalidTokenError(f"exp is more than {_MAX_LIFETIME_S} s ahead")
    if max(claims.iat, claims.nbf) > now + _CLOCK_SKEW_S:
        raise InvalidTokenError("iat or nbf is in the future")


class ClientAuthenticator:
    def __init__(self, clients: Mapping[str, CdsClient], database: Database) -> None:
        self._clients, self._database = clients, database
        self._key_caches = {name: _KeyCache(name, client) for name, client in clients.items()}

    def _find_client(self, claims: _Claims) -> AuthenticatedClient:
        matches = [
            AuthenticatedClient(name, client)
            for name, client in self._clients.items()
            if client.issuer == claims.iss and client.tenant in (None, claims.tenant)
        ]
        if not matches:
            raise InvalidTokenError("iss and tenant are not those of any entry in cds_clients")
        return min(matches, key=lambda match: match.settings.tenant is None)

    def _verify_signature(self, token: str) -> tuple[AuthenticatedClient, _Claims]:
        try:
            signature = jws.extract_compact(token.encode())
            header = _Header.model_validate(signature.headers())
            claims = _Claims.model_validate_json(signature.payload)
            client = self._find_client(claims)
            if header.jku and header.jku != client.settings.jwks_url:
                raise InvalidTokenError("jku is not the client's jwks_url")
            key = self._key_caches[client.name].get_key(header.kid)
            registry = jws.JWSRegistry(algorithms=[header.alg], strict_check_header=False)
            jws.deserialize_compact(token, key, registry=registry)
        except ValidationError as error:
            raise InvalidTokenError(format_validation_error(error)) from None
        except InvalidKeyIdError:
            raise InvalidTokenError("kid is not in the client's JWK Set") from None
        except _JOSE_ERRORS:
            raise InvalidTokenError("it is not a JWT, or its signature is invalid") from None
        return client, claims

    def authenticate_token(self, token: str, audience: str) -> AuthenticatedClient:
        """Uses up the token's `jti`. Raises InvalidTokenError or UnavailableError."""
        client, claims = self._verify_signature(token)
        _check_claims(claims, audience, self._database.clock.now())
        with self._database.write() as transaction:
            is_first_use = consume_nonce(transaction, f"jwt {client.name} {claims.jti}", claims.exp + _CLOCK_SKEW_S)
        if not is_first_use:
            raise InvalidTokenError("jti has been used before")
        return client
