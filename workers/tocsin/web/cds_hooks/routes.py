"""The discovery and `patient-view` endpoints."""

import json
from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from tocsin.adapters.fhir.resources import Patient, decode_json
from tocsin.common.errors import InvalidInputError
from tocsin.common.logging import log
from tocsin.common.metrics import LISTENER_REJECTIONS
from tocsin.config.senders import SenderRegistry
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.context import PipelineContext
from tocsin.store.charts import load_open_alerts
from tocsin.web.authorization import Context
from tocsin.web.cds_hooks.authentication import AuthenticatedClient, ClientAuthenticator, InvalidTokenError
from tocsin.web.cds_hooks.cards import Card, build_cards
from tocsin.web.cds_hooks.patients import PatientQuery, UnresolvedPatientError, resolve_chart

_SERVICE_ID = "tocsin-alerts"
_SERVICE = {
    "id": _SERVICE_ID,
    "hook": "patient-view",
    "title": "Tocsin alerts and risks",
    "description": "The patient's open alerts, and the predicted risks that this site has calibrated.",
    "prefetch": {"patient": "Patient/{{context.patientId}}"},
    "usageRequirements": "The prefetched Patient must have the medical record number, with its identifier system.",
}
_EXPLANATIONS = {
    "shadow_mode": "Tocsin is in shadow mode, and shows nothing to clinicians.",
    "not_a_clinician": "context.userId is not a Practitioner or a PractitionerRole.",
    "unknown_patient": "Tocsin has no record under this Patient's id or identifiers. Check authority_aliases.",
    "ambiguous_patient": "This Patient's id and identifiers do not agree on one of Tocsin's records.",
    "birth_date_differs": "Tocsin's record under this identifier has another date of birth.",
    "nothing_to_show": "The patient has no open live alert and no calibrated risk.",
}

_router = APIRouter(prefix="/cds-services", include_in_schema=False)


class _HookContext(BaseModel):
    user_id: str = Field(alias="userId", pattern=r"^[!-~]{1,300}$")
    patient_id: str = Field(alias="patientId", pattern=r"^[!-~]{1,200}$")


class _HookRequest(BaseModel):
    hook: Literal["patient-view"]
    hook_instance: UUID = Field(alias="hookInstance")
    fhir_server: str = Field(default="", alias="fhirServer")
    context: _HookContext
    prefetch: dict[str, Any] = Field(default={})


def _authenticate_client(
    request: Request,
    context: Context,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> AuthenticatedClient:
    authenticator: ClientAuthenticator = request.app.state.cds_authenticator
    http = context.settings.http
    try:
        audience = http.build_url(http.port) + request.scope["path"]
        return authenticator.authenticate_token(bearer.credentials if bearer else "", audience)
    except InvalidTokenError as error:
        LISTENER_REJECTIONS.labels("cds_hooks", "invalid_token").inc()
        log.warning("a CDS Hooks token was refused", cause=str(error))
        raise HTTPException(401, f"invalid bearer token: {error}", {"WWW-Authenticate": "Bearer"}) from None


def _read_query(body: _HookRequest, client: AuthenticatedClient) -> PatientQuery:
    """The prefetched value may also be absent, null or an OperationOutcome."""
    resource, patient = body.prefetch.get("patient"), None
    if isinstance(resource, dict) and resource.get("resourceType") == "Patient":
        patient = decode_json(json.dumps(resource).encode(), Patient)
        if patient.id != body.context.patient_id:
            raise InvalidInputError("the id of prefetch.patient is not context.patientId")
    elif client.settings.fhir_source is None:
        raise HTTPException(412, "prefetch.patient must be the Patient resource")
    return PatientQuery(body.context.patient_id, patient, client.settings.fhir_source, body.fhir_server)


def _load_cards(
    context: PipelineContext, senders: SenderRegistry, body: _HookRequest, client: AuthenticatedClient
) -> tuple[str | None, list[Card], str]:
    """Return the patient's key, the cards, and the reason code that applies if there are none."""
    if context.settings.policy.mode != "live":
        return None, [], "shadow_mode"
    # The hook also fires in a patient portal, for the patient or a relative.
    if body.context.user_id.split("/")[-2:-1] not in (["Practitioner"], ["PractitionerRole"]):
        return None, [], "not_a_clinician"
    try:
        query = _read_query(body, client)
        with context.database.read() as transaction:
            chart = resolve_chart(transaction, query, senders)
            open_alerts = load_open_alerts(transaction, [chart.patient])
    except InvalidInputError as error:
        raise HTTPException(400, str(error)) from None
    except UnresolvedPatientError as error:
        LISTENER_REJECTIONS.labels("cds_hooks", error.reason).inc()
        return None, [], error.reason
    return chart.patient, build_cards(chart, open_alerts, context.settings, context.clock.now()), "nothing_to_show"


@_router.get("", dependencies=[Depends(_authenticate_client)])
def list_services() -> dict[str, Any]:
    return {"services": [_SERVICE]}


@_router.post(f"/{_SERVICE_ID}")
def invoke_patient_view(
    request: Request,
    context: Context,
    client: Annotated[AuthenticatedClient, Depends(_authenticate_client)],
    body: _HookRequest,
) -> dict[str, Any]:
    """The audit entry is written first, so that no unaudited card is served."""
    patient, cards, reason = _load_cards(context, request.app.state.cds_senders, body, client)
    detail = {
        "page": "cds_hooks",
        "by": f"{body.context.user_id} (in {client.name})",
        "hook_instance": str(body.hook_instance),
        "cards": [card["uuid"] for card in cards],
        **({} if cards else {"reason": reason}),
    }
    if reason == "not_a_clinician":
        # The user id is then a patient's or a relative's.
        detail["by"] = f"a user who is not a clinician (in {client.name})"
    with context.database.write() as transaction:
        context.audit_log.append(transaction, [AuditEntry("view", None, patient, detail)])
    if cards:
        return {"cards": cards}
    return {"cards": [], "extension": {"tocsin.no-cards": {"reason": reason, "detail": _EXPLANATIONS[reason]}}}


def add_cds_hooks(app: FastAPI, context: PipelineContext) -> None:
    """Raises SetupError if a client's `jwks_file` is unusable."""
    app.state.cds_authenticator = ClientAuthenticator(context.settings.cds_clients, context.database)
    app.state.cds_senders = SenderRegistry(context.settings, context.code_map)
    app.include_router(_router)
