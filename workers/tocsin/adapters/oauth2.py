"""Access tokens from the OAuth 2.0 client credentials grant."""

import math
import time
from collections.abc import Generator
from typing import Annotated
from urllib.parse import urlencode

import httpx
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc7523 import PrivateKeyJWT
from joserfc.errors import JoseError
from pydantic import BaseModel, StringConstraints, ValidationError

from tocsin.adapters.http_errors import PeerUnreachableError, build_status_error
from tocsin.common.errors import SetupError, UnavailableError
from tocsin.common.logging import format_network_error
from tocsin.config.connections import OAuth2Settings, Tls

_PEER_NAME = "the server at oauth2.token_url"
_RENEWAL_MARGIN_S = 60
# SMART Backend Services allows at most 300 s, and the margin allows for clock skew.
_ASSERTION_LIFETIME_S = 240


class _TokenResponse(BaseModel):
    access_token: Annotated[str, StringConstraints(pattern=r"^[!-~]+$")]
    expires_in: float | None = None


class _ErrorResponse(BaseModel):
    # `error_description` is not read, because it can repeat the credentials.
    error: Annotated[str, StringConstraints(pattern=r"^[a-z_]{1,40}$")]


def _create_client_auth(settings: OAuth2Settings) -> ClientAuth:
    if settings.client_secret is not None:
        method = "client_secret_basic" if settings.secret_in == "header" else "client_secret_post"
        return ClientAuth(settings.client_id, settings.client_secret.get_secret_value(), method)
    assert settings.private_key
    headers = {"kid": settings.key_id} if settings.key_id else {}
    signer = PrivateKeyJWT(
        str(settings.token_url), headers=headers, alg=settings.algorithm, expires_in=_ASSERTION_LIFETIME_S
    )
    try:
        client_auth = ClientAuth(settings.client_id, settings.private_key.read_bytes(), signer)
        signer.sign(client_auth, str(settings.token_url))
    except OSError as error:
        raise SetupError(f"cannot read oauth2.private_key {settings.private_key}: {error.strerror}") from None
    except (JoseError, ValueError, TypeError):
        raise SetupError(
            f"{settings.private_key} is not an unencrypted PEM private key for oauth2.algorithm {settings.algorithm}"
        ) from None
    return client_auth


def _format_error_code(response: httpx.Response) -> str:
    try:
        return f" ({_ErrorResponse.model_validate_json(response.content).error})"
    except ValidationError:
        return ""


class ClientCredentialsAuth(httpx.Auth):
    """Renews its token before it expires, and when a server answers 401. A failure raises UnavailableError."""

    def __init__(self, settings: OAuth2Settings, timeout_s: float) -> None:
        self._settings = settings
        self._timeout_s = timeout_s
        self._client_auth = _create_client_auth(settings)
        self._tls_context = (settings.tls or Tls()).create_context(server=False)
        self._authorization = ""
        self._renew_at = -math.inf

    def _post_token_request(self) -> httpx.Response:
        settings = self._settings
        form = {**settings.parameters, "grant_type": "client_credentials"}
        form |= {"scope": settings.scopes} if settings.scopes else {}
        headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
        url, headers, body = self._client_auth.prepare("POST", str(settings.token_url), headers, urlencode(form))
        try:
            return httpx.post(
                url, content=body, headers=headers, verify=self._tls_context, timeout=self._timeout_s, trust_env=False
            )
        except httpx.HTTPError as error:
            raise PeerUnreachableError(f"{_PEER_NAME} cannot be reached ({format_network_error(error)})") from None

    def renew_token(self) -> None:
        requested_at, response = time.monotonic(), self._post_token_request()
        if not response.is_success:
            raise build_status_error(UnavailableError, _PEER_NAME, response, _format_error_code(response))
        try:
            token = _TokenResponse.model_validate_json(response.content)
        except ValidationError:
            raise UnavailableError(f"{_PEER_NAME} answered without a valid access_token") from None
        lifetime_s = token.expires_in or math.inf
        self._authorization = f"Bearer {token.access_token}"
        self._renew_at = requested_at + lifetime_s - min(_RENEWAL_MARGIN_S, lifetime_s / 2)

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if time.monotonic() < self._renew_at:
            request.headers["Authorization"] = self._authorization
            if (yield request).status_code != httpx.codes.UNAUTHORIZED:
                return
        self.renew_token()
        request.headers["Authorization"] = self._authorization
        yield request
