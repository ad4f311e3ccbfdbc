"""The stored form of a FHIR input: its resources as they arrived, after a header with what they referred to.

Parsing an envelope needs no other input, so reprocessing and audit replay give the facts that intake gave.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import msgspec
from msgspec import Struct

from tocsin.adapters.fhir.datatypes import Attachment
from tocsin.adapters.fhir.resources import AnyResource, encode_json
from tocsin.domain.measurements.specimens import Specimen
from tocsin.domain.patients.facts import AnyFact, Person


class Retraction(Struct, frozen=True, omit_defaults=True):
    """An earlier version. Whatever it stated and the new version does not is withdrawn."""

    resource: AnyResource
    patient: str
    order: str
    observed: float | None
    specimen: Specimen | None = None


class Context(Struct, omit_defaults=True):
    """What a resource's references and earlier versions resolved to when it arrived. Stored, so keep the names."""

    size: int = 0
    patient: str = ""
    person: Person = Person()
    sent: float | None = None
    """None for the time of arrival. In a file, that is the latest time so far."""
    clock_time: float | None = None
    """`sent`, if it was read from the sender's clock and not inferred from the time of observation."""
    notices: tuple[str, ...] = ()
    facts: list[AnyFact] | None = None
    """Set for a resource whose facts are its differences from the previous version: a Patient or an Encounter."""
    order: str = ""
    min_issued: float | None = None
    retraction: Retraction | None = None
    is_deletion: bool = False
    status: str = ""
    """Overrides the resource's own."""
    default_effective: str = ""
    specimen: Specimen | None = None
    binaries: dict[str, Attachment] = {}
    """By attachment URL."""
    result_texts: tuple[str, ...] = ()
    accession: str = ""
    study_uid: str = ""
    replaces: str = ""
    amends: str = ""
    result_headings: tuple[str, ...] = ()
    """The section of each of `result_texts`."""


class Header(Struct, frozen=True, omit_defaults=True):
    source: str
    sender: str
    digest: bytes = b""
    """Empty if the body has yet to be resolved: it is then FHIR JSON as a sender would publish it."""
    ignore_reason: str | None = None
    is_test: bool = False
    contexts: Sequence[Context] = ()


_decode_header = msgspec.json.Decoder(Header).decode


def encode_envelope(header: Header, bodies: Sequence[bytes]) -> bytes:
    return b"\n".join((encode_json(header), *bodies))


def decode_envelope(payload: bytes) -> tuple[Header, bytes]:
    header, _, body = payload.partition(b"\n")
    return _decode_header(header), body


def split_body(header: Header, body: bytes) -> Iterator[tuple[Context, bytes]]:
    offsets = accumulate((context.size + 1 for context in header.contexts), initial=0)
    for context, offset in zip(header.contexts, offsets, strict=False):
        yield context, body[offset : offset + context.size]
