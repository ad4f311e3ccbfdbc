"""HTTP client for a configured peer. It ignores redirects and proxy variables, so that PHI reaches only that peer."""

import httpx

from tocsin.config.connections import HttpPeer, Tls


def create_http_client(peer: HttpPeer) -> httpx.Client:
    auth = None
    if peer.oauth2:
        # Imported here, because Authlib adds to the startup time of every worker.
        from tocsin.adapters.oauth2 import ClientCredentialsAuth

        auth = ClientCredentialsAuth(peer.oauth2, peer.timeout_s)
    return httpx.Client(
        auth=auth,
        headers={"Authorization": peer.authorization.get_secret_value()} if peer.authorization else {},
        verify=(peer.tls or Tls()).create_context(server=False),
        timeout=peer.timeout_s,
        trust_env=False,
    )
