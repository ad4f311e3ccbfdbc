"""Queries the audit log by patient or alert."""

import json
from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, select, tuple_

from tocsin.common.clock import format_iso
from tocsin.common.errors import SetupError
from tocsin.config.settings import Settings
from tocsin.store.audit_log import AuditLog
from tocsin.store.charts import load_merge_groups
from tocsin.store.database import Database
from tocsin.store.tables import alerts, audit

_PAGE_SIZE = 5000


def _iterate_rows(database: Database, *filters: ColumnElement[bool]) -> Iterator[dict[str, Any]]:
    last_key = (0, 0)
    while True:
        query = select(audit).where(tuple_(*audit.primary_key) > last_key, *filters).order_by(*audit.primary_key)
        with database.read() as transaction:
            page = transaction.fetch_rows(query.limit(_PAGE_SIZE))
        if not page:
            return
        yield from (row._asdict() | {"time": format_iso(row.time), "detail": json.loads(row.detail)} for row in page)
        last_key = page[-1].block, page[-1].position


def iterate_audit_entries(
    database: Database, settings: Settings, patient: str | None, alert_id: str | None
) -> Iterator[dict[str, Any]]:
    """Yield JSON-serializable rows: those behind `alert_id`, else those of `patient`'s merge group, else all."""
    if alert_id:
        with database.read() as transaction:
            patient_query = select(alerts.c.patient).where(alerts.c.id == alert_id)
            patient = next(iter(transaction.fetch_column(patient_query)), None)
        if patient is None:
            raise SetupError("there is no alert with that id")
    if patient is None:
        return _iterate_rows(database)
    audit_log = AuditLog(database, settings)
    with database.read() as transaction:
        hashes = [
            audit_log.compute_keyed_hash(key.encode()) for key in load_merge_groups(transaction, [patient])[patient]
        ]
    patient_rows = _iterate_rows(database, audit.c.patient_hash.in_(hashes))
    if not alert_id:
        return patient_rows
    rows = list(patient_rows)

    def is_about_alert(row: dict[str, Any]) -> bool:
        return any(
            event.startswith(f"{alert_id}-") for event in row["detail"].get("events", [row["detail"].get("event", "")])
        )

    input_ids = {row["input_id"] for row in rows if row["kind"] == "alert" and is_about_alert(row)}
    return (row for row in rows if is_about_alert(row) or (row["input_id"] in input_ids and row["kind"] != "alert"))
