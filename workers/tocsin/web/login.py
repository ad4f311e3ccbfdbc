"""Login with a token link, or through the hospital's OpenID Connect provider."""

import math
import re
import time
from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from tocsin.common.clock import DAY_S, HOUR_S
from tocsin.common.logging import format_network_error, log
from tocsin.config.connections import Tls
from tocsin.config.settings import HttpSettings, OidcSettings, Settings
from tocsin.pipeline.context import PipelineContext
from tocsin.store.audit_log import AuditLog
from tocsin.web.authorization import CSRF_HEADER, SESSION_COOKIE, Context
from tocsin.web.oidc_claims import resolve_user
from tocsin.web.tokens import User, end_session, find_user, issue_token

_LOGIN_TIMEOUT_S = 600
# RFC 6265bis has browsers reduce any longer age to this.
_MAX_COOKIE_AGE_S = 400 * DAY_S
_LOCAL_PATH_PATTERN = re.compile(r"/(?![/\\])[!-~]{0,2000}")

router = APIRouter(include_in_schema=False)


def _is_https(http: HttpSettings) -> bool:
    return bool(http.tls) or str(http.public_url).startswith("https:")


def add_oidc_client(app: FastAPI, oidc: OidcSettings, http: HttpSettings, audit_log: AuditLog) -> None:
    from authlib.integrations.starlette_client import OAuth
    from starlette.middleware.sessions import SessionMiddleware

    # This cookie holds only a login's state, nonce and return path. All workers derive the same key.
    signing_key = audit_log.compute_keyed_hash(b"\0sign-in")
    app.add_middleware(
        SessionMiddleware, signing_key, "tocsin_sign_in", _LOGIN_TIMEOUT_S, "/login", https_only=_is_https(http)
    )
    transport_options = {"verify": (oidc.tls or Tls()).create_context(server=False), "trust_env": False}
    app.state.oidc_client = OAuth().register(
        "hospital",
        client_id=oidc.client_id,
        client_secret=oidc.client_secret.get_secret_value() if oidc.client_secret else None,
        server_metadata_url=oidc.discovery_url,
        client_kwargs={"scope": oidc.scopes, "code_challenge_method": "S256", **transport_options},
    )


def _sanitize_return_path(path: str) -> str:
    """Return "/" unless `path` is on this origin. A browser reads "//" and "/\\" as the start of a host."""
    return path if _LOCAL_PATH_PATTERN.fullmatch(path) else "/"


def get_return_path(request: Request) -> str:
    """Return the page to open after a login that `request` made necessary, or that it failed."""
    if request.url.path.startswith("/login"):
        return _sanitize_return_path(request.query_params.get("next", ""))
    return _sanitize_return_path(f"{request.url.path}?{request.url.query}".removesuffix("?"))


def _compute_session_end(settings: Settings) -> float:
    return time.time() + settings.board.session_hours * HOUR_S


def _start_session(context: PipelineContext, user: User, return_path: str) -> Response:
    """The session expires at `user.expires_at`."""
    session_token = issue_token(context.database, context.audit_log, user, is_session=True)
    lifetime_s = min((user.expires_at or math.inf) - time.time(), _MAX_COOKIE_AGE_S)
    response = RedirectResponse(_sanitize_return_path(return_path), 303)
    response.set_cookie(
        SESSION_COOKIE, session_token, math.ceil(lifetime_s), httponly=True, secure=_is_https(context.settings.http)
    )
    return response


@router.get("/login")
def log_in_with_token(request: Request, context: Context, token: str = "") -> Response:
    """A viewer's session, such as a wall screen's, lasts as long as its token. One that can act is limited."""
    if (user := find_user(context.database, token, is_session=False)) is None:
        raise HTTPException(401, "This link has expired, or was revoked." if token else "sign in first")
    if user.has_role("clinician"):
        user = user._replace(expires_at=min(_compute_session_end(context.settings), user.expires_at or math.inf))
    return _start_session(context, user, get_return_path(request))


def _format_provider_error(error: Exception) -> str:
    """Include an OAuth error code such as `invalid_client`. The browser can supply it, so its form is checked."""
    error_code = str(getattr(error, "error", ""))
    return error_code if re.fullmatch("[a-z_]{1,40}", error_code) else format_network_error(error)


def _get_oidc_client(request: Request) -> Any:
    if not hasattr(request.app.state, "oidc_client"):
        raise HTTPException(404, "No sign-in provider is configured (board.oidc).")
    return request.app.state.oidc_client


@router.get("/login/oidc")
async def redirect_to_provider(request: Request, context: Context) -> Any:
    client, base_url = _get_oidc_client(request), str(context.settings.http.public_url or request.base_url)
    request.session["return_path"] = get_return_path(request)
    try:
        return await client.authorize_redirect(request, f"{base_url.rstrip('/')}/login/callback")
    except Exception as error:
        log.warning("the OIDC provider at board.oidc.issuer is unreachable", cause=_format_provider_error(error))
        raise HTTPException(503, "The hospital's sign-in provider cannot be reached.") from None


async def _fetch_userinfo(client: Any, token: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Return None if the request fails. Authlib checks that the response has the ID token's `sub`."""
    try:
        return await client.userinfo(token=token) if "userinfo_endpoint" in client.server_metadata else {}
    except Exception as error:
        log.warning("the OIDC UserInfo request failed", cause=_format_provider_error(error))
        return None


@router.get("/login/callback")
async def handle_oidc_callback(request: Request, context: Context) -> Response:
    client, oidc = _get_oidc_client(request), context.settings.board.oidc
    assert oidc
    try:
        token = await client.authorize_access_token(request)
        id_token_claims = token["userinfo"]
    except Exception as error:
        log.warning("OIDC login failed", cause=_format_provider_error(error))
        raise HTTPException(401, "The hospital's sign-in provider did not confirm your identity.") from None
    userinfo = await _fetch_userinfo(client, token)
    if not (user := resolve_user([id_token_claims, userinfo or {}], oidc)):
        if userinfo is None:
            raise HTTPException(503, "The hospital's sign-in provider did not return your groups.")
        claim_names = sorted({*id_token_claims, *userinfo})
        log.warning("no value of board.oidc.roles_claim is in board.oidc.roles", claim_names=claim_names)
        raise HTTPException(403, "Your account is in none of the groups that may use Tocsin.")
    user = user._replace(expires_at=_compute_session_end(context.settings))
    return await run_in_threadpool(_start_session, context, user, request.session.pop("return_path", "/"))


@router.post("/logout", status_code=204)
def log_out(request: Request, response: Response, context: Context) -> None:
    if CSRF_HEADER in request.headers:
        end_session(context.database, request.cookies.get(SESSION_COOKIE, ""))
        response.delete_cookie(SESSION_COOKIE)
