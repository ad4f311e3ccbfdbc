"""Splits a payload (a resource, a Bundle, an array or NDJSON) into entries, one for each resource."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from msgspec import Raw

from tocsin.adapters.fhir.datatypes import MAX_VALUE_LENGTH, Coding, Meta
from tocsin.adapters.fhir.resources import (
    OWN_CODE_SYSTEM,
    RESOURCE_TYPES,
    Bundle,
    BundleEntry,
    MessageHeader,
    Outline,
    Resource,
    decode_json,
)
from tocsin.common.errors import InvalidInputError

DEFAULT_SOURCE = "FHIR"
REFERENCE_ONLY_TAG = Coding(OWN_CODE_SYSTEM, "reference-only")
"""Marks a copy that is in a Bundle only so that references to it resolve. It is not an input."""

_MAX_NESTING_DEPTH = 8
_RESOURCE_URL = re.compile(r"(?:(.+?)/)??([A-Z][A-Za-z]+)/([^/?#]+)(?:/_history/[^/]+)?")
# MLLP framing and HL7 v2 never begin with these. The NULs are those of UTF-16 and UTF-32.
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff|[\s\x00])*(?:\{|\[[\s\x00]*[{\]])")
_XML_START = re.compile(rb"\W*<.{0,2000}?http://hl7\.org/fhir", re.DOTALL)
_JSON_LINE = re.compile(rb"(?<![^\r\n])\{[^\r\n]*\}[ \t]*(?![^\r\n])")


class ResourceUrl(NamedTuple):
    base: str
    type: str
    id: str


def parse_resource_url(url: str) -> ResourceUrl | None:
    """Parse `[base/]Type/id[/_history/version]`."""
    return _parse_short_url(url) if len(url) <= MAX_VALUE_LENGTH and "?" not in url else None


@lru_cache(maxsize=4096)
def _parse_short_url(url: str) -> ResourceUrl | None:
    match = _RESOURCE_URL.fullmatch(url)
    return match and ResourceUrl(match[1] or "", match[2], match[3])


@dataclass(slots=True, eq=False)
class Container:
    """A Bundle, or the resources outside any Bundle in one bus record or directory."""

    source: str = DEFAULT_SOURCE
    """The bus topic, if `topics.fhir` lists it."""
    sender: str = DEFAULT_SOURCE
    """MessageHeader.source.name, or else `source`."""
    parent: "Container | None" = None
    base: str = ""
    timestamp: str = ""
    message: bytes | None = None
    """The whole Bundle, if it is of type `message`."""
    is_test: bool = False
    entries: list["Entry"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Entry:
    container: Container
    origin: str
    raw: bytes
    resource_type: str = ""
    resource: Resource | None = None
    """None for an error, and for a type that Tocsin does not read."""
    error: str = ""
    full_url: str = ""
    base: str = ""
    """The base URL of the resource's server, if it is known."""
    method: str = ""
    last_modified: str = ""
    owner: "Entry | None" = None
    """The resource that contains this one."""
    contained: dict[str, "Entry"] = field(default_factory=dict)
    targets: dict["Entry", None] = field(default_factory=dict)
    """The entries of the same payload or directory that this one's references were resolved to."""

    @property
    def server_id(self) -> str:
        """Empty for a resource that is contained or yet to be created: its id is not unique on any server."""
        if self.resource is None or self.owner:
            return ""
        return "" if self.method == "POST" and self.full_url != f"urn:uuid:{self.resource.id}" else self.resource.id

    @property
    def is_deletion(self) -> bool:
        return self.method == "DELETE"

    @property
    def is_test(self) -> bool:
        resource = (self.owner or self).resource
        return self.container.is_test or (resource is not None and _is_test_data(resource.meta))


def _is_test_data(meta: Meta) -> bool:
    return any(label.code == "HTEST" for label in meta.security)


def is_fhir(payload: bytes) -> bool:
    """Whether `payload` begins as JSON or as FHIR XML."""
    return not payload.startswith(b"MSH") and bool(_JSON_START.match(payload) or _XML_START.match(payload))


def _decode_entry(entry: Entry, outline: Outline) -> None:
    entry.resource_type = outline.resource_type
    if not re.fullmatch("[A-Z][A-Za-z]{1,63}", outline.resource_type):
        raise InvalidInputError("the JSON is not a FHIR resource: it has no valid resourceType")
    if resource_class := RESOURCE_TYPES.get(outline.resource_type):
        entry.resource = decode_json(entry.raw, resource_class)


def _read_contained(owner: Entry, outline: Outline) -> Iterator[Entry]:
    for index, raw in enumerate(map(bytes, outline.contained)):
        entry = Entry(owner.container, f"{owner.origin}.{index}", raw, base=owner.base, owner=owner)
        try:
            _decode_entry(entry, decode_json(raw, Outline))
        except InvalidInputError as error:
            entry.error = str(error)
        if entry.resource:
            owner.contained[entry.resource.id] = entry
        if entry.resource_type == "Observation":
            yield entry


def _create_container(bundle: Bundle, raw: bytes, parent: Container) -> Container:
    container = replace(parent, parent=parent, entries=[], timestamp=bundle.timestamp or parent.timestamp)
    container.is_test |= _is_test_data(bundle.meta)
    if bundle.type == "message" and bundle.entry:
        source = decode_json(bytes(bundle.entry[0].resource) or b"{}", MessageHeader).source
        container.sender, container.base = source.name or parent.sender, source.endpoint.rstrip("/")
        container.message = parent.message or raw
    return container


def _read_bundle_entry(item: BundleEntry, container: Container, origin: str, depth: int) -> Iterator[Entry]:
    method, url = item.request.method.upper(), parse_resource_url(item.full_url)
    if method in ("PUT", "DELETE"):
        url = url or parse_resource_url(item.request.url)
    entry = Entry(container, origin, bytes(item.resource), full_url=item.full_url, method=method)
    entry.base, entry.last_modified = (url and url.base) or container.base, item.response.last_modified
    if entry.is_deletion:
        entry.raw, entry.resource_type = json.dumps(item.request.url).encode(), url.type if url else ""
        if url and (resource_class := RESOURCE_TYPES.get(url.type)):
            entry.resource = resource_class(id=url.id)
        elif not url:
            entry.error = "a DELETE entry must name one resource, as Type/id"
        yield entry
    elif entry.raw not in (b"", b"null"):
        yield from _read_resource(entry, depth + 1)


def _read_resource(entry: Entry, depth: int, outline: Outline | None = None) -> Iterator[Entry]:
    container = entry.container
    try:
        outline = outline or decode_json(entry.raw, Outline)
        _decode_entry(entry, outline)
        if entry.resource_type == "Bundle":
            if depth >= _MAX_NESTING_DEPTH:
                raise InvalidInputError(f"Bundles are nested more than {_MAX_NESTING_DEPTH} deep")
            bundle = decode_json(entry.raw, Bundle)
            container = _create_container(bundle, entry.raw, container)
    except InvalidInputError as error:
        entry.error = str(error)
        yield entry
        return
    if entry.resource_type == "Bundle":
        items = list(enumerate(bundle.entry))
        # A history lists the newest version first.
        ordered_items = reversed(items) if bundle.type == "history" else items
        entries = [
            child
            for index, item in ordered_items
            for child in _read_bundle_entry(item, container, f"{entry.origin}.{index}", depth)
        ]
        yield from entries or [entry]
        return
    if entry.resource and not entry.is_deletion:
        container.entries.append(entry)
        if REFERENCE_ONLY_TAG in entry.resource.meta.tag:
            return
        yield from list(_read_contained(entry, outline))
    if entry.resource_type != "MessageHeader" or not container.message:
        yield entry


def _split_documents(content: bytes) -> list[tuple[bytes, Outline | None]]:
    """Return each JSON document of `content`, with its outline if that is already decoded."""
    if content.startswith(b"["):
        return [(bytes(item), None) for item in decode_json(content, list[Raw])] or [(content, None)]
    try:
        return [(content, decode_json(content, Outline))]
    except InvalidInputError:
        if not _JSON_LINE.search(content):
            raise
    return [(line, None) for line in map(bytes.strip, content.splitlines()) if line]


def read_entries(payload: bytes, origin: str, container: Container) -> list[Entry]:
    """Return at least one entry. One that cannot be decoded has an `error`, and does not affect the others."""
    try:
        if not _JSON_START.match(payload):
            raise InvalidInputError("the payload is not JSON, the only FHIR format that Tocsin reads")
        encoding = json.detect_encoding(payload)
        content = (
            payload
            if encoding == "utf-8"
            else payload.decode(encoding, "surrogateescape").encode(errors="surrogateescape")
        )
        documents = _split_documents(content.strip())
    except UnicodeError:
        return [Entry(container, f"{origin}#0", payload, error="the FHIR JSON is not valid text; save it as UTF-8")]
    except InvalidInputError as error:
        return [Entry(container, f"{origin}#0", payload, error=str(error))]
    return [
        entry
        for index, (raw, outline) in enumerate(documents)
        for entry in _read_resource(Entry(container, f"{origin}#{index}", raw), 0, outline)
    ]
