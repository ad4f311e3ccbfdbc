"""`/metrics`, `/healthz` and `/readyz`. None of them exposes patient data."""

import threading
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.registry import Collector

from tocsin.config.connections import create_listening_socket
from tocsin.config.settings import HttpSettings


def create_health_app(
    get_liveness: Callable[[], tuple[bool, dict[str, str]]],
    get_readiness: Callable[[], tuple[bool, bool, dict[str, str]]],
    refresh_gauges: Callable[[], None],
    collector: Collector,
) -> FastAPI:
    app = FastAPI(title="Tocsin", version="1", openapi_url="/api/openapi.json", docs_url=None, redoc_url=None)

    @app.get("/healthz", include_in_schema=False)
    def check_liveness() -> JSONResponse:
        is_alive, stage_statuses = get_liveness()
        return JSONResponse({"ok": is_alive, "parts": stage_statuses}, 200 if is_alive else 503)

    @app.get("/readyz", include_in_schema=False)
    def check_readiness(strict: bool = False) -> JSONResponse:
        """With `strict`, a degraded worker also responds with 503. Use it for monitoring, not for load balancing."""
        is_ready, is_degraded, stage_statuses = get_readiness()
        is_ok = is_ready and not (strict and is_degraded)
        return JSONResponse({"ok": is_ok, "degraded": is_degraded, "parts": stage_statuses}, 200 if is_ok else 503)

    @app.get("/metrics", include_in_schema=False)
    def export_metrics() -> Response:
        refresh_gauges()
        return Response(generate_latest(collector), media_type=CONTENT_TYPE_LATEST)

    return app


class HttpServer:
    def __init__(self, app: FastAPI, settings: HttpSettings) -> None:
        listener = create_listening_socket(settings.host, settings.port, "http")
        self.port: int = listener.getsockname()[1]
        # Server-sent event streams are long-lived, so a shutdown waits at most 1 s for open connections.
        config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=1)
        config.load()
        config.ssl = settings.tls.create_context(server=True) if settings.tls else None
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), name="http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join(timeout=5)
