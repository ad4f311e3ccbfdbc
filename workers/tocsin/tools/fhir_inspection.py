"""The parse result of each input in a run of FHIR files, as JSON-ready views."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from tocsin.adapters.fhir.index import ResourceIndex
from tocsin.common.clock import FileArrivalTime
from tocsin.config.senders import SenderRegistry
from tocsin.domain.views import View
from tocsin.pipeline.intake.fhir import build_input, link_files
from tocsin.pipeline.intake.parsing import ParsedInput


def inspect_fhir_files(
    files: Iterable[tuple[Path, bytes]], index: ResourceIndex, arrival: FileArrivalTime, senders: SenderRegistry
) -> Iterator[tuple[View, ParsedInput]]:
    """Yield each input in order of time, with the keys of its view that describe where it came from."""
    for parts in link_files(files, index, senders):
        entry = parts[0].entry
        path, _, position = entry.origin.rpartition("#")
        resource_counts = Counter(part.entry.resource_type for part in parts if part.entry.resource_type)
        view = {
            "file": path,
            "index": int(position.partition(".")[0]),
            "position": position,
            "message_type": " ".join(("FHIR", *list(resource_counts)[:1])),
            "source": entry.container.sender,
            "resources": dict(resource_counts),
        }
        yield view, build_input(parts, arrival, senders, is_bus=False)
