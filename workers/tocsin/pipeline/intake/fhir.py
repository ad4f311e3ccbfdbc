"""Turns FHIR payloads into inputs. Resolving their references reads the index of FHIR resources."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from tocsin.adapters.fhir.bundling import build_bundle
from tocsin.adapters.fhir.entries import DEFAULT_SOURCE, Container, Entry, read_entries
from tocsin.adapters.fhir.envelope import Header, decode_envelope, encode_envelope
from tocsin.adapters.fhir.grouping import build_envelope, join_records
from tocsin.adapters.fhir.index import ResourceIndex
from tocsin.adapters.fhir.linker import Linker
from tocsin.adapters.fhir.parts import Part
from tocsin.adapters.fhir.times import Arrival
from tocsin.common.clock import ArrivalTime, FileArrivalTime
from tocsin.config.senders import SenderRegistry
from tocsin.pipeline.intake.parsing import Origin, ParsedInput, format_path, parse_fhir_envelope, sanitize_sender
from tocsin.store.database import Database, Transaction
from tocsin.store.fhir_resources import load_resource_bodies
from tocsin.store.inputs import InputRow


def _load_bodies(database: Database, keys: Collection[bytes]) -> dict[bytes, bytes]:
    with database.read() as transaction:
        return load_resource_bodies(transaction, keys)


def create_index(database: Database | None) -> ResourceIndex:
    """Without `database`, references resolve only among the entries that are linked with this index."""
    return ResourceIndex(partial(_load_bodies, database) if database else None)


def read_record_entries(payload: bytes, origin: str, source: str = DEFAULT_SOURCE) -> list[Entry]:
    return read_entries(payload, origin, Container(source, source))


def build_input(parts: Sequence[Part], arrival: ArrivalTime, senders: SenderRegistry, is_bus: bool) -> ParsedInput:
    first, container = parts[0], parts[0].entry.container
    origin = Origin(first.entry.origin + ("" if first.event_index is None else f"@{first.event_index}"), is_bus)
    if first.outcome == "quarantined":
        payload = encode_envelope(Header(container.source, container.sender), [build_bundle(parts)])
        parsed = ParsedInput("fhir", origin, payload, arrival.get_arrival_time(None), "quarantined", first.reason)
    elif first.outcome == "duplicate":
        received = arrival.get_arrival_time(first.context.sent)
        parsed = ParsedInput("fhir", origin, b"", received, "duplicate", sender=sanitize_sender(container.sender))
    else:
        parsed = parse_fhir_envelope(build_envelope(parts), origin, arrival, senders)
        parsed.resource_rows = [row for part in parts for row in part.rows]
    parsed.delivered_content = first.entry.raw
    return parsed


def parse_fhir_records(
    records: Sequence[tuple[list[Entry], float]], index: ResourceIndex, senders: SenderRegistry, is_live: bool
) -> list[list[ParsedInput]]:
    """Return the inputs of each record, which is given as its entries and its time. Raises UnavailableError."""
    index.prefetch(Linker(index, senders, Arrival()).list_names(entry for entries, _ in records for entry in entries))
    linked_records = [
        (Linker(index, senders, Arrival(time, is_live)).link_entries(entries), time) for entries, time in records
    ]
    join_records(linked_records)
    return [
        [build_input(parts, ArrivalTime(time), senders, is_bus=True) for parts in groups]
        for groups, time in linked_records
    ]


def link_files(files: Iterable[tuple[Path, bytes]], index: ResourceIndex, senders: SenderRegistry) -> list[list[Part]]:
    """Link `files` together: a bulk export has one file for each resource type, in no order of time."""
    containers: dict[Path, Container] = {}
    entries = [
        entry
        for path, content in files
        for entry in read_entries(content, format_path(path), containers.setdefault(path.parent, Container()))
    ]
    return Linker(index, senders, Arrival()).link_entries(entries)


def read_fhir_files(
    files: Iterable[tuple[Path, bytes]], index: ResourceIndex, arrival: FileArrivalTime, senders: SenderRegistry
) -> Iterator[ParsedInput]:
    for parts in link_files(files, index, senders):
        yield build_input(parts, arrival, senders, is_bus=False)


def parse_quarantined_fhir(
    transaction: Transaction, row: InputRow, arrival: ArrivalTime, senders: SenderRegistry
) -> list[ParsedInput]:
    """Resolve the references again, unless the input was quarantined after they had been resolved."""
    assert row.payload is not None
    origin = Origin(row.origin, row.delivery_key is not None)
    header, body = decode_envelope(row.payload)
    if header.digest:
        return [parse_fhir_envelope(row.payload, origin, arrival, senders)]
    entries = read_entries(body, "", Container(header.source, header.sender))
    for entry in entries:
        entry.origin = row.origin
    linker = Linker(ResourceIndex(partial(load_resource_bodies, transaction)), senders, Arrival(arrival.bus_time))
    return [build_input(parts, arrival, senders, origin.is_bus) for parts in linker.link_entries(entries)]
