"""Batch queries for patient state: charts, merges, facts, alerts, checkpoints and hourly snapshots."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, bindparam, delete, func, or_, select

from tocsin.common.clock import MIN_TIMESTAMP
from tocsin.domain.alerts.alert import Alert, decode_alert, encode_alert
from tocsin.domain.patients.chart import Chart, Checkpoint, HourlySnapshot, encode_chart
from tocsin.domain.patients.facts import AnyFact, Fact, Results, decode_fact, get_fact_kind
from tocsin.domain.patients.merges import Members, group_linked_ids
from tocsin.domain.search_terms import build_search_text
from tocsin.store.array_parameters import build_bound_in_clause, build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.tables import alerts, charts, checkpoints, facts, feeds, hours, links
from tocsin.store.work_queue import LAB_KIND

_linked_patients = (
    select(links.c.other).where(build_bound_in_clause(links.c.patient, "patients")).cte("linked", recursive=True)
)
_linked_patients = _linked_patients.union(
    select(links.c.other).join(_linked_patients, links.c.patient == _linked_patients.c.other)
)
_SELECT_LINKS = select(links).where(links.c.patient.in_(select(_linked_patients.c.other)))
_SELECT_CHARTS = (
    select(charts.c.patient, charts.c.merged_into, charts.c.body)
    .where(build_bound_in_clause(charts.c.patient, "patients"))
    .execution_options(has_binary_results=True)
)
_DELETE_CHARTS = delete(charts).where(build_bound_in_clause(charts.c.patient, "patients"))
_DELETE_CHECKPOINTS = delete(checkpoints).where(
    checkpoints.c.patient == bindparam("key"), checkpoints.c.hour >= bindparam("start")
)
_SELECT_OPEN_ALERTS = select(alerts.c.body).where(alerts.c.is_open).execution_options(has_binary_results=True)
_SELECT_PATIENT_OPEN_ALERTS = _SELECT_OPEN_ALERTS.where(build_bound_in_clause(alerts.c.patient, "patients"))
_DELETE_ALERTS = delete(alerts).where(build_bound_in_clause(alerts.c.id, "ids"))


class ChartRow(NamedTuple):
    merged_into: str | None
    body: bytes | None


def load_merge_groups(transaction: Transaction, patients: Collection[str]) -> dict[str, Members]:
    """Map each of `patients` to all identifiers that are transitively linked to it by merges."""
    return group_linked_ids(patients, transaction.fetch_rows(_SELECT_LINKS, patients=patients))


def load_charts(transaction: Transaction, patients: Collection[str]) -> dict[str, ChartRow]:
    rows = transaction.fetch_rows(_SELECT_CHARTS, patients=patients)
    return {patient: ChartRow(merged_into, body) for patient, merged_into, body in rows}


def load_surviving_ids(transaction: Transaction, patients: Collection[str]) -> dict[str, str]:
    """Map each of `patients` to its surviving identifier, which is itself unless it was merged."""
    merges_query = select(charts.c.patient, charts.c.merged_into).where(charts.c.merged_into.is_not(None))
    return {patient: patient for patient in patients} | dict(
        transaction.fetch_rows(merges_query.where(build_in_clause(charts.c.patient, patients)))
    )


def load_member_ids(transaction: Transaction, surviving_id: str) -> list[str]:
    """Return `surviving_id` and the identifiers currently merged into it, sorted."""
    surviving_ids = load_surviving_ids(transaction, load_merge_groups(transaction, [surviving_id])[surviving_id])
    return sorted(key for key, target_id in surviving_ids.items() if target_id == surviving_id)


def load_open_alerts(transaction: Transaction, patients: Collection[str] | None = None) -> list[Alert]:
    bodies = transaction.fetch_column(
        _SELECT_OPEN_ALERTS if patients is None else _SELECT_PATIENT_OPEN_ALERTS, patients=patients
    )
    return sorted(map(decode_alert, bodies), key=lambda alert: (alert.raised, alert.id))


def _get_kind_names(*kinds: type[Fact]) -> list[str]:
    return [*map(get_fact_kind, kinds), *[LAB_KIND] * (Results in kinds)]


def _query_facts(transaction: Transaction, patients: Collection[str], kinds: list[str]) -> list[AnyFact]:
    query = select(facts.c.body).where(build_in_clause(facts.c.patient, patients))
    query = query.where(facts.c.kind.in_(kinds)) if kinds else query
    return list(map(decode_fact, transaction.fetch_column(query.order_by(facts.c.input_id, facts.c.id))))


def load_any_facts(transaction: Transaction, patients: Collection[str], *kinds: type[Fact]) -> list[AnyFact]:
    """Return the facts of `patients` in arrival order. Empty `kinds` selects all kinds."""
    return _query_facts(transaction, patients, _get_kind_names(*kinds))


def load_labs(transaction: Transaction, patients: Collection[str]) -> list[Results]:
    return [fact for fact in _query_facts(transaction, patients, [LAB_KIND]) if isinstance(fact, Results)]


def load_facts[Kind: Fact](transaction: Transaction, patients: Collection[str], kind: type[Kind]) -> list[Kind]:
    return [fact for fact in load_any_facts(transaction, patients, kind) if isinstance(fact, kind)]


def _build_chart_search_text(chart: Chart) -> str:
    """A bed does not find a patient who has left it."""
    location = chart.location if chart.encounter.ended is None else None
    return build_search_text(chart.patient, chart.person.name, location)


def save_charts(transaction: Transaction, updated_charts: Sequence[Chart], surviving_ids: Mapping[str, str]) -> None:
    rows: list[tuple[Any, ...]] = [
        (chart.patient, None, encode_chart(chart), chart.listed_until, _build_chart_search_text(chart))
        for chart in updated_charts
    ]
    rows += [
        (alias, surviving_id, None, MIN_TIMESTAMP, build_search_text(alias))
        for alias, surviving_id in surviving_ids.items()
    ]
    transaction.execute(_DELETE_CHARTS, patients=[*(chart.patient for chart in updated_charts), *surviving_ids])
    transaction.insert(charts, rows)


def save_checkpoints(
    transaction: Transaction, stale_from_hour: Mapping[str, int], new_checkpoints: Sequence[tuple[str, Checkpoint]]
) -> None:
    transaction.execute_many(
        _DELETE_CHECKPOINTS, [{"key": key, "start": hour} for key, hour in stale_from_hour.items()]
    )
    transaction.insert(
        checkpoints,
        [
            (patient, checkpoint.hour, checkpoint.last_data_hour, checkpoint.model_version, checkpoint.state)
            for patient, checkpoint in new_checkpoints
        ],
    )


def save_alerts(transaction: Transaction, changed_alerts: Mapping[str, Alert]) -> None:
    if changed_alerts:
        transaction.execute(_DELETE_ALERTS, ids=changed_alerts)
        rows = [
            (
                alert.id,
                alert.patient,
                alert.condition,
                alert.priority.value,
                alert.is_open,
                encode_alert(alert),
                alert.due,
            )
            for alert in changed_alerts.values()
        ]
        transaction.insert(alerts, rows)


def save_hourly_snapshots(transaction: Transaction, snapshots: Sequence[tuple[str, HourlySnapshot]]) -> None:
    transaction.insert(
        hours,
        [(patient, snapshot.hour, snapshot.unit, msgspec.msgpack.encode(snapshot)) for patient, snapshot in snapshots],
    )


def load_hourly_snapshots(transaction: Transaction, patients: Collection[str], from_hour: int) -> list[HourlySnapshot]:
    query = select(hours.c.body).where(build_in_clause(hours.c.patient, patients), hours.c.hour >= from_hour)
    return [
        msgspec.msgpack.decode(body, type=HourlySnapshot)
        for body in transaction.fetch_column(query.order_by(hours.c.hour))
    ]


def build_on_ward_condition(transaction: Transaction) -> ColumnElement[bool]:
    """Compare `on_ward_until` with the latest message time, so that a feed outage removes no patient from the list."""
    (latest_sent_at,) = transaction.fetch_column(select(func.max(feeds.c.sent)))
    return or_(
        charts.c.on_ward_until > (latest_sent_at or 0),
        charts.c.on_ward_until.is_(None) & charts.c.merged_into.is_(None),
    )
