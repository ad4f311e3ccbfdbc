"""Events by HTTP POST, signed as the Standard Webhooks specification describes."""

import base64
import hmac
import time
from collections.abc import Sequence

import httpx

from tocsin.adapters.destinations.acknowledgement_links import LinkSigner
from tocsin.adapters.destinations.base import EventRejectedError, UnbatchedDestination
from tocsin.adapters.http_client import create_http_client
from tocsin.adapters.http_errors import (
    ConnectionClosedError,
    build_status_error,
    parse_retry_after_s,
    translate_http_errors,
)
from tocsin.common.errors import RequestFailedError, UnavailableError
from tocsin.config.connections import HttpPeer, WebhookDestination, decode_signing_key
from tocsin.store.outbox import OutboxRow
from tocsin_schemas.events import AlertEvent

# These statuses are specific to one request.
_REJECTION_STATUSES = (400, 409, 412, 413, 422)
# These may apply to one event or to all. Any other status, such as 401 or 503, applies to all.
_AMBIGUOUS_STATUSES = (403, 500, 502, 504)


class HttpSender(UnbatchedDestination):
    def __init__(self, peer: HttpPeer) -> None:
        self._url = str(peer.url)
        self._client = create_http_client(peer)

    def _send_request(self, body: bytes, headers: dict[str, str]) -> httpx.Response:
        with translate_http_errors("the server"):
            return self._client.post(self._url, content=body, headers=headers)

    def post_body(self, body: bytes, headers: dict[str, str]) -> None:
        try:
            response = self._send_request(body, headers)
        except ConnectionClosedError:
            # A server may close a kept-alive connection while a request is in transit.
            response = self._send_request(body, headers)
        if response.is_success:
            return
        status = response.status_code
        if status in _REJECTION_STATUSES and not parse_retry_after_s(response.headers):
            raise EventRejectedError(f"the server answered {status}")
        is_ambiguous = status in _REJECTION_STATUSES or status in _AMBIGUOUS_STATUSES
        raise build_status_error(RequestFailedError if is_ambiguous else UnavailableError, "the server", response)

    def close(self) -> None:
        self._client.close()


class WebhookSender(HttpSender):
    def __init__(self, settings: WebhookDestination) -> None:
        super().__init__(settings)
        self._signing_key = decode_signing_key(settings.secret)

    def deliver(self, group: Sequence[OutboxRow]) -> None:
        (row,) = group
        now = int(time.time())
        signature = hmac.digest(self._signing_key, f"{row.event_id}.{now}.".encode() + row.payload, "sha256")
        headers = {
            "Content-Type": "application/json",
            "webhook-id": row.event_id,
            "webhook-timestamp": str(now),
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        self.post_body(row.payload, headers)


class AcknowledgeableWebhookSender(WebhookSender):
    """Adds a link to each page. It is signed at delivery, so that an outage does not use up its lifetime."""

    def __init__(self, settings: WebhookDestination, name: str, signer: LinkSigner, lifetime_s: float) -> None:
        super().__init__(settings)
        self._name, self._signer, self._lifetime_s = name, signer, lifetime_s

    def deliver(self, group: Sequence[OutboxRow]) -> None:
        (row,) = group
        if isinstance(event := row.decode_event(), AlertEvent) and event.page:
            event.acknowledge = self._signer.create_link(event, self._name, self._lifetime_s)
            row = row._replace(payload=event.model_dump_json().encode())
        super().deliver([row])
