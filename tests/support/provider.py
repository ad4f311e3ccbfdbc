"""A stub OpenID Connect provider: the code flow with PKCE, signed ID tokens and UserInfo."""

import json
import secrets
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc import jwt
from joserfc.jwk import RSAKey

_SIGNING_KEY = RSAKey.generate_key(parameters={"kid": "one"})
_grants, _userinfo_by_token = {}, {}


class _Handler(BaseHTTPRequestHandler):
    @property
    def issuer(self):
        return f"http://127.0.0.1:{self.server.server_port}"

    def _send_json(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        if self.path == "/userinfo":
            userinfo = _userinfo_by_token[self.headers["Authorization"].removeprefix("Bearer ")]
            return self._send_json(500) if userinfo is None else self._send_json(200, {"sub": "u1"} | userinfo)
        paths = {
            "authorization_endpoint": "authorize",
            "token_endpoint": "token",
            "jwks_uri": "keys",
            "userinfo_endpoint": "userinfo",
        }
        discovery_document = {"issuer": self.issuer} | {name: f"{self.issuer}/{path}" for name, path in paths.items()}
        return self._send_json(
            200, {"keys": [_SIGNING_KEY.as_dict(private=False)]} if self.path == "/keys" else discovery_document
        )

    def do_POST(self):
        """A test logs in by posting the ID token's claims to the authorization endpoint.

        The key `userinfo` holds the UserInfo claims, or None for a failure.
        """
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"])).decode()
        if url.path == "/authorize":
            authorization_request, code = dict(parse_qsl(url.query)), secrets.token_hex()
            _grants[code] = authorization_request, json.loads(body)
            query = urlencode({"code": code, "state": authorization_request["state"]})
            return self._send_json(302, Location=f"{authorization_request['redirect_uri']}?{query}")
        form = dict(parse_qsl(body))
        authorization_request, claims = _grants.pop(form["code"])
        if create_s256_code_challenge(form["code_verifier"]) != authorization_request["code_challenge"]:
            return self._send_json(400, {"error": "invalid_grant"})
        _userinfo_by_token[access_token := secrets.token_hex()] = claims.pop("userinfo", {})
        now = int(time.time())
        default_claims = {
            "iss": self.issuer,
            "aud": authorization_request["client_id"],
            "nonce": authorization_request["nonce"],
            "iat": now,
            "exp": now + 60,
        }
        id_token = jwt.encode({"alg": "RS256", "kid": "one"}, default_claims | {"sub": "u1"} | claims, _SIGNING_KEY)
        return self._send_json(200, {"access_token": access_token, "token_type": "Bearer", "id_token": id_token})


@contextmanager
def run_oidc_provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
