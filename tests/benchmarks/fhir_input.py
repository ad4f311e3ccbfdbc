"""FHIR input: its speed against fhir.resources, and its alerts on real stays against those from HL7 v2."""

import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from fhir.resources.R4B.observation import Observation

from tests.benchmarks.rows import DATA_DIRECTORY, Row, compare_throughput, measure_duration_s, measure_interleaved
from tocsin.adapters.fhir.index import ResourceIndex
from tocsin.adapters.inference.base import Inference
from tocsin.adapters.inference.factory import create_inference
from tocsin.common.clock import HOUR_S, FileArrivalTime, format_iso
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.intake.fhir import parse_fhir_records, read_fhir_files, read_record_entries
from tocsin.pipeline.intake.parsing import Origin, ParsedInput, parse_hl7
from tocsin.pipeline.intake.writer import BATCH_SIZE
from tocsin.runtime.replay import ReplayRunner
from tocsin.store.schema_version import open_database
from tocsin.tools.demo import messages
from tocsin_models.risk.datasets.eicu import COLUMNS
from tocsin_schemas.vocabulary import MEASURES

_START_TIME = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
_STAY_COUNT = 100
_SPEED_SAMPLE_SIZE = 5000
_SYSTEM = "https://eicu.test/stay"
_SETTINGS = Settings(authority_aliases={_SYSTEM: "EICU"})
_SENDERS = SenderRegistry(_SETTINGS)

_MEASUREMENTS = {column: name for column, name in COLUMNS.items() if name in MEASURES.keys() - {"weight", "height"}}
_Resource = dict[str, Any]
_Event = tuple[str, ...]


def _build_observation(patient_id: str, time: float, name: str, value: float) -> _Resource:
    measure = MEASURES[name]
    category = "laboratory" if measure.is_lab else "vital-signs"
    return {
        "resourceType": "Observation",
        "id": f"{patient_id}-{time:.0f}-{measure.loinc[0]}",
        "status": "final",
        "category": [
            {"coding": [{"system": "http://terminology.hl7.org/CodeSystem/observation-category", "code": category}]}
        ],
        "code": {"coding": [{"system": "http://loinc.org", "code": measure.loinc[0], "display": name}]},
        "subject": {"reference": f"Patient/{patient_id}"},
        "effectiveDateTime": format_iso(time),
        "valueQuantity": {"value": float(f"{value:g}"), "system": "http://unitsofmeasure.org", "code": measure.unit},
    }


def _convert_stay(stay: list[dict[str, Any]]) -> tuple[list[tuple[float, bytes]], list[_Resource]]:
    """Return the stay as timed HL7 v2 messages, and as FHIR resources."""
    first_row, admitted = stay[0], _START_TIME + stay[0]["hour"] * HOUR_S
    patient_id, gender = str(first_row["stay_id"]), str(first_row["sex"] or "unknown").lower()
    birth_year = str(2026 - int(first_row["age"] or 60))
    bed = messages.Bed("EICU", patient_id, birth_year, gender[0].upper(), "ICU")
    identifiers = [{"system": _SYSTEM, "value": patient_id}]
    timed_messages = [(admitted, messages.build_admission(bed, admitted))]
    resources: list[_Resource] = [
        {
            "resourceType": "Patient",
            "id": patient_id,
            "identifier": identifiers,
            "birthDate": birth_year,
            "gender": gender,
        },
        {
            "resourceType": "Encounter",
            "id": patient_id,
            "status": "in-progress",
            "class": {"code": "IMP"},
            "subject": {"reference": f"Patient/{patient_id}"},
            "period": {"start": format_iso(admitted)},
            "location": [{"location": {"display": "ICU"}}],
        },
    ]
    for row in stay:
        time, columns = (
            _START_TIME + row["hour"] * HOUR_S,
            _MEASUREMENTS | ({"weight": "weight"} if row is first_row else {}),
        )
        if values := {name: row[column] for column, name in columns.items() if row[column] is not None}:
            timed_messages.append((time, messages.build_results(bed, time, values)))
            resources += [_build_observation(patient_id, time, *item) for item in values.items()]
    return timed_messages, resources


def _read_export(lines: Iterable[bytes], index: ResourceIndex, arrival: FileArrivalTime) -> Iterator[ParsedInput]:
    return read_fhir_files([(Path("export.ndjson"), b"\n".join(lines))], index, arrival, _SENDERS)


def _read_records(resources: list[_Resource], batch_size: int) -> Iterator[ParsedInput]:
    """Parse each resource as a bus record that arrives at its own time."""
    index = ResourceIndex()
    for batch in batched(resources, batch_size):
        times = (item.get("effectiveDateTime") or format_iso(_START_TIME) for item in batch)
        records = [
            (read_record_entries(json.dumps(item).encode(), "topic"), datetime.fromisoformat(time).timestamp())
            for item, time in zip(batch, times, strict=True)
        ]
        yield from chain.from_iterable(parse_fhir_records(records, index, _SENDERS, is_live=False))


def _replay_events(inputs: Iterable[ParsedInput], inference: Inference) -> list[dict[str, Any]]:
    events = []

    def collect_event(payload: bytes) -> None:
        if b'"alert_id"' in payload and (event := json.loads(payload))["type"].startswith("alert."):
            events.append(event)

    with (
        tempfile.TemporaryDirectory() as directory,
        closing(open_database(f"sqlite:///{directory}/tocsin.db", create=True)) as database,
    ):
        context = PipelineContext.from_settings(_SETTINGS.to_embedded(Path(directory)), database, inference)
        with closing(ReplayRunner(context, collect_event)) as replay:
            replay.ingest_inputs(inputs)
    return events


def _count_events(events: list[dict[str, Any]], *keys: str) -> Counter[_Event]:
    return Counter(tuple(str(event[key]) for key in keys) for event in events)


def _count_pages(events: list[dict[str, Any]]) -> Counter[_Event]:
    pages = [event for event in events if event["page"] and event["type"] != "alert.escalated"]
    return _count_events(pages, "patient", "time", "condition")


def _compare_events(name: str, actual: Counter[_Event], expected: Counter[_Event]) -> Iterator[Row]:
    yield Row(f"{name}, against HL7 v2", actual.total(), expected.total())
    yield Row(f"{name} that HL7 v2 gives and FHIR does not", (expected - actual).total())


def _measure_speed(lines: list[bytes]) -> Row:
    def parse_with_tocsin() -> None:
        assert all(parsed.facts for parsed in _read_export(lines, ResourceIndex(), FileArrivalTime()))

    def parse_with_fhir_resources() -> None:
        assert all(map(Observation.model_validate_json, lines))

    parsers: tuple[Callable[[], None], ...] = parse_with_tocsin, parse_with_fhir_resources
    durations_s = measure_interleaved(5, *(partial(measure_duration_s, parser) for parser in parsers))
    name = "FHIR Observations to facts, per second, against fhir.resources' parse alone"
    return compare_throughput(name, *(len(lines) / duration_s for duration_s in durations_s))


def run_benchmark(_: object) -> Iterator[Row]:
    stays: dict[int, list[dict[str, Any]]] = defaultdict(list)
    for row in pq.read_table(DATA_DIRECTORY / "icu" / "eicu_demo_hourly.parquet").sort_by("hour").to_pylist():
        stays[row["stay_id"]].append(row)
    twins = [_convert_stay(stays[stay_id]) for stay_id in sorted(stays)[:: len(stays) // _STAY_COUNT][:_STAY_COUNT]]
    resources = sorted(
        (item for _, items in twins for item in items), key=lambda item: item.get("effectiveDateTime", "")
    )
    lines = [json.dumps(resource).encode() for resource in resources]
    yield _measure_speed(lines[-_SPEED_SAMPLE_SIZE:])

    inference, arrival = create_inference(_SETTINGS), FileArrivalTime()
    payloads = sorted((message for timed_messages, _ in twins for message in timed_messages), key=lambda item: item[0])
    hl7_inputs = (item for _, payload in payloads for item in parse_hl7(payload, Origin("", False), arrival, _SENDERS))
    expected = _replay_events(hl7_inputs, inference)
    yield Row("FHIR resources, from eICU stays", len(resources))
    exported = _replay_events(_read_export(lines, ResourceIndex(), FileArrivalTime()), inference)
    keys = ("patient", "time", "type", "condition", "priority", "page", "reasons")
    yield from _compare_events(
        "bulk export: alert events", _count_events(exported, *keys), _count_events(expected, *keys)
    )

    for batch_size in (BATCH_SIZE, 1):
        name = f"one resource per record, {batch_size} per poll"
        events = _replay_events(_read_records(resources, batch_size), inference)
        conditions = (Counter(set(_count_events(item, "patient", "condition"))) for item in (events, expected))
        yield from _compare_events(f"{name}: patients' conditions", *conditions)
        yield from _compare_events(f"{name}: pages", _count_pages(events), _count_pages(expected))
