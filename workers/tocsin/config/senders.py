"""Resolves per-sender settings, and builds patient keys from identifiers."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from tocsin.common.errors import InvalidInputError
from tocsin.config.code_map import CodeMap
from tocsin.config.connections import FhirDestination
from tocsin.config.settings import Settings, SourceSettings

_MAX_KEY_LENGTH = 200
_MAX_CACHED_DIALECTS = 16


@dataclass(frozen=True, slots=True)
class Sender:
    default_authority: str | None
    charset: str
    timezone: ZoneInfo
    decimal_mark: str | None
    patient_from_bed: bool


class SenderRegistry:
    def __init__(self, settings: Settings, code_map: CodeMap | None = None) -> None:
        """Without `code_map`, it is read from the file that `settings` name."""
        self.limits = settings.limits
        self.accept_processing_ids = settings.accept_processing_ids
        self.code_map = CodeMap(settings.code_map) if code_map is None else code_map
        self.get_dialect_cache = lru_cache(_MAX_CACHED_DIALECTS)(lambda *_: dict[Any, Any]())
        # A system that Tocsin sends for an authority also stands for that authority when it is received.
        authorities_by_system = {
            system: authority
            for destination in settings.destinations.values()
            if isinstance(destination, FhirDestination)
            for authority, system in destination.identifier_systems.items()
        }
        self._authority_aliases = authorities_by_system | settings.authority_aliases

        def resolve_sender(source: SourceSettings) -> Sender:
            return Sender(
                source.default_authority or settings.default_authority,
                source.charset or settings.charset,
                source.timezone or settings.timezone,
                source.decimal_mark,
                source.patient_from_bed,
            )

        self._senders = {name: resolve_sender(source) for name, source in settings.sources.items()}
        self._default_sender = resolve_sender(SourceSettings())
        charsets = {sender.charset for sender in (self._default_sender, *self._senders.values())}
        self.wide_charsets = sorted(charset for charset in charsets if not "MSH".encode(charset).endswith(b"MSH"))

    def get_sender(self, name: str) -> Sender:
        return self._senders.get(name, self._default_sender)

    def resolve_authority(self, namespace: str, universal_id: str = "") -> str:
        return (
            self._authority_aliases.get(namespace)
            or self._authority_aliases.get(universal_id)
            or namespace
            or universal_id
        )


def is_placeholder(identifier: str) -> bool:
    """Whether `identifier` is a filler for a missing id. Using it would combine different patients under one key."""
    return not identifier.strip('0-"? ') or identifier.upper() in ("UNKNOWN", "NONE", "NULL", "N/A")


def build_patient_key(authority: str, identifier: str) -> str:
    # Escape slashes in `authority`, or two (authority, identifier) pairs could produce the same key.
    key = f"{authority.replace('%', '%25').replace('/', '%2F')}/{identifier}"
    if len(key) > _MAX_KEY_LENGTH or not key.isprintable():
        raise InvalidInputError(f"the patient id holds control characters or is over {_MAX_KEY_LENGTH} characters long")
    return key
