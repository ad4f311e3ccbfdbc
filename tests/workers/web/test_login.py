from types import SimpleNamespace

from fastapi import FastAPI
from fastapi.testclient import TestClient
from structlog.testing import capture_logs

from tests.support.peers import run_http_receiver
from tocsin.config.connections import Tls
from tocsin.config.settings import OidcSettings
from tocsin.web import login


def test_untrusted_provider_is_logged_with_the_verification_message(harness, certificates):
    app = FastAPI()
    app.state.context = SimpleNamespace(settings=harness.settings)
    app.include_router(login.router)
    with run_http_receiver(tls=Tls(**certificates).create_context(server=True)) as (url, _), capture_logs() as logs:
        oidc = OidcSettings(issuer=url, client_id="tocsin", roles={})
        login.add_oidc_client(app, oidc, harness.settings.http, harness.context.audit_log)
        assert TestClient(app).get("/login/oidc").status_code == 503
    assert any("TLS certificate verification failed" in entry.get("cause", "") for entry in logs)
