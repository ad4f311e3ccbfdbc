"""Full-table reads for the site report, the exports and backtests."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from sqlalchemy import func, select

from tocsin.domain.alerts.alert import Alert, decode_alert
from tocsin.domain.patients.chart import Chart, HourlySnapshot, decode_chart
from tocsin.store.database import Transaction
from tocsin.store.tables import alerts, charts, feedback, hours

_decode_snapshot = msgspec.msgpack.Decoder(HourlySnapshot).decode


class PatientChart(NamedTuple):
    patient: str
    surviving_id: str
    """The identifier that `patient` was merged into, or `patient` itself."""
    chart: Chart | None


def stream_charts(transaction: Transaction) -> Iterator[PatientChart]:
    for row in transaction.stream_rows(select(charts.c.patient, charts.c.merged_into, charts.c.body)):
        yield PatientChart(row.patient, row.merged_into or row.patient, decode_chart(row.body) if row.body else None)


def load_all_surviving_ids(transaction: Transaction) -> dict[str, str]:
    rows = transaction.fetch_rows(select(charts.c.patient, charts.c.merged_into))
    return {patient: merged_into or patient for patient, merged_into in rows}


def stream_hourly_snapshots(transaction: Transaction) -> Iterator[tuple[str, HourlySnapshot]]:
    for patient, body in transaction.stream_rows(select(hours.c.patient, hours.c.body)):
        yield patient, _decode_snapshot(body)


def load_alerted_conditions(transaction: Transaction) -> set[str]:
    return set(transaction.fetch_column(select(alerts.c.condition).distinct()))


def load_all_alerts(transaction: Transaction) -> list[Alert]:
    return [decode_alert(row.body) for row in transaction.stream_rows(select(alerts.c.body))]


def count_net_votes(transaction: Transaction) -> Counter[str]:
    """Return "useful" votes minus "not useful" votes, for each alert ID that has feedback."""
    group_columns = (feedback.c.alert_id, feedback.c.is_useful)
    query = select(*group_columns, func.count()).group_by(*group_columns)
    net_votes = Counter[str]()
    for alert_id, is_useful, vote_count in transaction.fetch_rows(query):
        net_votes[alert_id] += vote_count if is_useful else -vote_count
    return net_votes
