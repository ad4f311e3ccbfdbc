"""The published events of each alert. The audit log has them too, but without values, beds or comments."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import select

from tocsin.domain.patients.facts import Results, decode_fact
from tocsin.domain.records import AuditEntry, OutboxMessage
from tocsin.store.array_parameters import build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.tables import alert_events, facts
from tocsin_schemas.events import AlertEvent

_OMITTED_FIELDS: dict[str, Any] = {"story": True, "evidence": {"__all__": {"heat_map"}}}


class StoredAlertEvent(NamedTuple):
    input_id: int | None
    """The input that caused the event."""
    event: AlertEvent


def save_alert_events(
    transaction: Transaction, messages: Iterable[OutboxMessage], audit_entries: Sequence[AuditEntry]
) -> None:
    """Store the alert events among `messages`. `audit_entries` must include the entry of each."""
    if events := [message.event for message in messages if isinstance(message.event, AlertEvent)]:
        input_ids = {entry.detail["event"]: entry.input_id for entry in audit_entries if entry.kind == "alert"}
        rows = [
            (
                event.alert_id,
                event.version,
                input_ids[event.id],
                event.model_dump_json(exclude=_OMITTED_FIELDS).encode(),
            )
            for event in events
        ]
        transaction.insert(alert_events, rows)


def load_alert_events(transaction: Transaction, alert_ids: Collection[str]) -> dict[str, list[StoredAlertEvent]]:
    """Map each of `alert_ids` to its events, oldest first."""
    events_by_alert: dict[str, list[StoredAlertEvent]] = {alert_id: [] for alert_id in alert_ids}
    query = select(alert_events).where(build_in_clause(alert_events.c.alert_id, alert_ids))
    for row in transaction.fetch_rows(query.order_by(alert_events.c.version)):
        events_by_alert[row.alert_id].append(StoredAlertEvent(row.input_id, AlertEvent.model_validate_json(row.body)))
    return events_by_alert


def load_input_results(transaction: Transaction, input_ids: Collection[int]) -> list[tuple[int, Results]]:
    """Return each results fact of `input_ids`, with its input's id."""
    query = select(facts.c.input_id, facts.c.body).where(build_in_clause(facts.c.input_id, input_ids))
    input_facts = ((input_id, decode_fact(body)) for input_id, body in transaction.fetch_rows(query))
    return [(input_id, fact) for input_id, fact in input_facts if isinstance(fact, Results)]
