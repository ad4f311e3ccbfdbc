"""Resolves a Reference to a contained resource, to another entry of its Bundle or directory, or through the index."""

from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import parse_qs, unquote

from msgspec.structs import astuple

from tocsin.adapters.fhir.datatypes import Attachment, Element, Identifier, Reference
from tocsin.adapters.fhir.entries import Container, Entry, parse_resource_url
from tocsin.adapters.fhir.index import Name, ResourceIndex
from tocsin.adapters.fhir.resources import RESOURCE_TYPES
from tocsin.config.senders import SenderRegistry

_MAX_KEPT_MATCHES = 16
_Targets = dict[tuple[str, ...], list[Entry]]


def read_identifier(reference: Reference) -> Identifier | None:
    """Return the identifier of a logical reference, or of a conditional one such as `Patient?identifier=system|1`."""
    _, separator, query = reference.reference.partition("?")
    if not separator:
        return reference.identifier
    # A comma lists alternatives, and a plus is literal in the URLs that FHIR servers write.
    tokens = parse_qs(query.replace("+", "%2B")).get("identifier", [])
    if len(tokens) != 1 or "," in tokens[0] or "\\" in tokens[0]:
        return reference.identifier
    system, separator, value = tokens[0].partition("|")
    return Identifier(system=system, value=value) if separator else Identifier(value=system)


def read_target_type(reference: Reference) -> str:
    """Return the resource type that `reference` states, or an empty string."""
    path, separator, _ = unquote(reference.reference).partition("?")
    url = parse_resource_url(path)
    return url.type if url else (path if separator else reference.type).rpartition("/")[2]


def _iterate_references(value: object) -> Iterator[Reference]:
    if isinstance(value, Reference | Attachment):
        yield value if isinstance(value, Reference) else Reference(value.url)
    elif isinstance(value, Element | tuple):
        for item in value if isinstance(value, tuple) else astuple(value):
            yield from _iterate_references(item)


def _build_targets(container: Container) -> _Targets:
    targets: _Targets = defaultdict(list)
    for entry in container.entries:
        assert entry.resource is not None
        resource_type, resource_id = entry.resource_type, entry.resource.id
        url = parse_resource_url(entry.full_url)
        keys: set[tuple[str, ...]] = {(resource_type, "url", entry.full_url)}
        for entry_id in {resource_id, url.id if url else resource_id}:
            keys |= {(resource_type, "id", entry.base, entry_id), (resource_type, "id", entry_id)}
        if resource_type != "Observation":
            keys |= {(resource_type, "identifier", item.system, item.value) for item in entry.resource.identifier}
        for key in keys:
            if key[-1]:
                targets[key].append(entry)
    return targets


class Resolver:
    def __init__(self, index: ResourceIndex, registry: SenderRegistry) -> None:
        self.index, self.registry = index, registry
        self._targets: dict[Container, _Targets] = {}

    def get_namespace(self, entry: Entry, base: str = "") -> str:
        """Return the name of the server at `base`, or else of the source that `entry` came from."""
        return self.registry.resolve_authority(base or entry.container.source)

    def build_name(self, entry: Entry, resource_type: str, resource_id: str) -> Name:
        return self.get_namespace(entry), resource_type, resource_id

    def is_same_server(self, base: str, other_base: str) -> bool:
        """False only if both base URLs are known, and `authority_aliases` does not equate them."""
        resolve_authority = self.registry.resolve_authority
        return not (base and other_base) or resolve_authority(base) == resolve_authority(other_base)

    def find_local(self, entry: Entry, reference: Reference, resource_type: str) -> list[Entry]:
        """Return the matches in the nearest container that has any. Several are versions, or share a name."""
        text = reference.reference
        if text.startswith("#"):
            owner = entry.owner or entry
            target = owner.contained.get(text[1:]) if text != "#" else owner
            return [target] if target and target.resource_type == resource_type else []
        keys: list[tuple[str, ...]] = [(resource_type, "url", text)]
        if (url := parse_resource_url(text)) and url.type == resource_type:
            base = url.base or entry.base
            keys += [(resource_type, "id", base, url.id), (resource_type, "id", *([""] if base else []), url.id)]
        if (identifier := read_identifier(reference)) and identifier.system:
            keys.append((resource_type, "identifier", identifier.system, identifier.value))
        container: Container | None = entry.container
        while container:
            if container not in self._targets:
                self._targets[container] = _build_targets(container)
            if matches := next(filter(None, map(self._targets[container].get, keys)), None):
                return matches
            container = container.parent
        return []

    def collect_targets(self, entry: Entry) -> None:
        """Fill `targets` for an entry that could not be linked, so that a replay sees what it referred to."""
        frontier = [entry]
        while frontier:
            referrer = frontier.pop()
            for reference in _iterate_references(referrer.resource):
                for resource_type in RESOURCE_TYPES:
                    for target in self.find_local(referrer, reference, resource_type)[-_MAX_KEPT_MATCHES:]:
                        frontier += [target] if target not in entry.targets and resource_type == "Location" else []
                        entry.targets[target] = None

    def find(self, entry: Entry, reference: Reference | None, resource_type: str) -> Entry | None:
        """Return the latest version of the target. For a Patient, use `PatientResolver`."""
        if reference is None:
            return None
        if matches := self.find_local(entry, reference, resource_type):
            entry.targets[matches[-1]] = None
            return matches[-1]
        url = parse_resource_url(reference.reference)
        if url is None or url.type != resource_type:
            return None
        record = self.index.get(self.build_name(entry, resource_type, url.id))
        if record is None or not self.is_same_server(url.base or entry.base, record.base):
            return None
        return Entry(entry.container, "", b"", resource_type, record.resource, base=record.base)
