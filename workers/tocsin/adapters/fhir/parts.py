"""A part is one resource, or one event in the history of a Patient or an Encounter, with its references resolved."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

from msgspec.structs import replace

from tocsin.adapters.fhir.datatypes import Coding, Meta
from tocsin.adapters.fhir.entries import Entry
from tocsin.adapters.fhir.envelope import Context
from tocsin.adapters.fhir.resources import OWN_CODE_SYSTEM, Resource, encode_json
from tocsin.store.fhir_resources import ResourceRow
from tocsin.store.inputs import InputOutcome

EARLIER_VERSION_TAG = Coding(OWN_CODE_SYSTEM, "earlier-version")
"""Marks a version that was reconstructed from the history in a later one."""
SUPERSEDED_REASON = "a later version of the resource is already stored"


class Phase(IntEnum):
    """The order of parts with equal times."""

    ADMISSION = 0
    RESULT = 1
    DISCHARGE = 2


@dataclass(slots=True, eq=False)
class Part:
    entry: Entry
    digest: bytes = b""
    context: Context = field(default_factory=Context)
    outcome: InputOutcome = "used"
    reason: str | None = None
    time: float | None = None
    """The sort key. None places the part after everything that precedes it in the input."""
    phase: Phase = Phase.RESULT
    observed: float | None = None
    has_earlier_version: bool = False
    rows: list[ResourceRow] = field(default_factory=list)
    event_index: int | None = None
    """Set for each event but the last, which has the resource's bytes and index rows."""
    build_snapshot: Callable[[], Resource] | None = None
    """With `event_index`: returns the resource as it was at this event."""


class ResourceIgnoredError(Exception):
    """The resource is valid, but gives no facts. The message is the reason."""


def compute_digest(*values: object) -> bytes:
    return hashlib.sha256(encode_json(values)).digest()[:16]


def tag_resource[T: Resource](resource: T, tag: Coding) -> T:
    return replace(resource, meta=Meta(security=resource.meta.security, tag=(tag,)))
