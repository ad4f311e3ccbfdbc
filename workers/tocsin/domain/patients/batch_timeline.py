"""Folds complete patient records, and plans a model step for every hour of each stay."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from tocsin.common.clock import get_hour_index
from tocsin.domain.patients.chart import FIRST_HOUR, Bin, Chart
from tocsin.domain.patients.chart_updater import ChartChange, ChartUpdater
from tocsin.domain.patients.encounter import Encounter
from tocsin.domain.patients.facts import AnyFact, ImageScores, NoteScores, PatientMerge, Results, StoredFact, Visit
from tocsin.domain.patients.merge_group import MergeGroup
from tocsin.domain.patients.merges import Members, group_linked_ids
from tocsin.domain.patients.timeline import MAX_GAP_HOURS, Step, Timeline
from tocsin_schemas.tensors import RiskModelMetadata


class Stay(NamedTuple):
    chart: Chart
    members: Collection[str]
    encounter: Encounter
    bins: dict[int, Bin]
    steps: list[Step]
    hours: dict[int, Step | None]
    """The step of each hour of the stay. None for an hour before the first value."""


def _build_stay(updater: ChartUpdater, encounter: Encounter, bins: dict[int, Bin], last_message_hour: int) -> Stay:
    chart, common_fields = updater.chart, (updater.chart, updater.members, encounter, bins)
    boundary_hours = [get_hour_index(time) for time in (encounter.admitted, encounter.ended) if time is not None]
    if not bins:
        return Stay(*common_fields, [], dict.fromkeys(boundary_hours[:1]))
    first_hour, last_hour = min(bins), max(bins)
    timeline = Timeline()
    timeline.plan_steps_to(
        min(max(last_hour, last_message_hour, *boundary_hours), last_hour + MAX_GAP_HOURS), bins, chart.person
    )
    leading_hours = range(max(min([first_hour, *boundary_hours]), first_hour - MAX_GAP_HOURS), first_hour)
    return Stay(
        *common_fields, timeline.steps, {**dict.fromkeys(leading_hours), **{step.hour: step for step in timeline.steps}}
    )


def _build_group_stays(
    facts: list[AnyFact], model_metadata: RiskModelMetadata | None, on_change: Callable[[ChartChange], None]
) -> Iterator[Stay]:
    group = MergeGroup(model_metadata)
    previous_stays: list[tuple[str, Encounter, dict[int, Bin]]] = []
    last_message_hours: dict[str, int] = {}
    for index, fact in enumerate(facts):
        updater = group.updaters.get(group.get_surviving_id(fact.patient))
        bins = updater.observations.bins if updater else {}
        for change in group.apply_fact(StoredFact(index, index, "", fact.sent, fact)):
            on_change(change)
            since = change.updater.chart.encounter.since
            has_begun = change.updater is updater and since > change.previous_encounter.since
            if has_begun and (
                previous_bins := {hour: values for hour, values in bins.items() if hour < get_hour_index(since)}
            ):
                previous_stays.append((change.updater.chart.patient, change.previous_encounter, previous_bins))
        if isinstance(fact, Results) and not fact.observations:
            last_message_hours[group.get_surviving_id(fact.patient)] = get_hour_index(fact.sent)
    for patient, updater in sorted(group.updaters.items()):
        for key, encounter, bins in previous_stays:
            if group.get_surviving_id(key) == patient:
                yield _build_stay(updater, encounter, bins, FIRST_HOUR)
        yield _build_stay(
            updater, updater.chart.encounter, updater.observations.bins, last_message_hours.get(patient, FIRST_HOUR)
        )


def build_stays(
    facts: Iterable[AnyFact],
    model_metadata: RiskModelMetadata | None = None,
    on_change: Callable[[ChartChange], None] = lambda _: None,
) -> Iterator[Stay]:
    """Yields stays in order of each patient's first fact. Their steps are planned, not computed."""
    score_types = (NoteScores, ImageScores) if model_metadata and model_metadata.has_document_features else ()
    relevant_facts = [fact for fact in facts if isinstance(fact, (Results, Visit, PatientMerge, *score_types))]
    pairs = ((fact.patient, fact.retired) for fact in relevant_facts if isinstance(fact, PatientMerge))
    members_by_patient = group_linked_ids((fact.patient for fact in relevant_facts), pairs)
    facts_by_group: dict[Members, list[AnyFact]] = defaultdict(list)
    for fact in relevant_facts:
        facts_by_group[members_by_patient[fact.patient]].append(fact)
    for group_facts in facts_by_group.values():
        yield from _build_group_stays(group_facts, model_metadata, on_change)
