"""Replays a period's patients under the current and the candidate settings, a batch of merge groups at a time."""

from collections.abc import Iterable, Iterator, Sequence

from tocsin.adapters.inference.base import Inference
from tocsin.common.errors import SetupError
from tocsin.config.settings import Settings
from tocsin.domain.patients.facts import StoredFact
from tocsin.domain.patients.merges import Members
from tocsin.store import site_report
from tocsin.store.audit_replay import load_arrival_ranges, load_stored_facts
from tocsin.store.charts import load_merge_groups
from tocsin.store.database import Database
from tocsin.tools.backtest.comparison import Occurrence, Run, find_differences
from tocsin.tools.backtest.replay import Decisions, FactReplayer
from tocsin.tools.backtest.rescoring import Rescorer
from tocsin.tools.detection import AlertPeriod, Page
from tocsin_schemas.events import Mode

# A batch ends with the merge group that reaches this count, which bounds memory and the size of a model call.
_MAX_BATCH_FACTS = 2000


class Backtest:
    def __init__(
        self, database: Database, sides: Sequence[tuple[Settings, Inference]], since: float, until: float
    ) -> None:
        """`sides` are the current settings and the candidate, each with its models."""
        self._database, self._since, self._until = database, since, until
        with database.read() as transaction:
            ranges = load_arrival_ranges(transaction)
            patients = [patient for patient, first, last in ranges if first < until and last >= since]
            self.merge_groups = sorted(set(load_merge_groups(transaction, patients).values()), key=min)
            self.surviving_ids = site_report.load_all_surviving_ids(transaction)
            self._recorded_alerts = site_report.load_all_alerts(transaction)
        if not patients:
            raise SetupError("the database has no inputs in that period")
        conditions_by_id = {alert.id: alert.condition for alert in self._recorded_alerts}
        end_time = min(until, max(last for *_, last in ranges))
        self._modes = [settings.policy.mode for settings, _ in sides]
        self.replayers = [
            FactReplayer(settings.policy, inference, conditions_by_id, end_time) for settings, inference in sides
        ]
        self.rescorers = [
            Rescorer(database, inference, settings, other_settings)
            for (settings, inference), (other_settings, _) in zip(sides, reversed(sides), strict=True)
        ]
        self.runs = [Run([], [], []) for _ in sides]

    def _load_batches(self, merge_groups: Iterable[Members]) -> Iterator[list[list[StoredFact]]]:
        """Facts from before the period are included, because charts and open alerts depend on them."""
        batch, fact_count = [], 0
        for members in merge_groups:
            with self._database.read() as transaction:
                facts = [stored for stored in load_stored_facts(transaction, members) if stored.received < self._until]
            batch.append(sorted(facts, key=lambda stored: stored.position))
            if (fact_count := fact_count + len(facts)) >= _MAX_BATCH_FACTS:
                yield batch
                batch, fact_count = [], 0
        yield batch

    def _get_surviving_id(self, patient: str) -> str:
        return self.surviving_ids.get(patient, patient)

    def _add_decisions(self, run: Run, decisions: Decisions, mode: Mode) -> None:
        """In live mode, the alerts of an uncalibrated model send no page."""
        periods = {
            alert.id: AlertPeriod.from_alert(alert, self._get_surviving_id(alert.patient)) for alert in decisions.alerts
        }
        run.alerts.extend(periods.values())
        for event in decisions.events:
            page = Page.from_event(event, self._get_surviving_id(event.patient))
            details = (page.patient, page.condition, page.time, page.priority, event.reasons[0])
            is_in_period = self._since <= page.time < self._until
            if is_in_period and event.type == "alert.raised":
                run.occurrences.append(Occurrence("alert", *details, periods[event.alert_id].ended))
            if event.page and event.mode == mode and not page.is_escalation:
                run.pages.append(page)
                if is_in_period:
                    run.occurrences.append(Occurrence("page", *details, page.time))

    def replay_groups(self, merge_groups: Iterable[Members]) -> None:
        """Add the alerts and pages of `merge_groups` to `runs`."""
        for batch in self._load_batches(merge_groups):
            for run, replayer, rescorer, mode in zip(
                self.runs, self.replayers, self.rescorers, self._modes, strict=True
            ):
                self._add_decisions(run, replayer.decide_groups(list(map(rescorer.rescore_facts, batch))), mode)

    def compare_with_recorded_alerts(self) -> dict[str, int]:
        """Count the alerts that the current settings reproduce. Earlier settings, outages and backlogs lower that."""
        recorded = [
            Occurrence("alert", patient, alert.condition, alert.raised, alert.priority, "", alert.raised)
            for alert in self._recorded_alerts
            if alert.is_published and self._since <= alert.raised < self._until
            for patient in [self._get_surviving_id(alert.patient)]
        ]
        replayed = (occurrence for occurrence in self.runs[0].occurrences if occurrence.kind == "alert")
        changes = [difference.change for difference in find_differences(recorded, replayed)]
        return {
            "recorded_alerts": len(recorded),
            "reproduced_alerts": len(recorded) - changes.count("lost") - changes.count("joined"),
            "additional_alerts": changes.count("gained") + changes.count("split"),
        }
