"""Signs and verifies the acknowledgement link of a page. A link holds no patient data."""

import hashlib
from functools import cached_property
from typing import NamedTuple

from itsdangerous import BadData, URLSafeSerializer

from tocsin.common.clock import to_datetime
from tocsin.config.settings import HttpSettings
from tocsin.store.database import Database
from tocsin.store.signing_keys import load_or_create_signing_key
from tocsin_schemas.events import AcknowledgementLink, AlertEvent

LINK_PATH = "/acknowledge"


class LinkClaims(NamedTuple):
    alert_id: str
    version: int
    route: str
    destination: str
    expires_at: int

    @property
    def nonce(self) -> str:
        """Every delivery of one page has the same nonce, although their links differ."""
        return f"link {self.alert_id} {self.version}"


class LinkSigner:
    def __init__(self, database: Database, http: HttpSettings) -> None:
        self._database, self._base_url = database, http.build_url(http.port)

    @cached_property
    def _serializer(self) -> URLSafeSerializer:
        # Not derived from the audit key, whose hash of any input is stored in the audit trail.
        key = load_or_create_signing_key(self._database, "acknowledgement_links")
        return URLSafeSerializer(key, signer_kwargs={"digest_method": hashlib.sha256})

    def create_link(self, event: AlertEvent, destination: str, lifetime_s: float) -> AcknowledgementLink:
        expires_at = round(self._database.clock.now() + lifetime_s)
        token = self._serializer.dumps(LinkClaims(event.alert_id, event.version, event.route, destination, expires_at))
        return AcknowledgementLink(url=f"{self._base_url}{LINK_PATH}/{token}", expires=to_datetime(expires_at))

    def verify_token(self, token: str) -> LinkClaims | None:
        """Return None if the signature is invalid. The caller checks `expires_at`."""
        try:
            return LinkClaims(*self._serializer.loads(token))
        except BadData:
            return None
