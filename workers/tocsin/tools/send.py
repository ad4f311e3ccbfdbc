"""Publishes HL7 v2, FHIR and DICOM files to the bus, as an interface engine and a PACS would."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from tocsin.adapters.bus.base import Bus, ProducerRecord, RecordsTooLargeError
from tocsin.adapters.dicom.image_sources import ImageSources
from tocsin.adapters.dicom.references import build_study_reference
from tocsin.adapters.fhir.bundling import build_bundle
from tocsin.adapters.fhir.index import ResourceIndex
from tocsin.adapters.hl7.framing import split_messages
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.pipeline.intake.fhir import link_files
from tocsin.pipeline.intake.files import group_files

# A constant key selects one partition, which preserves file order like a single interface channel.
_PARTITION_KEY = b"send"
_PUBLISH_BATCH_SIZE = 2000


@dataclass
class SendReport:
    message_count: int = 0
    image_count: int = 0
    rejections: list[str] = field(default_factory=list)


def _iterate_fhir_messages(run: Iterable[tuple[Path, bytes]], senders: SenderRegistry) -> Iterator[tuple[str, bytes]]:
    """Yield a Bundle for each input that `ingest` would make, in that order. A message Bundle is sent as it is."""
    sent_containers = set()
    for group in link_files(run, ResourceIndex(), senders):
        for part in group:
            if (container := part.entry.container).message and container not in sent_containers:
                sent_containers.add(container)
                yield part.entry.origin, container.message
        # A contained resource travels in its container.
        if parts := [part for part in group if not (part.entry.owner or part.entry.container.message)]:
            yield parts[0].entry.origin, build_bundle(parts)


def _iterate_hl7_messages(run: Iterable[tuple[Path, bytes]], senders: SenderRegistry) -> Iterator[tuple[str, bytes]]:
    for path, content in run:
        for index, raw_message in enumerate(split_messages(content, senders.wide_charsets)):
            yield f"{path} #{index}", raw_message.payload


def _iterate_records(
    files: Iterable[Path], settings: Settings, report: SendReport
) -> Iterator[tuple[str, ProducerRecord]]:
    """Yield each record with its origin, for error messages."""
    senders, image_sources, limits = SenderRegistry(settings), ImageSources(settings), settings.limits
    for file_format, run in group_files(files):
        if file_format != "dicom":
            iterate_messages = _iterate_fhir_messages if file_format == "fhir" else _iterate_hl7_messages
            for origin, payload in iterate_messages(run, senders):
                if len(payload) > limits.message_bytes:
                    report.rejections.append(
                        f"{origin} is over {limits.message_bytes} bytes long (limits.message_bytes)"
                    )
                else:
                    yield origin, ProducerRecord(settings.topics.hl7, _PARTITION_KEY, payload)
            continue
        for path, _ in run:
            if path.stat().st_size > limits.image_bytes:
                report.rejections.append(f"{path} is over {limits.image_bytes} bytes long (limits.image_bytes)")
                continue
            accessible_path = (
                path if image_sources.is_allowed_path(path) else image_sources.save_to_inbox(path.read_bytes())
            )
            yield (
                str(path),
                ProducerRecord(settings.topics.studies, _PARTITION_KEY, build_study_reference(accessible_path)),
            )


def send_files(files: Iterable[Path], settings: Settings, bus: Bus) -> SendReport:
    """Publish `files` to `bus`. An image outside the configured image sources is first copied to the inbox."""
    report = SendReport()
    records = _iterate_records(files, settings, report)
    while batch := list(islice(records, _PUBLISH_BATCH_SIZE)):
        try:
            bus.publish([record for _, record in batch])
        except RecordsTooLargeError as error:
            report.rejections += [f"{batch[index][0]}: {error}" for index in sorted(error.indexes)]
            batch = [item for index, item in enumerate(batch) if index not in error.indexes]
        message_count = sum(record.topic == settings.topics.hl7 for _, record in batch)
        report.message_count += message_count
        report.image_count += len(batch) - message_count
    return report
