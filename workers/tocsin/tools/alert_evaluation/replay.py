"""Runs inputs through an embedded pipeline on a temporary database, and assigns its alert events to stays."""

import tempfile
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from tocsin.adapters.inference.base import Inference
from tocsin.common.clock import HOUR_S
from tocsin.config.settings import Settings
from tocsin.domain.patients.batch_timeline import Stay, build_stays
from tocsin.domain.patients.facts import AnyFact
from tocsin.domain.patients.timeline import build_input_row
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.intake.parsing import ParsedInput
from tocsin.runtime.replay import ReplayRunner
from tocsin.store.schema_version import open_database
from tocsin.tools.alert_evaluation.stays import ReplayedStay, find_crises, list_alert_intervals, list_pages
from tocsin_schemas.events import AlertEvent


def _get_period(stay: Stay) -> tuple[float, float]:
    """From admission to discharge. Without either, the first or last hour with a value stands in."""
    encounter = stay.encounter
    start = (min(stay.bins) - 1) * HOUR_S if encounter.admitted is None else encounter.admitted
    return start, max(start, max(stay.bins) * HOUR_S if encounter.ended is None else encounter.ended)


def _assign_events(facts: Iterable[AnyFact], events: Iterable[AlertEvent]) -> Iterator[ReplayedStay]:
    """An event belongs to the patient's latest stay that began by its time, or else to their first."""
    stays_by_patient, surviving_ids = defaultdict(list), dict[str, str]()
    for stay in build_stays(facts):
        if stay.bins:
            crises = list(find_crises({hour: build_input_row(values) for hour, values in stay.bins.items()}))
            stays_by_patient[stay.chart.patient].append((*_get_period(stay), crises))
            surviving_ids |= dict.fromkeys(stay.members, stay.chart.patient)
    events_by_stay = defaultdict(list)
    for event in sorted(events, key=lambda event: event.time):
        if patient := surviving_ids.get(event.patient):
            index = bisect_right(stays_by_patient[patient], event.time.timestamp(), key=lambda stay: stay[0])
            events_by_stay[patient, max(index - 1, 0)].append(event)
    for patient, stays in stays_by_patient.items():
        for index, (start, end, crises) in enumerate(stays):
            stay_events = events_by_stay[patient, index]
            yield ReplayedStay(
                patient, start, end, crises, list_pages(stay_events), list_alert_intervals(stay_events, end)
            )


def replay_inputs(
    inputs: Sequence[ParsedInput], settings: Settings, inference: Inference
) -> tuple[list[ReplayedStay], Counter[str]]:
    """Return the stays that have a value, and the count of inputs by outcome. Nothing is stored or delivered."""
    events: list[AlertEvent] = []

    def collect_alert_event(payload: bytes) -> None:
        if b'"type":"alert.' in payload:
            events.append(AlertEvent.model_validate_json(payload))

    with (
        tempfile.TemporaryDirectory(prefix="tocsin-eval-") as directory,
        closing(open_database(f"sqlite:///{directory}/replay.db", create=True)) as database,
    ):
        context = PipelineContext.from_settings(settings.to_embedded(Path(directory)), database, inference)
        with closing(ReplayRunner(context, collect_alert_event)) as runner:
            runner.ingest_inputs(inputs)
            outcome_counts = Counter(runner.count_outcomes())
    facts = (fact for parsed_input in inputs for fact in parsed_input.facts)
    return list(_assign_events(facts, events)), outcome_counts
