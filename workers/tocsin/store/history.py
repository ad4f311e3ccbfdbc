"""Reads the facts that the risk stage has already applied. Queued and dead-lettered facts are excluded."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import BigInteger, Double, Integer, bindparam, exists, select, union_all

from tocsin.common.clock import HOUR_S, get_hour_index
from tocsin.domain.patients.abnormal_labs import LAB_MEASUREMENTS
from tocsin.domain.patients.chart import NO_HOUR, Checkpoint
from tocsin.domain.patients.facts import Fact, Results, StoredFact, get_fact_kind
from tocsin.domain.patients.history import FactSource
from tocsin.store.array_parameters import build_bound_in_clause
from tocsin.store.database import Database
from tocsin.store.tables import checkpoints, fact_hours, facts, work
from tocsin.store.work_queue import LAB_KIND, STORED_COLUMNS, decode_stored_fact

_CHUNK_FACTS = 4000
_MAX_PREFETCHED_FACTS = 20_000
_RESULT_KINDS = [get_fact_kind(Results), LAB_KIND]
_decode_results = msgspec.json.Decoder(Results).decode

_is_folded = ~exists().where(work.c.fact_id == facts.c.id)
_is_patient = build_bound_in_clause(facts.c.patient, "patients")
_is_kind = build_bound_in_clause(facts.c.kind, "kinds")
_is_after_start = facts.c.latest_time > bindparam("start_time", type_=Double)
_end_time = bindparam("end_time", type_=Double)
_COLUMNS = (facts.c.input_id, facts.c.id, facts.c.patient, facts.c.latest_time, facts.c.body)
_SELECT_SINCE = select(*_COLUMNS).where(_is_patient, _is_kind, _is_after_start, _is_folded)
_spanning_ids = select(fact_hours.c.fact_id).where(
    build_bound_in_clause(fact_hours.c.patient, "patients"),
    fact_hours.c.hour.between(bindparam("first_hour", type_=BigInteger), bindparam("last_hour", type_=BigInteger)),
)
_SELECT_IN_RANGE = union_all(
    _SELECT_SINCE.where(facts.c.latest_time <= _end_time),
    select(*_COLUMNS).where(facts.c.id.in_(_spanning_ids), facts.c.latest_time > _end_time, _is_folded),
).order_by("input_id", "id")
_SELECT_PREFETCH = _SELECT_SINCE.limit(bindparam("limit", type_=Integer))
_SELECT_BODIES = _SELECT_SINCE.with_only_columns(facts.c.body).order_by(facts.c.input_id, facts.c.id)
# One kind at a time, so that the index gives the order and the scan stops at the offset.
_SELECT_CHUNK_END = (
    select(facts.c.latest_time)
    .where(facts.c.patient == bindparam("patient"), facts.c.kind == bindparam("kind"), _is_after_start)
    .order_by(facts.c.latest_time)
    .offset(bindparam("offset", type_=Integer))
    .limit(1)
)
_SELECT_BY_KIND = (
    select(*STORED_COLUMNS).where(_is_patient, _is_kind, _is_folded).order_by(facts.c.input_id, facts.c.id)
)
_SELECT_CHECKPOINT = (
    select(checkpoints.c.hour, checkpoints.c.last_data_hour, checkpoints.c.model_version, checkpoints.c.state)
    .where(
        checkpoints.c.patient == bindparam("patient"),
        checkpoints.c.model_version == bindparam("model_version"),
        checkpoints.c.hour < bindparam("before_hour"),
    )
    .order_by(checkpoints.c.hour.desc())
    .limit(1)
)


class _PrefetchedRows(NamedTuple):
    first_hour: int
    rows: list[Any]


def _get_start_time(hour: int) -> float:
    return float((hour - 1) * HOUR_S)


class StoredFacts(FactSource):
    """The fact source of one batch, valid under its lease. Each call uses a short read transaction."""

    def __init__(self, database: Database, stored_patients: Collection[str]) -> None:
        """`stored_patients` are the batch's identifiers that have a chart row. The others have no folded facts."""
        self.loaded_fact_count = 0
        self._database = database
        self._stored_patients = frozenset(stored_patients)
        self._prefetched: dict[str, _PrefetchedRows] = {}

    def prefetch(self, first_hours: Mapping[str, int]) -> None:
        """Load each patient's results from its hour in `first_hours`, with one query for each distinct hour."""
        patients_by_hour, remaining_count = defaultdict(list), _MAX_PREFETCHED_FACTS
        for patient, hour in first_hours.items():
            patients_by_hour[hour].append(patient)
        for hour, patients in patients_by_hour.items():
            with self._database.read() as transaction:
                rows = transaction.fetch_rows(
                    _SELECT_PREFETCH,
                    patients=patients,
                    kinds=_RESULT_KINDS,
                    start_time=_get_start_time(hour),
                    limit=remaining_count,
                )
            if (remaining_count := remaining_count - len(rows)) == 0:
                return
            self._prefetched |= {patient: _PrefetchedRows(hour, []) for patient in patients}
            for row in sorted(rows, key=attrgetter("input_id", "id")):
                self._prefetched[row.patient].rows.append(row)

    def _stream_rows(self, query: Any, patients: Collection[str], **parameters: Any) -> Iterator[Any]:
        if stored_patients := self._stored_patients.intersection(patients):
            with self._database.read() as transaction:
                yield from transaction.stream_rows(query, _CHUNK_FACTS, patients=stored_patients, **parameters)

    def load_results(self, patients: Collection[str], first_hour: int, last_hour: int) -> Iterator[Results]:
        start_time = _get_start_time(first_hour)
        prefetched = self._prefetched.get(next(iter(patients))) if len(patients) == 1 else None
        if prefetched and prefetched.first_hour <= first_hour:
            rows: Iterator[Any] = (row for row in prefetched.rows if row.latest_time > start_time)
        else:
            hours = {"first_hour": first_hour, "last_hour": last_hour}
            times = {"start_time": start_time, "end_time": _get_start_time(last_hour + 1)}
            rows = self._stream_rows(_SELECT_IN_RANGE, patients, kinds=_RESULT_KINDS, **hours, **times)
        for row in rows:
            self.loaded_fact_count += 1
            yield _decode_results(row.body)

    def find_chunk_end(self, patients: Collection[str], first_hour: int) -> int:
        times: list[float] = []
        for patient in self._stored_patients.intersection(patients):
            with self._database.read() as transaction:
                for kind in _RESULT_KINDS:
                    times += transaction.fetch_column(
                        _SELECT_CHUNK_END,
                        offset=_CHUNK_FACTS,
                        patient=patient,
                        kind=kind,
                        start_time=_get_start_time(first_hour),
                    )
        return min(map(get_hour_index, times), default=NO_HOUR)

    def search_results(self, patients: Collection[str], name: str, order: str, first_hour: int) -> Iterator[Results]:
        """Decoding costs several times as much as fetching, so the JSON is first searched as bytes."""
        kinds = [LAB_KIND] if name in LAB_MEASUREMENTS else _RESULT_KINDS
        encoded_name, encoded_order = msgspec.json.encode(name), msgspec.json.encode(order) if order else b""
        for (body,) in self._stream_rows(_SELECT_BODIES, patients, kinds=kinds, start_time=_get_start_time(first_hour)):
            if encoded_name in body and encoded_order in body:
                yield _decode_results(body)

    def load_facts(self, patients: Collection[str], kinds: Collection[type[Fact]]) -> list[StoredFact]:
        rows = self._stream_rows(_SELECT_BY_KIND, patients, kinds=list(map(get_fact_kind, kinds)))
        return list(map(decode_stored_fact, rows))

    def load_checkpoint(self, patient: str, model_version: str, before_hour: int) -> Checkpoint | None:
        if patient not in self._stored_patients:
            return None
        with self._database.read() as transaction:
            rows = transaction.fetch_rows(
                _SELECT_CHECKPOINT, patient=patient, model_version=model_version, before_hour=before_hour
            )
        return Checkpoint(*rows[0]) if rows else None
