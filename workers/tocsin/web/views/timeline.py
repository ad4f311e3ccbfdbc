"""A time range of one patient: vital signs, scores, alerts, treatments, images and notes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple

from tocsin.common.clock import HOUR_S, MAX_TIMESTAMP, get_hour_index, to_datetime
from tocsin.domain.alerts.alert import Alert
from tocsin.domain.patients.chart import Chart
from tocsin.domain.patients.facts import Medications, Observation
from tocsin.domain.patients.history import ResultHistory
from tocsin.domain.patients.observations import get_recency
from tocsin.domain.patients.result_versions import ResultVersions
from tocsin.domain.patients.samples import build_sample
from tocsin.domain.treatment.infusions import InfusionTimeline
from tocsin.domain.treatment.medications import list_administrations
from tocsin.store.database import Database
from tocsin.store.history import StoredFacts
from tocsin.web.response_models.images import ImageView
from tocsin.web.response_models.patient import DocumentView, HourView, TimelineEventView, TimelineView, VitalSetView
from tocsin_schemas.vocabulary import BLOOD_PRODUCTS, INFUSIONS, VITALS

_CHARTED_MEASUREMENTS = frozenset((*VITALS, "mean_bp"))
_SUPPORT_MEASUREMENTS = ("ventilation", "dialysis")
_LOADED_MEASUREMENTS = _CHARTED_MEASUREMENTS.union(INFUSIONS, BLOOD_PRODUCTS, _SUPPORT_MEASUREMENTS)
_NOTE_PREVIEW_LENGTH = 80


class TimeRange(NamedTuple):
    start: float
    end: float
    ends_now: bool


class TimelineSources(NamedTuple):
    """They may extend beyond the time range."""

    scores: Sequence[HourView]
    alerts: Sequence[Alert]
    medications: Sequence[Medications]
    images: Sequence[ImageView]
    documents: Sequence[DocumentView]


def select_time_range(chart: Chart, now: float, hours: int, until: datetime | None) -> TimeRange:
    """Without `until`, the range ends now, or at the newest value if it would otherwise have no value."""
    duration_s, end = hours * HOUR_S, now
    if until:
        end = min(now, max(until.timestamp(), duration_s))
    elif chart.observations.latest and chart.newest_value_time < now - duration_s:
        end = chart.newest_value_time
    return TimeRange(end - duration_s, end, end == now)


def _load_values(
    database: Database, chart: Chart, member_ids: Collection[str], start: float, end: float
) -> list[Observation]:
    """Return the effective values, oldest first. Of simultaneous values, the preferred one is last."""
    history, values = ResultHistory(StoredFacts(database, member_ids), member_ids), []
    for withdrawal in chart.observations.implicit_withdrawals:
        history.add_version(get_hour_index(withdrawal.time), (MAX_TIMESTAMP, withdrawal))
    for hour, versions in history.stream_versions(get_hour_index(start)):
        if hour > get_hour_index(end):
            break
        selected = (version for version in versions if version[1].name in _LOADED_MEASUREMENTS)
        values += [value for value in ResultVersions(selected).get_distinct_values() if start <= value.time <= end]
    return sorted(values, key=get_recency)


def _build_vital_sets(values: Iterable[Observation]) -> list[VitalSetView]:
    vitals = (value for value in values if value.name in _CHARTED_MEASUREMENTS)
    return [
        {"time": to_datetime(time), "values": {value.name: value.value for value in group if value.value is not None}}
        for time, group in groupby(vitals, attrgetter("time"))
    ]


def _build_event(
    kind: Literal["treatment", "image", "note"],
    time: datetime,
    name: str | None,
    text: str,
    reference: str | None = None,
) -> TimelineEventView:
    return {
        "kind": kind,
        "time": time,
        "end": time,
        "name": name,
        "text": text,
        "priority": None,
        "reference": reference,
    }


def _iterate_rate_changes(name: str, values: Sequence[Observation]) -> Iterator[TimelineEventView]:
    timeline, previous_text = InfusionTimeline(map(build_sample, values)), None
    for value in values:
        rate = timeline.get_rate(value.time)
        if (text := f"{rate.value:.3g} {rate.unit}" if rate else "stopped") != previous_text:
            yield _build_event("treatment", to_datetime(value.time), name, previous_text := text)


def _iterate_treatments(
    chart: Chart, values: Iterable[Observation], medications: Iterable[Medications]
) -> Iterator[TimelineEventView]:
    values_by_name, charted_orders = defaultdict(list), set()
    for value in (value for value in values if value.name not in _CHARTED_MEASUREMENTS):
        values_by_name[value.name].append(value)
        charted_orders |= {(value.time, order) for order in (value.order, value.sub_id) if order}
    for name, series in values_by_name.items():
        if name in INFUSIONS:
            yield from _iterate_rate_changes(name, series)
        elif name in BLOOD_PRODUCTS:
            yield from (
                _build_event("treatment", to_datetime(item.time), name, f"{item.value:g} mL") for item in series
            )
        else:
            for label, run in groupby(series, attrgetter("label")):
                yield _build_event("treatment", to_datetime(next(run).time), name, label)
    for item in list_administrations(medications):
        # An infusion or a transfusion is both a value and a medication.
        if (item.time, item.order or item.key) not in charted_orders:
            text = f"{item.name} stopped" if item.state == "stopped" else f"{item.name} {item.dose} {item.route}"
            yield _build_event("treatment", to_datetime(item.time), None, text.strip())
    for procedure in chart.encounter.procedures:
        if procedure.started:
            yield _build_event("treatment", to_datetime(procedure.started), None, procedure.name or procedure.code)


def _iterate_records(sources: TimelineSources, now: float) -> Iterator[TimelineEventView]:
    for alert in sources.alerts:
        yield {
            "kind": "alert",
            "time": to_datetime(alert.raised),
            "end": to_datetime(alert.ended[0] if alert.ended else max(now, alert.raised)),
            "name": alert.condition,
            "text": "not acknowledged" if alert.state == "open" else alert.state,
            "priority": alert.priority,
            "reference": alert.id,
        }
    for image in sources.images:
        findings = ", ".join(
            finding["name"].replace("_", " ") for finding in image["findings"] if finding["is_positive"]
        )
        yield _build_event("image", image["time"], "film", findings, image["study_uid"])
    for document in sources.documents:
        text = " ".join(document["text"][: 2 * _NOTE_PREVIEW_LENGTH].split())
        preview = text if len(text) <= _NOTE_PREVIEW_LENGTH else f"{text[:_NOTE_PREVIEW_LENGTH]}…"
        name, reference = "report" if document["is_report"] else "note", document["name"] if text else None
        yield _build_event("note", document["time"], name, preview or "not read", reference)


def load_timeline_view(
    database: Database, chart: Chart, member_ids: Collection[str], time_range: TimeRange, sources: TimelineSources
) -> TimelineView:
    start, end, ends_now = time_range
    # A sender's clock may be slightly ahead, which must not hide its newest values.
    cutoff = end + HOUR_S if ends_now else end
    values = _load_values(database, chart, member_ids, max(start, chart.encounter.since), cutoff)
    events = [*_iterate_records(sources, end), *_iterate_treatments(chart, values, sources.medications)]
    first_time, last_time = to_datetime(start), to_datetime(cutoff)
    has_earlier_values = chart.observations.open_hour is not None and chart.observations.first_hour <= get_hour_index(
        start
    )
    return {
        "start": first_time,
        "end": to_datetime(end),
        "hours": round((end - start) / HOUR_S),
        "ends_now": ends_now,
        "has_earlier": has_earlier_values or any(event["time"] < first_time for event in events),
        "vitals": _build_vital_sets(values),
        "scores": [hour for hour in sources.scores if first_time <= hour["time"] <= last_time],
        "events": sorted(
            (event for event in events if event["end"] >= first_time and event["time"] <= last_time),
            key=lambda event: event["time"],
        ),
    }
