"""Loads the alerts, pages, patient-days and chest X-ray results of a reporting period."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

from msgspec.structs import replace

from tocsin.common.clock import HOUR_S
from tocsin.domain.alerts.alert import Alert
from tocsin.domain.patients.chart import Chart, HourlySnapshot, compute_age_years
from tocsin.domain.patients.encounter import get_unit
from tocsin.domain.policy.rules import Finding
from tocsin.store import site_report
from tocsin.store.alert_history import load_alert_events
from tocsin.store.database import Database, Transaction
from tocsin.store.images import iterate_scored_images
from tocsin.tools.detection import AlertPeriod, Page
from tocsin.tools.export.imaging import join_final_reports
from tocsin.tools.outcomes import DEATH, Onset, OnsetCounts, match_onsets
from tocsin_models.imaging.language.labels import extract_report_label
from tocsin_schemas.events import StudyEvent

# A longer gap between two hours with data counts as an absence, and adds no patient-days.
MAX_MONITORED_GAP_HOURS = 12
_ALERT_BATCH_SIZE = 1000
Subgroup = tuple[str, str]
"""An attribute and its value, such as ("sex", "F")."""
ALL_PATIENTS: Subgroup = ("all", "")


class AlertRecord(NamedTuple):
    alert: Alert
    patient: str
    """The surviving identifier after merges."""
    subgroups: list[Subgroup]
    is_useful: bool | None
    """The majority of the feedback, or None without feedback."""

    @property
    def period(self) -> AlertPeriod:
        return AlertPeriod.from_alert(self.alert, self.patient)


class FindingComparison(NamedTuple):
    finding: str
    view: str
    is_model_positive: bool
    is_report_positive: bool


@dataclass
class ReportDataset:
    patient_days: Counter[Subgroup]
    monitored_days: float
    """The days in which any patient had data."""
    alerts: list[AlertRecord]
    pages: list[Page]
    onsets: list[tuple[Onset, list[Subgroup]]]
    onset_counts: OnsetCounts
    snapshots: dict[str, list[HourlySnapshot]]
    """By patient, in order of time."""
    comparisons: list[FindingComparison]
    first_time: float | None
    last_time: float | None


def _get_age_band(chart: Chart) -> str:
    age_years = compute_age_years(chart.person.born, max(chart.newest_value_time, chart.person_sent, 0))
    if age_years is None:
        return "unknown"
    return "under 65" if age_years < 65 else "65 to 79" if age_years < 80 else "80 and over"


class _Population:
    """Every patient's surviving identifier, demographic subgroups, and snapshot of each monitored hour."""

    def __init__(self, transaction: Transaction) -> None:
        self.surviving_ids: dict[str, str] = {}
        self._subgroups: dict[str, list[Subgroup]] = defaultdict(lambda: [ALL_PATIENTS])
        self.snapshots: dict[str, dict[int, HourlySnapshot]] = defaultdict(dict)
        self.deaths: list[Onset] = []
        for patient, surviving_id, chart in site_report.stream_charts(transaction):
            self.surviving_ids[patient] = surviving_id
            if chart:
                self._subgroups[patient] += [("sex", chart.person.sex or "unknown"), ("age", _get_age_band(chart))]
                if snapshot := chart.model_state.snapshot:
                    self.snapshots[patient][snapshot.hour] = snapshot
                if chart.encounter.status == "died" and chart.encounter.ended:
                    self.deaths.append(Onset(patient, DEATH, chart.encounter.ended))
        for patient, snapshot in site_report.stream_hourly_snapshots(transaction):
            self.snapshots[self.surviving_ids.get(patient, patient)][snapshot.hour] = replace(snapshot, vitals={})

    def count_patient_days(self, since: float, until: float) -> tuple[Counter[Subgroup], set[int]]:
        """Return the patient-days of each subgroup in [`since`, `until`), and the hours that have data."""
        patient_days, monitored_hours = Counter[Subgroup](), set[int]()
        for patient, snapshots in self.snapshots.items():
            hours = sorted(snapshots)
            for previous_hour, hour in zip([None, *hours], hours, strict=False):
                if since <= hour * HOUR_S < until:
                    gap_hours = 1 if previous_hour is None else hour - previous_hour
                    covered_hours = gap_hours if gap_hours <= MAX_MONITORED_GAP_HOURS else 1
                    subgroups = [*self._subgroups[patient], ("unit", snapshots[hour].unit or "unknown")]
                    patient_days.update(dict.fromkeys(subgroups, covered_hours / 24))
                    monitored_hours.add(hour)
        return patient_days, monitored_hours

    def get_subgroups(self, patient: str, time: float, default_unit: str = "") -> list[Subgroup]:
        """The unit is that of the monitored hour nearest to `time`, or `default_unit` if there is none."""
        snapshots = self.snapshots[patient]
        nearest_hour = min(snapshots, key=lambda hour: abs(hour * HOUR_S - time), default=None)
        unit = default_unit if nearest_hour is None else snapshots[nearest_hour].unit
        return [*self._subgroups[patient], ("unit", unit or "unknown")]


def _load_comparisons(
    database: Database, rules: Mapping[str, Finding], since: float, until: float
) -> list[FindingComparison]:
    """Compare each study's scores with its final report. A study is positive if any of its images is."""
    comparisons: dict[tuple[str, str], FindingComparison] = {}
    for page in iterate_scored_images(database):
        for image, embedding_row, _, report in join_final_reports(database, page):
            event = StudyEvent.model_validate_json(image.event or b"")
            if not since <= event.time.timestamp() < until:
                continue
            for name, score in event.findings.items():
                rule, key = rules.get(name), (image.study_uid, name)
                if rule and (label := extract_report_label(report, name.replace("_", " "), rule.prompts)) is not None:
                    threshold = rule.get_threshold(name, event.model_version)
                    is_positive = score >= threshold.threshold or (threshold.is_stale and name in event.positive)
                    was_positive = key in comparisons and comparisons[key].is_model_positive
                    comparisons[key] = FindingComparison(name, embedding_row.view, is_positive or was_positive, label)
    return list(comparisons.values())


def _load_pages(transaction: Transaction, alerts: Sequence[Alert], surviving_ids: Mapping[str, str]) -> list[Page]:
    pages = []
    for batch in batched((alert for alert in alerts if alert.page), _ALERT_BATCH_SIZE):
        events_by_alert = load_alert_events(transaction, [alert.id for alert in batch])
        for alert in batch:
            patient = surviving_ids.get(alert.patient, alert.patient)
            if events := events_by_alert[alert.id]:
                pages += [Page.from_event(event, patient) for _, event in events if event.page]
            elif alert.page and alert.is_published and not alert.covered_by:
                # Release 0.1.0 stored only an alert's last page.
                unit = get_unit(alert.location)
                pages.append(Page(patient, alert.condition, alert.page.time, alert.priority, unit, alert.mode))
    return pages


def load_dataset(
    database: Database, finding_rules: Mapping[str, Finding], onsets: Sequence[Onset], since: float, until: float
) -> ReportDataset:
    """If `onsets` has no death, the deaths are those of the ADT feed."""
    with database.read() as transaction:
        population = _Population(transaction)
        net_votes, alerts = site_report.count_net_votes(transaction), site_report.load_all_alerts(transaction)
        pages = _load_pages(transaction, alerts, population.surviving_ids)
    patient_days, monitored_hours = population.count_patient_days(since, until)
    surviving_ids = population.surviving_ids
    alert_records = [
        AlertRecord(
            alert,
            patient,
            population.get_subgroups(patient, alert.raised, get_unit(alert.location)),
            net_votes[alert.id] > 0 if alert.id in net_votes else None,
        )
        for alert in alerts
        if alert.is_published
        and since <= alert.raised < until
        and (patient := surviving_ids.get(alert.patient, alert.patient))
    ]
    matched_onsets, onset_counts = match_onsets(onsets, surviving_ids, since, until)
    if all(onset.condition != DEATH for onset in onsets):
        matched_onsets += [death for death in population.deaths if since <= death.time < until]
    times = [*(hour * HOUR_S for hour in monitored_hours), *(record.alert.raised for record in alert_records)]
    return ReportDataset(
        patient_days=patient_days,
        monitored_days=len(monitored_hours) / 24,
        alerts=alert_records,
        pages=[page for page in pages if since <= page.time < until],
        onsets=[(onset, population.get_subgroups(onset.patient, onset.time)) for onset in matched_onsets],
        onset_counts=onset_counts,
        snapshots={
            patient: [snapshot for hour, snapshot in sorted(snapshots.items()) if since <= hour * HOUR_S < until]
            for patient, snapshots in population.snapshots.items()
        },
        comparisons=_load_comparisons(database, finding_rules, since, until),
        first_time=min(times, default=None),
        last_time=max(times, default=None),
    )
