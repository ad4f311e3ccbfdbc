"""Detects what each path holds, and converts its stays to batches of parsed HL7 messages."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from tocsin.common.clock import HOUR_S, FileArrivalTime
from tocsin.common.errors import SetupError
from tocsin.common.files import find_files
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.pipeline.intake.files import read_inputs
from tocsin.pipeline.intake.parsing import Origin, ParsedInput, parse_hl7
from tocsin.tools.alert_evaluation import mimic
from tocsin.tools.demo import messages
from tocsin.tools.demo.messages import TimedMessage
from tocsin.tools.demo.scenarios import build_stay_bed, build_stay_messages
from tocsin_models.risk.cohort import Cohort, StayRecord
from tocsin_models.risk.datasets.loader import read_cohorts

# Every stay of a table starts at this time, so that a batch of messages spans many patients, as in a hospital.
_START_TIME = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
_STAYS_PER_REPLAY = 200
_TABLE_SUFFIXES = (".parquet", ".csv", ".tsv", ".psv", ".csv.gz")


class Selection(NamedTuple):
    split: str | None = None
    """None selects `test` of a table, and every stay of MIMIC-IV."""
    max_stay_count: int | None = None
    unit: str | None = None
    """Replaces the unit of a table's stays."""

    def sample_indices(self, stay_count: int) -> set[int]:
        return set(random.Random(0).sample(range(stay_count), min(self.max_stay_count or stay_count, stay_count)))


class DataSet(NamedTuple):
    name: str
    batches: Iterable[Sequence[ParsedInput]]
    """Each has whole stays, and is replayed on its own, which bounds memory."""
    batch_count: int


def _parse_stays(stays: Iterable[Iterable[TimedMessage]]) -> list[ParsedInput]:
    arrival, senders = FileArrivalTime(), SenderRegistry(Settings.model_construct())
    feed = sorted((message for stay in stays for message in stay), key=lambda message: message[0])
    return [parsed for _, payload in feed for parsed in parse_hl7(payload, Origin("", False), arrival, senders)]


def _build_data_set(name: str, stays: Iterable[Iterable[TimedMessage]], stay_count: int) -> DataSet:
    return DataSet(name, map(_parse_stays, batched(stays, _STAYS_PER_REPLAY)), -(-stay_count // _STAYS_PER_REPLAY))


def _build_record_messages(record: StayRecord, unit: str) -> Iterator[TimedMessage]:
    end_time = _START_TIME + len(record.hours) * HOUR_S
    yield from build_stay_messages(record, unit, end_time)
    yield end_time + 1, messages.build_discharge(build_stay_bed(record, unit, _START_TIME), end_time + 1)


def _read_cohort(cohort: Cohort, selection: Selection) -> DataSet:
    indices = selection.sample_indices(len(cohort.patients))
    # Rows are numbered because a stay_id may hold any character, including HL7's delimiters.
    stays = (
        _build_record_messages(record._replace(patient_id=f"S{index}"), selection.unit or "ICU")
        for index, record in enumerate(cohort.iter_records())
        if index in indices
    )
    return _build_data_set(cohort.name, stays, len(indices))


def _read_mimic(path: Path, selection: Selection) -> DataSet:
    tables = mimic.MimicTables(path)
    stay_rows = tables.list_stays(selection.split)
    stays = (
        tables.build_messages(stay_rows[index], _START_TIME, selection.unit)
        for index in sorted(selection.sample_indices(len(stay_rows)))
    )
    return _build_data_set(path.name.partition(".")[0], stays, len(selection.sample_indices(len(stay_rows))))


def _read_message_files(files: Sequence[Path], settings: Settings) -> DataSet:
    """Each message arrives at its sending time, so files may overlap in time, as one file per patient does."""
    inputs = [
        replace(parsed, received=min((fact.sent for fact in parsed.facts), default=parsed.received))
        for parsed in read_inputs(files, SenderRegistry(settings))
    ]
    return DataSet("messages", [sorted(inputs, key=lambda parsed: parsed.received)], 1)


def _is_table(path: Path) -> bool:
    return path.name.lower().endswith(_TABLE_SUFFIXES)


def read_data_sets(paths: Sequence[Path], selection: Selection, settings: Settings) -> Iterator[DataSet]:
    """A directory that holds a table is read for tables alone, and any other for message files."""
    files_by_path = {path: find_files([path]) for path in paths}
    table_paths = [path for path, files in files_by_path.items() if any(map(_is_table, files))]
    message_files = [file for path, files in files_by_path.items() if path not in table_paths for file in files]
    if not table_paths and not message_files:
        raise SetupError(f"no files in {', '.join(map(str, paths))}")
    if message_files and selection != Selection():
        raise SetupError("--split, --stays and --unit apply to tables, not to message files")
    mimic_tables = {path: list(filter(mimic.is_stay_table, files_by_path[path])) for path in table_paths}
    if cohort_paths := [path for path in table_paths if not mimic_tables[path]]:
        for cohort in read_cohorts(cohort_paths, selection.split or "test"):
            yield _read_cohort(cohort, selection)
    for stay_tables in mimic_tables.values():
        yield from (_read_mimic(table, selection) for table in stay_tables)
    if message_files:
        yield _read_message_files(message_files, settings)
