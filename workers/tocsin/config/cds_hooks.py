"""Settings of the CDS Hooks service."""

from pathlib import Path
from typing import Self

from pydantic import Field, HttpUrl, model_validator

from tocsin.common.config_model import ConfigModel
from tocsin.config.connections import Tls


class CdsClient(ConfigModel, frozen=True):
    """An EHR that may call the service."""

    issuer: str = Field(min_length=1)
    """The exact `iss` of its tokens."""
    jwks_url: HttpUrl | None = None
    """Where its public keys are fetched from. It is also the only `jku` that its tokens may have."""
    jwks_file: Path | None = None
    tenant: str | None = None
    """If set, the `tenant` claim must equal it. A vendor's issuer may serve several hospitals."""
    fhir_source: str | None = None
    """The FHIR source whose Patient ids are this client's. If None, only the prefetched identifiers are used."""
    tls: Tls | None = None

    @model_validator(mode="after")
    def _validate_key_source(self) -> Self:
        if (self.jwks_url is None) == (self.jwks_file is None):
            raise ValueError("set exactly one of jwks_url and jwks_file")
        if self.jwks_url and self.jwks_url.scheme != "https":
            raise ValueError("jwks_url must be an https URL")
        return self
