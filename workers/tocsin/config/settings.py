"""Settings from a TOML file, overridden by secret files and `TOCSIN_*` variables. See docs/settings.md."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    HttpUrl,
    SecretStr,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NestedSecretsSettingsSource,
    PydanticBaseSettingsSource,
    SecretsSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from tocsin.common.config_model import ConfigModel, deep_merge
from tocsin.common.errors import SetupError, format_validation_error
from tocsin.config.candidate import CandidateSettings, ModelKind
from tocsin.config.cds_hooks import CdsClient
from tocsin.config.connections import AnyDestination, HttpPeer, KafkaSettings, Listeners, Port, Tls, TritonSettings
from tocsin.config.routes import RouteTable, resolve_routing
from tocsin.config.summary import SummarySettings
from tocsin.domain.drift import DriftReference
from tocsin.domain.policy.model import Policy
from tocsin_models.common.config import ModelSources


def _validate_charset(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("unknown character set; use a Python codec name such as utf-8, cp1252 or iso-8859-1") from None
    return name


Role = Literal["viewer", "clinician", "admin"]
DestinationName = Annotated[str, StringConstraints(pattern=r"^[\w-]{1,40}$")]
Charset = Annotated[str, AfterValidator(_validate_charset)]


class SourceSettings(ConfigModel, frozen=True):
    """Parsing options for one sender. An omitted key defaults to the top-level setting."""

    default_authority: str | None = None
    charset: Charset | None = None
    timezone: ZoneInfo | None = None
    decimal_mark: Literal[".", ","] | None = None
    patient_from_bed: bool = False
    """Whether a result with no patient id is assigned to the patient that the ADT feed places in its bed (PV1-3)."""
    silent_after_s: float | None = Field(default=None, gt=0)
    """If None, the limit is estimated from the sender's intervals between messages."""
    acknowledgements: Literal["requested", "original"] = "requested"
    """`original` ignores MSH-15 and MSH-16, for an interface engine that forwards them and waits for one ACK."""


class Limits(ConfigModel, frozen=True):
    message_bytes: int = Field(default=16 * 2**20, gt=0)
    segments: int = Field(default=20_000, gt=0)
    note_characters: int = Field(default=200_000, gt=0)
    image_bytes: int = Field(default=256 * 2**20, gt=0)
    image_pixels: int = Field(default=64_000_000, gt=0)
    connections: int = Field(default=256, gt=0)
    clock_skew_s: float = Field(default=600, ge=0)


class Topics(ConfigModel, frozen=True):
    hl7: str = "tocsin.hl7"
    fhir: tuple[str, ...] = ()
    """Further topics with FHIR JSON, one for each FHIR server. A topic's name is its source name."""
    studies: str = "tocsin.studies"
    alerts: str = "tocsin.alerts"
    risk: str = "tocsin.risk"
    worklist: str = "tocsin.worklist"
    digests: str = "tocsin.digests"
    audit: str = "tocsin.audit"
    acknowledgements: str | None = Field(default=None, min_length=1)
    """If None, none are consumed: whoever can write to this topic can stop an escalation."""
    paged_routes: frozenset[str] = frozenset()
    """The routes that a consumer of `alerts` pages, which therefore need no destination."""

    @property
    def input_topics(self) -> list[str]:
        return [self.hl7, *self.fhir, self.studies, *filter(None, [self.acknowledgements])]

    @property
    def shadow_alerts(self) -> str:
        return f"{self.alerts}.shadow"

    @property
    def output_topics(self) -> dict[str, str]:
        """Topics by destination name. Each has its own relay, so that a backlog of risk updates delays no alert."""
        return {name: getattr(self, name) for name in ("alerts", "shadow_alerts", "risk", "worklist", "digests")}


class RetentionSettings(ConfigModel, frozen=True):
    """Retention periods in days. None means unlimited."""

    messages_days: float | None = Field(default=None, ge=1)
    films_days: float | None = Field(default=None, ge=1)
    state_days: float | None = Field(default=None, ge=7)


class ImageSettings(ConfigModel, frozen=True):
    inbox: Path = Path("tocsin-images")
    """The directory that stores received images."""
    folders: tuple[Path, ...] = ()
    """Additional directories that a study reference may point into."""
    dicomweb: tuple[HttpPeer, ...] = ()
    """DICOMweb servers that a study reference may point to."""
    wait_s: float = Field(default=600, ge=0)
    """The timeout for a referenced image that does not exist yet."""
    decoders: int = Field(default=min(16, os.cpu_count() or 2), gt=0)
    """The maximum number of decoder processes. They start on demand."""


class HttpSettings(ConfigModel, frozen=True):
    host: str = "127.0.0.1"
    port: Port = 8410
    tls: Tls | None = None
    public_url: HttpUrl | None = None
    """The external URL of the board, if it is behind a proxy."""

    def build_url(self, port: int) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return str(self.public_url or f"{'https' if self.tls else 'http'}://{host}:{port}").rstrip("/")


class OidcSettings(ConfigModel, frozen=True):
    issuer: HttpUrl
    client_id: str
    client_secret: SecretStr | None = None
    scopes: str = "openid profile"
    name_claim: str = "preferred_username"
    roles_claim: str = "groups"
    """A claim of the ID token or of UserInfo. Dots select a nested claim, as in `realm_access.roles`."""
    roles: dict[str, Role]
    """The role for each value of `roles_claim`. A user with none of these values is denied access."""
    tls: Tls | None = None

    @property
    def discovery_url(self) -> str:
        return f"{str(self.issuer).rstrip('/')}/.well-known/openid-configuration"


class BoardSettings(ConfigModel, frozen=True):
    oidc: OidcSettings | None = None
    session_hours: float = Field(default=12, gt=0)
    stale_after_minutes: float = Field(default=90, gt=0)


_CONFIG = SettingsConfigDict(frozen=True, env_prefix="TOCSIN_", env_nested_delimiter="__")


class _PolicyKeys(BaseSettings, Policy):
    """Never instantiated. It gives the environment and secrets sources the names and types of the policy's keys."""

    model_config = _CONFIG


class Settings(BaseSettings):
    model_config = _CONFIG

    database: SecretStr = SecretStr("sqlite:///tocsin.db")
    audit_key: SecretStr | None = None
    audit_directory: Path | None = None
    timezone: ZoneInfo = ZoneInfo("UTC")
    charset: Charset = "utf-8"
    default_authority: str | None = None
    accept_processing_ids: tuple[str, ...] = ("P",)
    authority_aliases: dict[str, str] = Field(default={})
    sources: dict[str, SourceSettings] = Field(default={})
    code_map: Path | None = None
    listeners: Listeners = Listeners()
    destinations: dict[DestinationName, AnyDestination] = Field(default={})
    lease_s: float = Field(default=15, gt=0)
    limits: Limits = Limits()
    retention: RetentionSettings = RetentionSettings()
    topics: Topics = Topics()
    kafka: KafkaSettings = KafkaSettings()
    triton: TritonSettings = TritonSettings()
    images: ImageSettings = ImageSettings()
    http: HttpSettings = HttpSettings()
    board: BoardSettings = BoardSettings()
    cds_clients: dict[DestinationName, CdsClient] = Field(default={})
    models: ModelSources = ModelSources()
    candidate: CandidateSettings = CandidateSettings()
    drift_references: dict[str, DriftReference] = Field(default={})
    """By model version."""
    literature: Path | None = None
    summary: SummarySettings = SummarySettings()
    page_timeout_s: float = Field(default=60, gt=0)
    """A page that a destination has not accepted within this time is reported as overdue."""
    policy: Policy = Policy()
    """In the file and the environment, its keys are top-level keys. It is last because its validator reads others."""

    @model_validator(mode="before")
    @classmethod
    def _nest_policy_keys(cls, values: dict[str, Any]) -> dict[str, Any]:
        policy_values = {key: value for key, value in values.items() if key in Policy.model_fields or key == "policy"}
        return {key: value for key, value in values.items() if key not in policy_values} | {"policy": policy_values}

    @field_validator("destinations")
    @classmethod
    def _validate_destination_names(cls, destinations: dict[str, AnyDestination]) -> dict[str, AnyDestination]:
        if reserved_names := destinations.keys() & Topics().output_topics.keys():
            raise ValueError(f"the name {min(reserved_names)} is reserved for a topic")
        return destinations

    @field_validator("policy")
    @classmethod
    def _resolve_routing(cls, policy: Policy, field: ValidationInfo) -> Policy:
        topics = field.data.get("topics", Topics())
        return resolve_routing(policy, RouteTable(field.data.get("destinations", {}), topics.paged_routes))

    @model_validator(mode="after")
    def _validate_public_url(self) -> Self:
        for name, destination in self.destinations.items():
            if destination.type == "webhook" and destination.acknowledge_minutes and not self.http.public_url:
                raise ValueError(f"destinations.{name}.acknowledge_minutes needs http.public_url, for its links")
        if self.cds_clients and not self.http.public_url:
            raise ValueError("cds_clients needs http.public_url, for the audience of their tokens")
        return self

    @property
    def route_table(self) -> RouteTable:
        return RouteTable(self.destinations, self.topics.paged_routes)

    @model_validator(mode="after")
    def _validate_candidate(self) -> Self:
        for kind in get_args(ModelKind) if self.candidate != CandidateSettings() else ():
            try:
                self.candidate.build_policy(self.policy, kind)
            except ValidationError as error:
                raise ValueError(f"candidate.{format_validation_error(error)}") from None
        return self

    @property
    def live_destinations(self) -> dict[str, AnyDestination]:
        return self.destinations if self.policy.mode == "live" else {}

    def to_embedded(self, inbox: Path) -> "Settings":
        """Return settings with the same policy and models, and no external services."""
        policy_values = {name: getattr(self.policy, name) for name in Policy.model_fields if name != "mode"}
        return Settings.model_construct(
            policy=Policy.model_construct(**policy_values),
            audit_key=self.audit_key,
            models=self.models,
            summary=self.summary,
            images=ImageSettings(inbox=inbox),
            http=HttpSettings(port=0),
        )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        directory = os.environ.get("TOCSIN_SECRETS")
        secret_files = (
            NestedSecretsSettingsSource(file_secret_settings, directory, "error", secrets_prefix=""),
            NestedSecretsSettingsSource(SecretsSettingsSource(_PolicyKeys), directory, "error", secrets_prefix=""),
        )
        return env_settings, EnvSettingsSource(_PolicyKeys), *secret_files, init_settings


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SetupError(f"cannot read the settings file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"the settings file {path} is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"the settings file {path} is not valid TOML: {error}") from None


def _resolve_relative_paths(directory: Path, value: Any) -> Any:
    """Resolve each relative path in `value` against `directory`, so that it is independent of the working directory."""
    if isinstance(value, Path):
        return directory / value.expanduser()
    if isinstance(value, BaseModel):
        return value.model_copy(
            update={name: _resolve_relative_paths(directory, getattr(value, name)) for name in type(value).model_fields}
        )
    if isinstance(value, dict):
        return {key: _resolve_relative_paths(directory, item) for key, item in value.items()}
    return tuple(_resolve_relative_paths(directory, item) for item in value) if isinstance(value, tuple) else value


def _read_with_model_paths(path: Path) -> dict[str, Any]:
    """Read `path`. A model source is a path if it exists relative to the file, and otherwise a Hugging Face name."""

    def resolve_source(source: Any) -> Any:
        is_path = (
            isinstance(source, str) and (model_path := path.absolute().parent / Path(source).expanduser()).exists()
        )
        return str(model_path) if is_path else source

    values = _read_toml(path)
    models = values.get("models", {})
    for name, source in models.items() if isinstance(models, dict) else ():
        models[name] = list(map(resolve_source, source)) if isinstance(source, list) else resolve_source(source)
    return values


def read_settings_file(path: Path) -> dict[str, Any]:
    """Read `path` and the files in its `include` list. Keys in `path` override the included ones."""
    site_values, included_values = _read_with_model_paths(path), dict[str, Any]()
    include_paths = site_values.pop("include", [])
    if not isinstance(include_paths, list) or not all(isinstance(name, str) for name in include_paths):
        raise SetupError('invalid settings: include: must be a list of files, as in ["calibration.toml"]')
    for name in include_paths:
        included_values = deep_merge(included_values, _read_with_model_paths(path.parent / Path(name).expanduser()))
    return dict(deep_merge(included_values, site_values))


def list_settings_files(path: Path | None) -> list[Path]:
    """Return `path` and the files that it includes, or only `path` if it is invalid."""
    if path is None:
        return []
    try:
        return [path, *(path.parent / Path(name).expanduser() for name in _read_toml(path).get("include", []))]
    except (SetupError, TypeError):
        return [path]


def load_settings(path: Path | None = None) -> Settings:
    try:
        settings: Settings = (
            _resolve_relative_paths(path.absolute().parent, Settings(**read_settings_file(path)))
            if path
            else Settings()
        )
    except SettingsError as error:
        raise SetupError(
            f"TOCSIN_SECRETS is not a directory, or a list or table in a variable is not valid JSON: {error}"
        ) from None
    except ValidationError as error:
        raise SetupError(f"invalid settings: {format_validation_error(error, 'policy')}") from None
    literature = (directory := settings.literature or settings.models.literature) and directory.absolute()
    models = settings.models.model_copy(update={"literature": literature})
    return settings.model_copy(update={"literature": literature, "models": models})
