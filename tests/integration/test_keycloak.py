"""Login and the client credentials grant, against Keycloak."""

import html
import json
import re
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest
from joserfc.jwk import ECKey, RSAKey

from deploy.local.keycloak import Keycloak
from tests.support import hl7
from tests.support.board import RunningBoard
from tests.support.images import build_dicom
from tests.support.peers import find_executable
from tests.support.services import run_test_service
from tocsin.adapters.dicom.dicomweb import DicomWebClient
from tocsin.config.connections import HttpPeer
from tocsin.config.settings import Settings
from tocsin.tools.doctor.network_checks import check_connectivity
from tocsin_schemas.events import StudyReference

SECRET = "a secret: with/reserved+characters%"
KEYS = {"RS384": RSAKey.generate_key(), "ES384": ECKey.generate_key("P-384")}


def build_user(name, role):
    profile = {"email": f"{name}@example.org", "firstName": "Test", "lastName": name}
    credentials = [{"type": "password", "value": SECRET}]
    return {"username": name, "enabled": True, "credentials": credentials, "realmRoles": [role], **profile}


def build_realm():
    # As in Keycloak's defaults, the roles are not in the ID token.
    roles_claim = {"claim.name": "realm_access.roles", "multivalued": "true", "userinfo.token.claim": "true"}
    mapper = {"name": "roles", "protocol": "openid-connect", "protocolMapper": "oidc-usermodel-realm-role-mapper"}
    board_client = {
        "clientId": "board",
        "secret": SECRET,
        "redirectUris": ["*"],
        "protocolMappers": [mapper | {"config": roles_claim | {"id.token.claim": "false"}}],
    }
    key_clients = [
        {
            "clientId": algorithm,
            "serviceAccountsEnabled": True,
            "clientAuthenticatorType": "client-jwt",
            "attributes": {
                "use.jwks.string": "true",
                "jwks.string": json.dumps({"keys": [key.as_dict(private=False, kid="one", alg=algorithm, use="sig")]}),
            },
        }
        for algorithm, key in KEYS.items()
    ]
    return {
        "realm": "hospital",
        "enabled": True,
        "roles": {"realm": [{"name": "icu"}, {"name": "porters"}]},
        "users": [build_user("night.doctor", "icu"), build_user("porter", "porters")],
        "clients": [
            board_client,
            {"clientId": "worker", "secret": SECRET, "serviceAccountsEnabled": True},
            *key_clients,
        ],
    }


@pytest.fixture(scope="module")
def keycloak(tmp_path_factory):
    with run_test_service(Keycloak, tmp_path_factory, realm=build_realm()) as service:
        yield service


def build_oauth2_settings(keycloak, **overrides):
    token_url = f"{keycloak.issuer}/protocol/openid-connect/token"
    return {"token_url": token_url, "client_id": "worker", "client_secret": SECRET, "scopes": "openid", **overrides}


@pytest.fixture
def resource_server(keycloak):
    """Serves a request only if Keycloak accepts its token. GET returns an instance, as WADO-RS does."""
    state = SimpleNamespace(statuses=[], tokens=[], instance=build_dicom())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {"Authorization": self.headers["Authorization"]}
            response = httpx.get(
                f"{keycloak.issuer}/protocol/openid-connect/userinfo", headers=headers, trust_env=False
            )
            state.statuses.append(response.status_code)
            state.tokens.append(headers["Authorization"].removeprefix("Bearer "))
            self.send_response(response.status_code)
            self.send_header("Content-Type", 'multipart/related; type="application/dicom"; boundary=boundary')
            self.end_headers()
            part = b"Content-Type: application/dicom\r\n\r\n" + state.instance
            self.wfile.write(b"--boundary\r\n" + part + b"\r\n--boundary--\r\n")

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()


def test_keycloak_listens_only_on_loopback(keycloak):
    def run_command(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    pids = run_command("pgrep", "--pgroup", str(keycloak.pid)).split()
    lines = run_command(find_executable("ss", "iproute2"), "--no-header", "-tulnp").splitlines()
    addresses = [line.split()[4] for line in lines if any(f"pid={pid}," in line for pid in pids)]
    assert {address.rpartition(":")[0] for address in addresses} == {"127.0.0.1"}


def log_in(board, username):
    client = board.create_client()
    page = client.get("/login/oidc", follow_redirects=True)
    form_url = html.unescape(re.search(r'action="([^"]+)"', page.text)[1])
    # Keycloak's cookies are Secure. Browsers send those to a loopback address, but httpx does not.
    for cookie in client.cookies.jar:
        cookie.secure = False
    return client.post(form_url, data={"username": username, "password": SECRET}, follow_redirects=True)


def test_login_reads_nested_roles_from_userinfo(keycloak, tmp_path):
    settings = f"""[board.oidc]
issuer = "{keycloak.issuer}"
client_id = "board"
client_secret = "{SECRET}"
roles_claim = "realm_access.roles"
roles = {{ icu = "clinician" }}"""
    with closing(RunningBoard(tmp_path, settings)) as board:
        assert "night.doctor, clinician" in log_in(board, "night.doctor").text
        assert log_in(board, "porter").status_code == 403


@pytest.mark.parametrize("method", ["header", "body", *KEYS])
def test_fhir_destination_authenticates(keycloak, resource_server, create_harness, tmp_path, method):
    overrides = {"secret_in": method}
    if method in KEYS:
        (key_path := tmp_path / "key.pem").write_bytes(KEYS[method].as_pem(private=True))
        overrides = {"client_id": method, "client_secret": None, "private_key": key_path}
        overrides |= {"algorithm": method, "key_id": "one"}
    destination = {"type": "fhir", "url": resource_server.url, "oauth2": build_oauth2_settings(keycloak, **overrides)}
    harness = create_harness(mode="live", destinations={"ehr": destination})
    assert harness.send_inputs(*(hl7.build_results(0, name, **hl7.NORMAL_VITALS) for name in "ab")).run_relays() == {}
    assert resource_server.statuses == [200, 200] and len(set(resource_server.tokens)) == 1


def test_dicomweb_client_replaces_a_revoked_token(keycloak, resource_server):
    client = DicomWebClient(HttpPeer(url=resource_server.url, oauth2=build_oauth2_settings(keycloak)), 2**24)
    reference = StudyReference(location=f"{resource_server.url}/studies/1/series/2/instances/3")
    assert list(client.fetch_instances(reference)) == [resource_server.instance]
    form = {"token": resource_server.tokens[0], "client_id": "worker", "client_secret": SECRET}
    httpx.post(f"{keycloak.issuer}/protocol/openid-connect/revoke", data=form, trust_env=False).raise_for_status()
    assert list(client.fetch_instances(reference)) == [resource_server.instance]
    assert resource_server.statuses == [200, 401, 200]


def test_doctor_checks_credentials_and_discovery(keycloak):
    def run_checks(issuer, secret):
        oauth2 = build_oauth2_settings(keycloak, client_secret=secret)
        settings = Settings(
            images={"dicomweb": [{"url": keycloak.issuer, "oauth2": oauth2}]},
            board={"oidc": {"issuer": issuer, "client_id": "board", "roles": {}}},
        )
        return {result.check: result.detail for result in check_connectivity(settings) if result.status != "ok"}

    assert run_checks(keycloak.issuer, SECRET) == {}
    faults = run_checks(f"{keycloak.issuer}-misspelt", "wrong")
    assert faults.keys() == {"images.dicomweb.0.oauth2", "board.oidc.issuer"}
    assert re.search(r"401 \(\w+_client\)", faults["images.dicomweb.0.oauth2"]) and "404" in faults["board.oidc.issuer"]
