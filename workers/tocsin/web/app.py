"""Adds the board's pages, API and login routes to the worker's HTTP application."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tocsin.adapters.destinations.acknowledgement_links import LinkSigner
from tocsin.common.errors import UnavailableError
from tocsin.common.logging import format_error, log
from tocsin.pipeline.context import PipelineContext
from tocsin.web import (
    acknowledgement_routes,
    command_api,
    login,
    operations_routes,
    pages,
    query_api,
    reading_routes,
    sse,
)
from tocsin.web.authorization import ViewAuditor
from tocsin.web.rendering import create_template_environment
from tocsin.web.views.common import NotFoundError
from tocsin.web.views.operations import load_status_view

_PACKAGE_DIRECTORY = Path(__file__).parent
_MAX_BODY_BYTES = 2**16
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_API_ERROR_DESCRIPTIONS = {
    400: "The body is not JSON",
    401: "Not authenticated",
    403: "The user's role does not permit this operation",
    404: "Not found",
    409: "The request conflicts with the current state",
    503: "The database or a model is unavailable",
}


class _SecurityHeadersMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        await self._app(scope, receive, send_with_headers)


def _handle_error(request: Request, error: Exception) -> Response:
    """Respond without the request's values or an unexpected error's message, since both can hold patient data."""
    is_api_request, headers = request.url.path.startswith(("/api/", "/cds-services")), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, str(error.detail), error.headers
    elif isinstance(error, RequestValidationError):
        details = [
            {"loc": detail["loc"][:2], "msg": detail["msg"], "type": detail["type"]} for detail in error.errors()
        ]
        if is_api_request:
            return JSONResponse({"detail": details}, 422)
        status, message = 422, "; ".join(f"{detail['loc'][-1]}: {detail['msg']}" for detail in details)
    elif isinstance(error, NotFoundError | UnavailableError):
        status, message = 404 if isinstance(error, NotFoundError) else 503, str(error)
    else:
        log.error("HTTP request failed", cause=format_error(error))
        # A 500 response bypasses the middleware, and uvicorn closes the connection after it.
        status, message, headers = 500, "Internal server error.", _SECURITY_HEADERS | {"Connection": "close"}
    if is_api_request:
        return JSONResponse({"detail": message}, status, headers)
    has_oidc = hasattr(request.app.state, "oidc_client")
    page = pages.render_page(
        request,
        "error",
        None,
        status=status,
        message=message,
        has_oidc=has_oidc,
        return_path=login.get_return_path(request),
    )
    return HTMLResponse(page, status, headers)


def add_board(app: FastAPI, context: PipelineContext) -> None:
    settings = context.settings
    app.state.context = context
    app.state.view_auditor = ViewAuditor(context.database, context.audit_log)
    app.state.status_cache = sse.StatusCache(
        lambda: load_status_view(
            context.database, app.state.context.inference, app.state.context.settings, context.clock.now()
        )
    )
    app.state.templates = create_template_environment(_PACKAGE_DIRECTORY / "templates", settings.timezone)
    for api_router in (query_api.router, reading_routes.api_router, operations_routes.api_router, command_api.router):
        app.include_router(
            api_router,
            prefix="/api",
            responses={status: {"description": text} for status, text in _API_ERROR_DESCRIPTIONS.items()},
        )
    for router in (pages.router, reading_routes.page_router, operations_routes.page_router, sse.router, login.router):
        app.include_router(router)
    app.state.link_signer = LinkSigner(context.database, settings.http)
    app.include_router(acknowledgement_routes.router)
    if settings.cds_clients:
        from tocsin.web.cds_hooks.routes import add_cds_hooks

        add_cds_hooks(app, context)
    app.mount("/static", StaticFiles(directory=_PACKAGE_DIRECTORY / "static"))
    for error_type in (HTTPException, RequestValidationError, NotFoundError, UnavailableError, Exception):
        app.add_exception_handler(error_type, _handle_error)
    if settings.board.oidc:
        login.add_oidc_client(app, settings.board.oidc, settings.http, context.audit_log)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=_MAX_BODY_BYTES)
    app.add_middleware(_SecurityHeadersMiddleware)
