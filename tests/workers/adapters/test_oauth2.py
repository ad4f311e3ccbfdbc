"""Token renewal and failures, on a stub server. tests/integration/test_keycloak.py has the real grants."""

import json
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from tests.support.peers import run_http_receiver
from tocsin.adapters import oauth2
from tocsin.adapters.http_client import create_http_client
from tocsin.common.errors import SetupError, UnavailableError
from tocsin.config.connections import HttpPeer, Tls

CREDENTIALS = {"client_id": "tocsin", "client_secret": "MARKER"}


@pytest.fixture
def servers(monkeypatch):
    state = SimpleNamespace(now=0, statuses=[], token_response=None, token_fields={"expires_in": "300"})
    monkeypatch.setattr(oauth2, "time", SimpleNamespace(monotonic=lambda: state.now))

    def issue_token(_):
        token = {"access_token": f"t{len(token_requests)}", **state.token_fields}
        return state.token_response or (200, {}, json.dumps(token).encode())

    with (
        run_http_receiver(issue_token) as (token_url, token_requests),
        run_http_receiver(lambda _: (state.statuses.pop(0) if state.statuses else 200, {})) as (url, requests),
        create_http_client(HttpPeer(url=url, oauth2={"token_url": token_url, **CREDENTIALS})) as client,
    ):

        def post_request(now):
            """Return the tokens that the resource server receives."""
            state.now = now
            requests.clear()
            client.post(url, json={"key": "value"})
            assert all(json.loads(body) == {"key": "value"} for _, body in requests)
            return [headers["Authorization"].removeprefix("Bearer ") for headers, _ in requests]

        state.post_request = post_request
        yield state


def test_token_is_reused_and_renewed_before_it_expires(servers):
    assert [servers.post_request(now) for now in (0, 239, 241)] == [["t1"], ["t1"], ["t2"]]


def test_token_without_expiry_is_renewed_once_after_401(servers):
    servers.token_fields = {}
    assert servers.post_request(0) == servers.post_request(10**6) == ["t1"]
    servers.statuses = [401, 401, 401]
    assert servers.post_request(10**6) == ["t1", "t2"]


@pytest.mark.parametrize(
    ("response", "expected_message", "retry_after_s"),
    [
        ((400, {}, b'{"error": "invalid_scope", "error_description": "MARKER"}'), "400 (invalid_scope)", 0),
        ((429, {"Retry-After": "30"}, b"MARKER"), "429 with Retry-After", 30),
        ((200, {}, b"<html>MARKER"), "without a valid access_token", 0),
        ((200, {}, b'{"access_token": "MARKER\\r\\nHost: x"}'), "without a valid access_token", 0),
    ],
)
def test_token_endpoint_failure_is_an_outage(servers, response, expected_message, retry_after_s):
    servers.token_response = response
    with pytest.raises(UnavailableError) as raised:
        servers.post_request(0)
    assert type(raised.value) is UnavailableError and raised.value.retry_after_s == retry_after_s
    assert str(raised.value) == f"the server at oauth2.token_url answered {expected_message}"


def test_untrusted_token_endpoint_receives_no_secret(certificates):
    with run_http_receiver(tls=Tls(**certificates).create_context(server=True)) as (url, received):
        client = create_http_client(HttpPeer(url=url, oauth2={"token_url": url, **CREDENTIALS}))
        with pytest.raises(UnavailableError, match=r"token_url.*certificate verification failed"):
            client.get(url)
    assert received == []


def test_invalid_settings_are_refused(certificates, tmp_path):
    url = "http://127.0.0.1"
    settings = {"token_url": url, "client_id": "tocsin"}
    with pytest.raises(ValidationError, match="exactly one of client_secret and private_key"):
        HttpPeer(url=url, oauth2=settings)
    with pytest.raises(ValidationError, match="not both"):
        HttpPeer(url=url, authorization="Bearer x", oauth2=settings | CREDENTIALS)
    # The fixture's key is an EC key, and the default algorithm is RS384.
    for path in (tmp_path / "absent", certificates["ca"], certificates["key"]):
        with pytest.raises(SetupError, match=str(path)):
            create_http_client(HttpPeer(url=url, oauth2=settings | {"private_key": path}))
