"""The parse result of each HL7 message, FHIR resource and DICOM header in a set of files, as JSON-ready views."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

from tocsin.adapters.fhir.index import ResourceIndex
from tocsin.adapters.hl7.framing import RawMessage, split_messages
from tocsin.adapters.hl7.identity import read_identifiers
from tocsin.adapters.hl7.parser import ParseResult, parse_message, read_message_type, tokenize_message
from tocsin.adapters.results.types import UnreadResult
from tocsin.common.clock import FileArrivalTime
from tocsin.common.errors import InvalidInputError
from tocsin.config.code_map import LocalCode
from tocsin.config.senders import SenderRegistry
from tocsin.domain.views import View, build_fact_view
from tocsin.pipeline.intake.files import group_files
from tocsin.pipeline.intake.parsing import ParsedInput
from tocsin.tools.fhir_inspection import inspect_fhir_files


def build_unread_view(result: UnreadResult) -> View:
    return result.code._asdict() | {name: getattr(result, name) for name in UnreadResult._fields[1:]}


def parse_unread_view(view: View) -> UnreadResult:
    code = LocalCode(*(view[name] for name in LocalCode._fields))
    return UnreadResult(code, *(view[name] for name in UnreadResult._fields[1:]))


def _build_content_view(result: ParseResult | ParsedInput) -> View:
    return {
        "facts": [build_fact_view(fact) for fact in result.facts],
        "notices": [notice._asdict() for notice in result.notices],
        "unmapped": [build_unread_view(item) for item in result.unmapped],
    }


def _build_message_view(raw_message: RawMessage, senders: SenderRegistry, arrival_time: FileArrivalTime) -> View:
    try:
        message = tokenize_message(raw_message, senders)
    except InvalidInputError as error:
        return {"error": str(error)}
    segment_names = [segment[0] for segment in message.segments]

    def build_identifier_views(segment_name: str, field_index: int) -> list[View]:
        return [
            identifier._asdict()
            for segment in message.segments
            if segment[0] == segment_name
            for identifier in read_identifiers(message, segment, field_index)
        ]

    view: View = {
        "message_type": "^".join(filter(None, read_message_type(message))),
        "control_id": message.get_value(message.header, 10),
        "version": message.get_value(message.header, 12),
        "source": message.get_value(message.header, 3),
        "patient_ids": build_identifier_views("PID", 3),
        "merged_ids": build_identifier_views("MRG", 1),
        "pid_count": segment_names.count("PID"),
        "obx_count": segment_names.count("OBX"),
    }
    try:
        result = parse_message(message, senders, arrival_time, raw_message.has_batch_count_mismatch, parse_ignored=True)
    except InvalidInputError as error:
        return view | {"outcome": "quarantined", "reason": str(error), "facts": [], "notices": [], "unmapped": []}
    outcome = "ignored" if result.ignore_reason else "used"
    return view | {"outcome": outcome, "reason": result.ignore_reason, **_build_content_view(result)}


def _build_image_view(path: Path, max_bytes: int) -> View:
    from tocsin.adapters.dicom.header import extract_header, read_dataset

    try:
        with path.open("rb") as file:
            return {"message_type": "DICOM", **asdict(extract_header(read_dataset(file, max_bytes)))}
    except InvalidInputError as error:
        return {"error": str(error)}


def inspect_files(files: Iterable[Path], senders: SenderRegistry) -> Iterator[View]:
    """Yield one view for each message or image. The view of one that cannot be parsed has an `error` key."""
    arrival_time, resource_index = FileArrivalTime(), ResourceIndex()
    for file_format, run in group_files(files):
        if file_format == "fhir":
            for view, parsed in inspect_fhir_files(run, resource_index, arrival_time, senders):
                yield view | {"outcome": parsed.outcome, "reason": parsed.reason, **_build_content_view(parsed)}
            continue
        for path, content in run:
            if file_format == "dicom":
                yield {"file": str(path), "index": 0, **_build_image_view(path, senders.limits.image_bytes)}
                continue
            for index, raw_message in enumerate(split_messages(content, senders.wide_charsets)):
                yield {"file": str(path), "index": index, **_build_message_view(raw_message, senders, arrival_time)}
