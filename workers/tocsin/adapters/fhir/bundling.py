"""Rebuilds a self-contained Bundle from a group of parts: to publish it, or to resolve it again after a quarantine."""

import json
from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from tocsin.adapters.fhir.entries import REFERENCE_ONLY_TAG, Entry
from tocsin.adapters.fhir.parts import Part, tag_resource
from tocsin.adapters.fhir.resources import encode_json

_TEST_LABEL = {"system": "http://terminology.hl7.org/CodeSystem/v3-ActReason", "code": "HTEST"}


def _build_entry(entry: Entry, resource: object) -> dict[str, Any]:
    path = f"{entry.resource_type}/{entry.server_id}"
    if entry.is_deletion:
        request, resource = {"method": "DELETE", "url": json.loads(entry.raw)}, None
    elif entry.server_id:
        request = {"method": "PUT", "url": path}
    else:
        request = {"method": "POST", "url": entry.resource_type}
    full_url = entry.full_url or (entry.base and entry.server_id and f"{entry.base}/{path}")
    elements = {"fullUrl": full_url, "resource": resource, "request": request}
    return {name: value for name, value in elements.items() if value}


def _collect_targets(entries: Sequence[Entry]) -> list[Entry]:
    found, frontier = dict.fromkeys(entries), list(entries)
    while frontier:
        referrer = frontier.pop()
        for target in (*referrer.targets, *referrer.contained.values()):
            if target not in found:
                found[target] = None
                frontier.append(target)
    return [target for target in list(found)[len(entries) :] if target.owner is None]


def build_bundle(parts: Sequence[Part]) -> bytes:
    """A contained resource is represented by its container."""
    first = parts[0].entry
    if first.error and not first.owner:
        return first.raw
    resources: dict[Entry, object] = {}
    for part in parts:
        entry = part.entry.owner or part.entry
        resources[entry] = part.build_snapshot() if part.build_snapshot else Raw(entry.raw)
    entries = [_build_entry(entry, resource) for entry, resource in resources.items()]
    for target in _collect_targets(list(resources)):
        assert target.resource is not None
        entries.append(_build_entry(target, tag_resource(target.resource, REFERENCE_ONLY_TAG)))
    container = first.container
    # Unlike a collection, a batch needs no `fullUrl`, which a resource from NDJSON does not have.
    bundle: dict[str, Any] = {"resourceType": "Bundle", "type": "batch", "entry": entries}
    if container.message:
        source = {"name": container.sender, "endpoint": container.base}
        bundle["type"] = "message"
        entries.insert(0, {"resource": {"resourceType": "MessageHeader", "source": source}})
    if container.is_test:
        bundle["meta"] = {"security": [_TEST_LABEL]}
    if timestamp := first.last_modified or container.timestamp:
        bundle["timestamp"] = timestamp
    return encode_json(bundle)
