"""Folds a batch of facts into one patient's chart, and plans the risk model's steps."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tocsin.common.clock import MIN_TIMESTAMP, get_hour_index
from tocsin.domain.patients.annotations import Annotations, expire_exclusions, fold_annotations, merge_annotations
from tocsin.domain.patients.chart import FIRST_HOUR, NO_HOUR, Bin, Chart, Checkpoint
from tocsin.domain.patients.demographics import (
    DemographicsRecord,
    fold_demographics,
    merge_demographics,
    update_demographics,
)
from tocsin.domain.patients.document_features import compute_document_bins
from tocsin.domain.patients.encounter import Encounter, open_implicit_encounter
from tocsin.domain.patients.facts import AnyFact, Diagnoses, Exclusion, ImageScores, NoteScores, Results, StoredFact
from tocsin.domain.patients.history import FactSource, ResultHistory
from tocsin.domain.patients.lookback import PRE_ENCOUNTER_LOOKBACK_S
from tocsin.domain.patients.observations import ObservationUpdater, ValueChanges
from tocsin.domain.patients.timeline import Step, Timeline, drop_bins_before_reset
from tocsin_schemas.tensors import RiskModelMetadata

# Scoring that exceeds any of these limits is deferred, so that the fact's rule alerts are not delayed.
_MAX_INLINE_RECOMPUTED_HOURS = 24
_MAX_INLINE_RECOMPUTED_HOURS_IF_SPARSE, _MAX_SPARSE_RESULT_COUNT = 120, 500
_MAX_INLINE_NEW_BINS = 12
_DEFERRED_BATCH_HOURS = 200


@dataclass(slots=True)
class ChartChange:
    """The effect of one fact on one patient."""

    updater: "ChartUpdater"
    previous_encounter: Encounter
    previous_open_hour: int | None = None
    """Set if the fact has results, which may open a later hour."""
    values: ValueChanges = field(default_factory=ValueChanges)
    notice: str | None = None
    needs_rescoring: bool = False
    needs_reevaluation: bool = False
    """Every rule has to be evaluated again."""
    previous_annotations: Annotations | None = None
    """Set if the fact is a diagnosis or an exclusion, or if an exclusion has expired."""


class ChartUpdater:
    def __init__(
        self, chart: Chart, members: Iterable[str], source: FactSource, model_metadata: RiskModelMetadata | None
    ) -> None:
        """`model_metadata` is the last that the risk model returned. `members` are the patient's identifiers."""
        self.chart = chart
        self._source = source
        self._model_metadata = model_metadata
        self._stored_checkpoint = checkpoint = chart.model_state.checkpoint
        self._has_model_changed = bool(
            checkpoint and model_metadata and model_metadata.version != checkpoint.model_version
        )
        self.timeline = Timeline(None if self._has_model_changed else checkpoint)
        if self._has_model_changed:
            self.timeline.invalidate_from(FIRST_HOUR)
        self.observations = ObservationUpdater(
            chart.observations, ResultHistory(source, members), chart.encounter.since
        )
        self._scores: list[StoredFact] | None = None
        if self._has_model_changed:
            self._update_document_bins()
        else:
            self.observations.document_bins = self._compute_document_bins()

    @property
    def members(self) -> set[str]:
        return self.observations.history.members

    def get_scores(self) -> list[AnyFact]:
        """The scores of the patient's notes and images, in order of arrival."""
        return [stored.fact for stored in self._load_scores()]

    def _load_scores(self) -> list[StoredFact]:
        if self._scores is None:
            self._scores = list(self._source.load_facts(self.members, (NoteScores, ImageScores)))
        return self._scores

    def _compute_document_bins(self) -> dict[int, Bin]:
        if not (self._model_metadata and self._model_metadata.has_document_features):
            return {}
        return compute_document_bins(self.get_scores(), self._model_metadata, self.chart.encounter.since)

    def _update_document_bins(self) -> bool:
        first_changed_hour = self.observations.set_document_bins(self._compute_document_bins())
        self.timeline.invalidate_from(first_changed_hour)
        return first_changed_hour != NO_HOUR

    def apply_scores(self, stored: StoredFact, change: ChartChange) -> None:
        self._load_scores().append(stored)
        change.needs_rescoring |= self._update_document_bins()

    def apply_demographics(self, fact: AnyFact, change: ChartChange) -> None:
        chart, previous = self.chart, self.chart.person
        chart.person, chart.person_sent = update_demographics(chart, fact)
        if chart.person is not previous and (chart.person.born, chart.person.sex) != (previous.born, previous.sex):
            self.timeline.invalidate_from(FIRST_HOUR)
            change.needs_rescoring |= bool(chart.observations.latest)

    def rebuild_demographics(self, records: Iterable[DemographicsRecord]) -> None:
        self.chart.person, self.chart.person_sent = fold_demographics(self.chart.patient, records)

    def apply_annotation(self, fact: Diagnoses | Exclusion, change: ChartChange) -> None:
        self._set_annotations(fold_annotations(self.chart.annotations, [fact]), change)

    def expire_exclusions(self, time: float, change: ChartChange) -> None:
        self._set_annotations(expire_exclusions(self.chart.annotations, time), change)

    def _set_annotations(self, annotations: Annotations, change: ChartChange) -> None:
        if annotations is not self.chart.annotations:
            change.previous_annotations = change.previous_annotations or self.chart.annotations
            self.chart.annotations = annotations

    def set_adt_sent(self, sent: float) -> None:
        self.chart.adt_sent = sent

    def apply_results(self, results: Results, change: ChartChange) -> None:
        chart = self.chart
        if chart.encounter.ended is not None:
            times = (observation.time for observation in results.observations if observation.value is not None)
            self.set_encounter(chart.encounter, max(times, default=MIN_TIMESTAMP), change)
        chart.monitor_location = results.location or chart.monitor_location
        was_comfort_care = chart.is_comfort_care
        change.previous_open_hour = chart.observations.open_hour or FIRST_HOUR
        self.observations.apply_results(results, change.values)
        self.timeline.invalidate_from(change.values.first_changed_hour)
        change.needs_reevaluation |= was_comfort_care and not chart.is_comfort_care

    def _store_encounter(self, adt_encounter: Encounter, newest_result_time: float) -> None:
        chart = self.chart
        chart.encounter = open_implicit_encounter(adt_encounter, newest_result_time)
        chart.ended_encounter = None if chart.encounter is adt_encounter else adt_encounter

    def set_encounter(self, adt_encounter: Encounter, newest_result_time: float, change: ChartChange) -> None:
        chart, previous_encounter = self.chart, self.chart.encounter
        self._store_encounter(adt_encounter, newest_result_time)
        since = chart.encounter.since
        if since != previous_encounter.since:
            chart.monitor_location = None
            change.needs_rescoring |= bool(chart.observations.latest)
            if since > previous_encounter.since and (
                chart.observations.open_hour is None or get_hour_index(since) < chart.observations.first_hour
            ):
                self.observations.since = since
            else:
                self._rebuild_values(self.observations.history)
        change.needs_reevaluation |= since < previous_encounter.since or (
            previous_encounter.ended is not None and chart.encounter.ended is None
        )

    def _rebuild_values(self, history: ResultHistory) -> None:
        chart, empty_history = self.chart, ResultHistory(self._source, ())
        self.observations = ObservationUpdater.from_history(
            chart.observations, chart.encounter.since, empty_history, history
        )
        self.timeline.invalidate_from(FIRST_HOUR)
        self._update_document_bins()

    def merge_from(self, retired: "ChartUpdater", adt_encounter: Encounter, change: ChartChange) -> None:
        """Merges `retired` into this chart. The smaller history is added to the larger, so it alone sets the cost."""
        chart = self.chart
        self._scores = sorted(self._load_scores() + retired._load_scores(), key=lambda stored: stored.position)
        chart.person, chart.person_sent = merge_demographics(chart, retired.chart)
        self._store_encounter(adt_encounter, max(chart.newest_value_time, retired.chart.newest_value_time))
        smaller, larger = sorted(
            (retired, self), key=lambda updater: updater.chart.observations.result_count + len(updater.members)
        )
        observations, smaller_history = larger.observations, smaller.observations.history
        has_pre_encounter_values = not smaller.chart.observations.series.keys().isdisjoint(PRE_ENCOUNTER_LOOKBACK_S)
        observations.combine_states(chart.observations, retired.chart.observations)
        self.observations, chart.observations = observations, larger.chart.observations
        if observations.since == chart.encounter.since:
            observations.merge_history(smaller_history, has_pre_encounter_values=has_pre_encounter_values)
            self.timeline.invalidate_from(FIRST_HOUR)
            self._update_document_bins()
        else:
            observations.history.merge_from(smaller_history)
            self._rebuild_values(observations.history)
        chart.annotations = merge_annotations(retired.chart.annotations, chart.annotations)
        chart.monitor_location = chart.monitor_location or retired.chart.monitor_location
        change.needs_rescoring, change.needs_reevaluation = bool(chart.observations.latest), True

    def rebuild_from_history(
        self, members: Iterable[str], batch: list[StoredFact], adt_encounter: Encounter
    ) -> ResultHistory:
        """Recomputes the chart's values for `members`, whose facts of the current batch are `batch`."""
        history = self.observations.history = ResultHistory(self._source, members)
        self._scores = None
        self._load_scores().extend(stored for stored in batch if isinstance(stored.fact, NoteScores | ImageScores))
        for results in (stored.fact for stored in batch if isinstance(stored.fact, Results)):
            for observation in results.observations:
                history.add_version(get_hour_index(observation.time), (results.sent, observation))
        annotation_facts = (*self._source.load_facts(self.members, (Diagnoses, Exclusion)), *batch)
        self.chart.annotations = fold_annotations(Annotations(), (stored.fact for stored in annotation_facts))
        self.observations.add_withdrawals(self.chart.observations.implicit_withdrawals)
        self._store_encounter(adt_encounter, MIN_TIMESTAMP)
        self._rebuild_values(history)
        self._store_encounter(adt_encounter, self.chart.newest_value_time)
        if self.chart.encounter is not adt_encounter:
            self._rebuild_values(history)
        return history

    def plan_inline_steps(self, change: ChartChange) -> Step | None:
        """The open hour's step, or None if scoring has to be deferred. The chart must have an open hour."""
        chart, bins, open_hour = self.chart, self.observations.bins, self.chart.observations.open_hour
        assert open_hour is not None
        self.timeline.rewind_to(open_hour)
        previous_open_hour = open_hour if change.previous_open_hour is None else change.previous_open_hour
        recomputed_hours = previous_open_hour - max(self.timeline.invalid_from_hour, chart.observations.first_hour)
        has_many_new_bins = open_hour - previous_open_hour > _MAX_INLINE_NEW_BINS and (
            sum(hour > previous_open_hour for hour in bins) > _MAX_INLINE_NEW_BINS
        )
        is_sparse = chart.observations.result_count <= _MAX_SPARSE_RESULT_COUNT
        max_hours = _MAX_INLINE_RECOMPUTED_HOURS_IF_SPARSE if is_sparse else _MAX_INLINE_RECOMPUTED_HOURS
        is_already_deferred = self._has_model_changed or (
            chart.model_state.is_scoring_deferred and recomputed_hours > 0
        )
        if is_already_deferred or recomputed_hours > max_hours or has_many_new_bins:
            return None
        return self.plan_all_steps()

    def plan_all_steps(self) -> Step:
        """Plans every step up to the open hour, and returns the last. The chart must have an open hour."""
        open_hour = self.chart.observations.open_hour
        assert open_hour is not None
        self.observations.extend_bins(self._resume_timeline(open_hour))
        return self.timeline.plan_steps_to(open_hour, self.observations.bins, self.chart.person)

    def plan_deferred_steps(self) -> bool:
        """Plans one chunk of a deferred recomputation. Returns whether the open hour can now be scored inline."""
        chart, observations = self.chart, self.observations
        self._has_model_changed = False
        if (open_hour := chart.observations.open_hour) is None:
            return True
        first_hour = self._resume_timeline(open_hour)
        while first_hour < open_hour:
            last_hour = min(observations.history.find_chunk_end(first_hour), open_hour)
            bins = observations.load_bins(first_hour, last_hour)
            if bins := drop_bins_before_reset(bins):
                end_hour = min(bins) + _DEFERRED_BATCH_HOURS
                hour = max(hour for hour in bins if hour <= end_hour)
                self.timeline.plan_steps_to(hour, bins, chart.person)
                return hour == open_hour
            first_hour = last_hour + 1
        self.plan_all_steps()
        return True

    def _resume_timeline(self, open_hour: int) -> int:
        """Falls back to a stored checkpoint if no step is valid. Returns the first hour that has to be computed."""
        chart, timeline = self.chart, self.timeline
        timeline.rewind_to(open_hour)
        before_hour = min(timeline.stale_from_hour, open_hour)
        if timeline.last_hour is None and self._model_metadata and before_hour > chart.observations.first_hour:
            timeline.resume_from(self._source.load_checkpoint(chart.patient, self._model_metadata.version, before_hour))
        return (
            max(chart.observations.first_hour, get_hour_index(chart.encounter.since))
            if timeline.last_hour is None
            else timeline.last_hour + 1
        )

    def get_first_stale_checkpoint_hour(self) -> int | None:
        """None if every stored checkpoint is still valid, as after a value that is newer than all others."""
        hour = self.timeline.stale_from_hour
        return hour if hour <= (self._stored_checkpoint.hour if self._stored_checkpoint else NO_HOUR - 1) else None

    def build_checkpoint(self, model_version: str | None) -> Checkpoint | None:
        """The last closed step, once it has been computed. `model_version` defaults to the stored checkpoint's."""
        version = model_version or (self._stored_checkpoint.model_version if self._stored_checkpoint else "")
        step = self.timeline.get_last_closed_step(self.chart.observations.open_hour)
        return step.to_checkpoint(version) if step else None
