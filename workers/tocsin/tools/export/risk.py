"""Exports every stored stay as an events table, with the site's outcomes and those derived from stored facts."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from tocsin.common.clock import HOUR_S, to_datetime
from tocsin.domain.alerts.value_signals import compute_kidney_stagings
from tocsin.domain.patients.batch_timeline import Stay, build_stays
from tocsin.domain.patients.chart import compute_age_years
from tocsin.domain.patients.chart_updater import ChartChange
from tocsin.domain.patients.documents import get_effective_documents, get_effective_image_scores
from tocsin.domain.patients.facts import AnyFact, Document, ImageScores
from tocsin.domain.patients.timeline import build_input_row
from tocsin.domain.records import AuditEntry
from tocsin.store import charts
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Database
from tocsin.store.site_report import load_all_surviving_ids
from tocsin.tools.export.parquet import TableWriter, build_patient_columns
from tocsin.tools.outcomes import DEATH, Onset, OnsetCounts, match_onsets
from tocsin_models.risk.datasets.events import NOTE_EVENT, find_rule_onsets
from tocsin_schemas.tensors import IMAGE_PREFIX

_TIME_TYPE = pa.timestamp("us", "UTC")
_EVENTS_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("stay_id", "patient_id", "split", "name", "text"), pa.string()),
        "time": _TIME_TYPE,
        "value": pa.float64(),
    }
)
_OUTCOMES_SCHEMA = pa.schema(
    {
        "stay_id": pa.string(),
        "outcome": pa.string(),
        "time": _TIME_TYPE,
        "followed_until": _TIME_TYPE,
        "by_rule": pa.bool_(),
    }
)
_MIN_KDIGO_STAGES = {f"kidney_injury_stage_{stage}": stage for stage in (1, 2, 3)}
_PATIENT_BATCH_SIZE = 50
_Row = dict[str, Any]
_Event = tuple[float, str, float | None, str | None]
"""Time, name, value and text."""


class _OutcomeRow(NamedTuple):
    outcome: str
    time: float | None
    followed_until: float = math.inf
    is_by_rule: bool = False


class _KidneyStaging(NamedTuple):
    patient: str
    time: float
    stage: int


class _SiteOutcomes:
    """Assigns the onsets of the outcomes file to stays. A stay without one is negative for each outcome in the file."""

    def __init__(self, onsets: Sequence[Onset], names: set[str], until: float) -> None:
        self._names, self._until = sorted(names), until
        self._onsets_by_patient: dict[str, list[Onset]] = defaultdict(list)
        for onset in onsets:
            self._onsets_by_patient[onset.patient].append(onset)
        self.positive_patients: dict[str, set[str]] = {name: set() for name in self._names}
        self.assigned_onsets: set[Onset] = set()

    def assign_onsets(self, patient: str, start_time: float, end_time: float) -> Iterator[_OutcomeRow]:
        """`end_time` is infinite for an ongoing stay."""
        onsets = [onset for onset in self._onsets_by_patient[patient] if start_time <= onset.time <= end_time]
        self.assigned_onsets.update(onsets)
        for name in self._names:
            times: list[float | None] = [onset.time for onset in onsets if onset.condition == name]
            if times:
                self.positive_patients[name].add(patient)
            for time in times or [None]:
                yield _OutcomeRow(_get_outcome_name(name), time, self._until if self._until < end_time else math.inf)


def _get_outcome_name(condition: str) -> str:
    return "mortality" if condition == DEATH else condition


def _iterate_events(stay: Stay, facts: Sequence[AnyFact], start_time: float, end_time: float) -> Iterator[_Event]:
    person = stay.chart.person
    if (age_years := compute_age_years(person.born, start_time)) is not None:
        yield start_time, "age_years", age_years, None
    if person.sex:
        yield start_time, "is_male", float(person.sex == "M"), None
    for hour, values in sorted(stay.bins.items()):
        yield from ((hour * HOUR_S, name, value, None) for name, value in build_input_row(values).items())
    for image in get_effective_image_scores(fact for fact in facts if isinstance(fact, ImageScores)):
        if start_time <= image.time <= end_time:
            yield from ((image.time, f"{IMAGE_PREFIX}{name}", score, None) for name, score in image.findings.items())
    for parts in get_effective_documents([fact for fact in facts if isinstance(fact, Document)]):
        for part in parts:
            if start_time <= part.heading.issued <= end_time:
                yield part.heading.issued, NOTE_EVENT, None, part.full_text


def _iterate_rule_onsets(events: Sequence[_Event]) -> Iterator[tuple[str, float | None]]:
    """Yield each onset of each outcome that has a rule, or one None if the outcome did not occur."""
    hours, names, values = zip(
        *((time / HOUR_S, name, value) for time, name, value, _ in events if value is not None), strict=True
    )
    for outcome, onset_hours in find_rule_onsets(hours, names, values).items():
        yield from ((outcome, hour * HOUR_S) for hour in onset_hours)
        if not onset_hours:
            yield outcome, None


def _build_stay_rows(
    facts: Sequence[AnyFact], audit_log: AuditLog, site_outcomes: _SiteOutcomes, since: float, until: float
) -> Iterator[tuple[list[_Row], list[_Row]]]:
    """Yield the event rows and the outcome rows of each stay in the facts of one merge group."""
    stagings: list[_KidneyStaging] = []

    def update_stagings(change: ChartChange) -> None:
        chart, withdrawn_times = change.updater.chart, {time for _, time in change.values.withdrawn}
        stagings[:] = [staging for staging in stagings if staging.time not in withdrawn_times]
        if any(value.name in ("creatinine", "urine_output") for value in change.values.added.values()):
            stagings.extend(
                _KidneyStaging(chart.patient, staging.time, staging.stage)
                for staging in compute_kidney_stagings(chart, True, include_urine=True)
                if staging.stage
            )

    # A list, because `stagings` is complete only after every fact has been applied.
    stays = [stay for stay in build_stays(facts, on_change=update_stagings) if stay.bins]
    for stay in stays:
        encounter, start_time = stay.encounter, (min(stay.bins) - 1) * HOUR_S + 1
        end_time = max(encounter.ended or 0, max(stay.bins) * HOUR_S)
        if not since <= min(stay.bins) * HOUR_S < until:
            continue
        patient_columns = build_patient_columns(audit_log, stay.chart.patient)
        stay_id = f"{patient_columns['patient_id']}-{min(stay.bins)}"
        member_facts = [fact for fact in facts if fact.patient in stay.members]
        stay_columns = {"stay_id": stay_id, **patient_columns}
        events = list(_iterate_events(stay, member_facts, start_time, end_time))
        event_rows = [
            {**stay_columns, "time": to_datetime(time), "name": name, "value": value, "text": text}
            for time, name, value, text in events
        ]
        onset_times = {"mortality": encounter.ended if encounter.status == "died" else None}
        for outcome, min_stage in _MIN_KDIGO_STAGES.items():
            staging_times = (
                time
                for patient, time, stage in stagings
                if patient in stay.members and stage >= min_stage and start_time <= time <= end_time
            )
            onset_times[outcome] = min(staging_times, default=None)
        derived_rows = [_OutcomeRow(name, time) for name, time in onset_times.items()]
        derived_rows += [_OutcomeRow(name, time, is_by_rule=True) for name, time in _iterate_rule_onsets(events)]
        # The outcomes of an ongoing stay are right-censored.
        is_ongoing = encounter.ended is None
        censored_at = end_time if is_ongoing else math.inf
        admitted = min(start_time, encounter.admitted or start_time)
        rows = list(site_outcomes.assign_onsets(stay.chart.patient, admitted, math.inf if is_ongoing else end_time))
        site_names = {row.outcome for row in rows}
        rows += [row for row in derived_rows if row.outcome not in site_names]
        outcome_rows = [
            {
                "stay_id": stay_id,
                "outcome": row.outcome,
                "time": row.time and to_datetime(row.time),
                "followed_until": None if math.isinf(end := min(row.followed_until, censored_at)) else to_datetime(end),
                "by_rule": row.is_by_rule,
            }
            for row in rows
        ]
        yield event_rows, outcome_rows


class ExportResult(NamedTuple):
    stay_count: int
    event_count: int
    onset_counts: OnsetCounts
    """An onset that is in no exported stay counts as `outside_period`."""
    positive_patient_counts: dict[str, int]
    """For each outcome of the outcomes file, under its name in the table."""


def export_stays(
    database: Database, audit_log: AuditLog, output_directory: Path, onsets: Sequence[Onset], since: float, until: float
) -> ExportResult:
    """Write events.parquet and outcomes.parquet for the stays that begin in [`since`, `until`), and audit it."""
    with database.read() as transaction:
        surviving_ids = load_all_surviving_ids(transaction)
        merge_groups = sorted(set(charts.load_merge_groups(transaction, surviving_ids).values()), key=min)
    matched_onsets, onset_counts = match_onsets(onsets, surviving_ids, since, until)
    site_outcomes = _SiteOutcomes(matched_onsets, {onset.condition for onset in onsets}, until)
    counts = Counter[str]()
    with (
        TableWriter(output_directory / "events.parquet", _EVENTS_SCHEMA) as event_writer,
        TableWriter(output_directory / "outcomes.parquet", _OUTCOMES_SCHEMA) as outcome_writer,
    ):
        for batch in batched(merge_groups, _PATIENT_BATCH_SIZE):
            group_by_patient = {patient: merge_group for merge_group in batch for patient in merge_group}
            facts_by_group = defaultdict(list)
            with database.read() as transaction:
                for fact in charts.load_any_facts(transaction, group_by_patient):
                    facts_by_group[group_by_patient[fact.patient]].append(fact)
            stays = [
                stay
                for facts in facts_by_group.values()
                for stay in _build_stay_rows(facts, audit_log, site_outcomes, since, until)
            ]
            event_rows = [row for stay_events, _ in stays for row in stay_events]
            event_writer.write_rows(event_rows)
            outcome_writer.write_rows([row for _, stay_outcomes in stays for row in stay_outcomes])
            counts["stays"] += len(stays)
            counts["events"] += len(event_rows)
    with database.write() as transaction:
        audit_log.append(transaction, [AuditEntry("export", None, None, {"table": "stays", "rows": counts["events"]})])
    used_count = len(site_outcomes.assigned_onsets)
    outside_count = onset_counts.outside_period + onset_counts.used - used_count
    return ExportResult(
        counts["stays"],
        counts["events"],
        onset_counts._replace(used=used_count, outside_period=outside_count),
        {_get_outcome_name(name): len(patients) for name, patients in site_outcomes.positive_patients.items()},
    )
