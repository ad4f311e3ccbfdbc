"""Patient identifiers that any merge has connected. They are leased, loaded and folded together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tocsin.common.clock import MIN_TIMESTAMP
from tocsin.domain.patients.chart import Chart
from tocsin.domain.patients.chart_updater import ChartChange, ChartUpdater
from tocsin.domain.patients.demographics import DemographicsRecord
from tocsin.domain.patients.encounter import Encounter, apply_visit
from tocsin.domain.patients.encounter_merge import fold_encounter, merge_encounters
from tocsin.domain.patients.facts import (
    DeferredScoring,
    Diagnoses,
    Exclusion,
    ImageScores,
    NoteScores,
    PatientMerge,
    Results,
    StoredFact,
    Visit,
)
from tocsin.domain.patients.history import FactSource
from tocsin.domain.patients.merges import compute_surviving_ids
from tocsin_schemas.tensors import RiskModelMetadata


class MergeGroup:
    def __init__(
        self,
        model_metadata: RiskModelMetadata | None,
        source: FactSource | None = None,
        charts: Mapping[str, Chart] | None = None,
        surviving_ids: Mapping[str, str] | None = None,
    ) -> None:
        """`model_metadata` is the last that the model returned. The other arguments are the stored state."""
        self.surviving_ids = dict(surviving_ids or {})
        self._source = source or FactSource()
        self._model_metadata = model_metadata
        self._batch: list[StoredFact] = []
        self._stored_adt_facts: list[StoredFact] | None = None
        aliases = self._group_aliases()
        self.updaters = {
            key: ChartUpdater(chart, {key, *aliases[key]}, self._source, model_metadata)
            for key, chart in (charts or {}).items()
        }
        self.retired_updaters: list[ChartUpdater] = []
        """The updaters of charts that were merged into another in this batch."""

    def get_all_updaters(self) -> list[ChartUpdater]:
        return [*self.retired_updaters, *self.updaters.values()]

    def get_surviving_id(self, key: str) -> str:
        return self.surviving_ids.get(key, key)

    def _group_aliases(self) -> dict[str, list[str]]:
        aliases = defaultdict(list)
        for alias, survivor in self.surviving_ids.items():
            aliases[survivor].append(alias)
        return aliases

    def get_updater(self, key: str) -> ChartUpdater:
        key = self.get_surviving_id(key)
        if key not in self.updaters:
            self.updaters[key] = ChartUpdater(
                Chart(key, adt_sent=MIN_TIMESTAMP), [key], self._source, self._model_metadata
            )
        return self.updaters[key]

    def apply_fact(self, stored: StoredFact) -> list[ChartChange]:
        fact = stored.fact
        self._batch.append(stored)
        updater = self.get_updater(fact.patient)
        change = ChartChange(updater, updater.chart.encounter)
        # Messages under a retired identifier still carry its placeholder name and birth date.
        if fact.patient == updater.chart.patient:
            updater.apply_demographics(fact, change)
        if updater.chart.annotations.exclusions:
            updater.expire_exclusions(stored.received, change)
        if isinstance(fact, Results):
            updater.apply_results(fact, change)
        elif isinstance(fact, NoteScores | ImageScores):
            updater.apply_scores(stored, change)
        elif isinstance(fact, Visit):
            self._apply_visit(updater, fact, change)
        elif isinstance(fact, PatientMerge):
            return self._apply_merge(updater, fact, change)
        elif isinstance(fact, Diagnoses | Exclusion):
            updater.apply_annotation(fact, change)
        elif isinstance(fact, DeferredScoring):
            change.needs_rescoring = True
        return [change]

    def _load_adt_facts(self, members: Iterable[str]) -> list[Visit | PatientMerge]:
        if self._stored_adt_facts is None:
            self._stored_adt_facts = list(
                self._source.load_facts({*self.updaters, *self.surviving_ids}, (Visit, PatientMerge))
            )
        members, facts = set(members), (stored.fact for stored in self._stored_adt_facts + self._batch)
        return [fact for fact in facts if isinstance(fact, Visit | PatientMerge) and fact.patient in members]

    def _refold_encounter(self, updater: ChartUpdater, members: Iterable[str]) -> Encounter:
        facts = self._load_adt_facts(members)
        updater.set_adt_sent(max((fact.sent for fact in facts), default=MIN_TIMESTAMP))
        return fold_encounter(facts, updater.chart.patient)

    def _apply_visit(self, updater: ChartUpdater, visit: Visit, change: ChartChange) -> None:
        chart = updater.chart
        if _is_in_order(visit, chart):
            encounter = apply_visit(chart.adt_encounter, visit)
            updater.set_adt_sent(visit.sent)
        else:
            encounter = self._refold_encounter(updater, updater.members)
        updater.set_encounter(encounter, chart.newest_value_time, change)

    def _apply_merge(self, updater: ChartUpdater, link: PatientMerge, change: ChartChange) -> list[ChartChange]:
        retired = self.get_updater(link.retired)
        if (
            link.undo
            or retired is updater
            or not (_is_in_order(link, updater.chart) and _is_in_order(link, retired.chart))
        ):
            return self._rebuild_groups(link)
        self.retired_updaters.append(self.updaters.pop(retired.chart.patient))
        self.surviving_ids |= dict.fromkeys(retired.members, updater.chart.patient)
        updater.set_adt_sent(link.sent)
        updater.merge_from(
            retired, merge_encounters(updater.chart.adt_encounter, retired.chart.adt_encounter, link), change
        )
        return [change]

    def _rebuild_groups(self, link: PatientMerge) -> list[ChartChange]:
        """Recomputes the groups from every link: after an unlink, or a merge that is repeated, reversed or late."""
        notice = "merge_reversed" if not link.undo and self.get_surviving_id(link.patient) == link.retired else None
        adt_facts = self._load_adt_facts({*self.updaters, *self.surviving_ids})
        affected_ids = {
            link.patient,
            link.retired,
            *self.get_updater(link.patient).members,
            *self.get_updater(link.retired).members,
        }
        self.surviving_ids = compute_surviving_ids(fact for fact in adt_facts if isinstance(fact, PatientMerge))
        merged_updaters = [self.updaters.pop(key) for key in sorted(self.updaters) if key in self.surviving_ids]
        self.retired_updaters += merged_updaters
        aliases, changes = self._group_aliases(), []
        for key in sorted(set(map(self.get_surviving_id, affected_ids))):
            was_alias = key not in self.updaters
            updater, members = self.get_updater(key), {key, *aliases[key]}
            chart = updater.chart
            changes.append(change := ChartChange(updater, chart.encounter, notice=notice, needs_reevaluation=True))
            for merged_updater in merged_updaters:
                updater.observations.copy_amendments(merged_updater.chart.observations)
            if was_alias or members != updater.members:
                previous_value_times = set() if updater.members <= members else updater.observations.load_value_times()
                self.rebuild_chart(updater, members)
                change.values.withdrawn = (
                    previous_value_times and previous_value_times - updater.observations.load_value_times()
                )
                change.needs_rescoring = bool(previous_value_times or chart.observations.latest)
            else:
                updater.set_encounter(self._refold_encounter(updater, members), chart.newest_value_time, change)
            updater.set_adt_sent(max(link.sent, chart.adt_sent or MIN_TIMESTAMP))
        return changes

    def rebuild_chart(self, updater: ChartUpdater, members: set[str]) -> None:
        """Recomputes a chart's encounter, values and demographics from the facts of `members`."""
        batch = [stored for stored in self._batch if stored.fact.patient in members]
        history = updater.rebuild_from_history(members, batch, self._refold_encounter(updater, members))
        facts = (*self._load_adt_facts(members), *updater.get_scores(), *(stored.fact for stored in batch))
        records = [
            DemographicsRecord(fact.patient, fact.person, fact.sent, isinstance(fact, ImageScores)) for fact in facts
        ]
        records += [
            DemographicsRecord(patient, person, sent) for (patient, person), sent in history.demographics.items()
        ]
        updater.rebuild_demographics(records)


def _is_in_order(fact: Visit | PatientMerge, chart: Chart) -> bool:
    return chart.adt_sent is not None and fact.sent >= chart.adt_sent
