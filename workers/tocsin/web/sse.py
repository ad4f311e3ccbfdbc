"""Server-sent events: the system's warnings and a fingerprint of the open alerts. They hold no patient data."""

import asyncio
import json
import threading
import time
from collections.abc import AsyncIterator, Callable

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from tocsin.common.errors import UnavailableError
from tocsin.web.authorization import Viewer
from tocsin.web.response_models.operations import StatusView

_EVENT_INTERVAL_S = 1
_CACHE_TTL_S = _EVENT_INTERVAL_S / 2
# The browser reconnects when a stream ends, which validates its session again.
_EVENTS_PER_STREAM = 60
_DATABASE_UNAVAILABLE_JSON = json.dumps({"warnings": ["The database cannot be reached. Nothing here is current."]})

router = APIRouter(include_in_schema=False)


class StatusCache:
    """Shares one status query among all streams, so that the database load does not grow with their number."""

    def __init__(self, load_status: Callable[[], StatusView]) -> None:
        self._load_status = load_status
        self._lock = threading.Lock()
        self._status_json, self._loaded_at = "", 0.0

    def get_json(self) -> str:
        with self._lock:
            if time.monotonic() - self._loaded_at > _CACHE_TTL_S:
                try:
                    self._status_json = json.dumps(self._load_status())
                except UnavailableError:
                    self._status_json = _DATABASE_UNAVAILABLE_JSON
                self._loaded_at = time.monotonic()
            return self._status_json


@router.get("/events")
def stream_status(request: Request, _: Viewer) -> StreamingResponse:
    status_cache: StatusCache = request.app.state.status_cache

    async def generate_events() -> AsyncIterator[str]:
        yield "retry: 500\n\n"
        for _ in range(_EVENTS_PER_STREAM):
            yield f"data: {await run_in_threadpool(status_cache.get_json)}\n\n"
            await asyncio.sleep(_EVENT_INTERVAL_S)

    return StreamingResponse(generate_events(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
