"""FastAPI dependencies for authentication, role checks and the auditing of views."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tocsin.config.settings import Role
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.context import PipelineContext
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Database
from tocsin.web.tokens import User, find_user

SESSION_COOKIE = "tocsin_session"
CSRF_HEADER = "x-tocsin"
"""Required with a session cookie on any method but GET. A cross-site request can send the cookie, but not this."""
REFRESH_HEADER = "x-tocsin-refresh"
"""Marks a page's automatic refresh."""
_REFRESH_AUDIT_INTERVAL_S = 300

_BearerCredentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _get_context(request: Request) -> PipelineContext:
    context: PipelineContext = request.app.state.context
    return context


Context = Annotated[PipelineContext, Depends(_get_context)]


def _authenticate_request(
    request: Request, database: Database, bearer: HTTPAuthorizationCredentials | None
) -> User | None:
    if bearer:
        return find_user(database, bearer.credentials, is_session=False)
    if request.method != "GET" and CSRF_HEADER not in request.headers:
        return None
    session_token = request.cookies.get(SESSION_COOKIE)
    return find_user(database, session_token, is_session=True) if session_token else None


def _require_role(role: Role) -> Callable[..., User]:
    def authorize_user(request: Request, context: Context, bearer: _BearerCredentials) -> User:
        if (user := _authenticate_request(request, context.database, bearer)) is None:
            raise HTTPException(401, "sign in first", {"WWW-Authenticate": "Bearer"})
        if not user.has_role(role):
            raise HTTPException(403, f"this operation requires the role {role}")
        return user

    return authorize_user


Viewer = Annotated[User, Depends(_require_role("viewer"))]
Clinician = Annotated[User, Depends(_require_role("clinician"))]
Admin = Annotated[User, Depends(_require_role("admin"))]


class ViewAuditor:
    """Audits every page view, and a page's automatic refreshes once per `_REFRESH_AUDIT_INTERVAL_S`."""

    def __init__(self, database: Database, audit_log: AuditLog) -> None:
        self._database, self._audit_log = database, audit_log
        self._last_audit_times: dict[tuple[str, str, str | None], float] = {}
        self._lock = threading.Lock()

    def record_view(self, user: User, page: str, patients: Sequence[str | None], is_refresh: bool) -> None:
        """Raises UnavailableError if the audit entries cannot be written, so that no unaudited view is served."""
        now, view_keys = time.monotonic(), [(user.name, page, patient) for patient in patients]
        with self._lock:
            self._last_audit_times = {
                key: audited_at
                for key, audited_at in self._last_audit_times.items()
                if now - audited_at < _REFRESH_AUDIT_INTERVAL_S
            }
            view_keys = [key for key in view_keys if not (is_refresh and key in self._last_audit_times)]
        if not view_keys:
            return
        entries = [AuditEntry("view", None, patient, {"page": page, "by": user.name}) for *_, patient in view_keys]
        with self._database.write() as transaction:
            self._audit_log.append(transaction, entries)
        with self._lock:
            self._last_audit_times |= dict.fromkeys(view_keys, now)


type _RecordView = Callable[[str, *tuple[str | None, ...]], None]


def _create_audit_recorder(request: Request, user: Viewer) -> _RecordView:
    auditor: ViewAuditor = request.app.state.view_auditor
    return lambda page, *patients: auditor.record_view(user, page, patients, REFRESH_HEADER in request.headers)


AuditRecorder = Annotated[_RecordView, Depends(_create_audit_recorder)]
"""Requires the viewer role. Call it with the page name and each patient whose record it shows, or None for a list."""
