"""The transactional outbox: routes each event, and stores it in the transaction of the decision that caused it."""

from collections.abc import Sequence

import msgspec

from tocsin.config.connections import AnyDestination
from tocsin.config.settings import Settings
from tocsin.domain.records import DeliveryMetadata, OutboxEvent, OutboxMessage, RiskUpdate, is_reportable_result
from tocsin.store.database import Transaction
from tocsin.store.outbox import NewOutboxRow, insert_outbox_rows
from tocsin_schemas.events import AlertEvent, DiagnosisEvent, StudyEvent, SummaryEvent


def _get_topic(event: OutboxEvent) -> str:
    if isinstance(event, RiskUpdate):
        return "risk"
    if isinstance(event, AlertEvent):
        return "alerts" if event.mode == "live" else "shadow_alerts"
    return "digests" if isinstance(event, DiagnosisEvent | SummaryEvent) else "worklist"


def _is_live_page(event: OutboxEvent) -> bool:
    return isinstance(event, AlertEvent) and event.page and event.mode == "live"


def _is_accepted(destination_type: str, event: OutboxEvent) -> bool:
    if destination_type == "webhook" or not isinstance(event, StudyEvent):
        return True
    # A stored DICOM SR cannot be retracted, so an SR destination gets no `study.withdrawn`.
    return is_reportable_result(event) and (destination_type != "sr" or event.type == "study.scored")


def _encode_metadata(metadata: DeliveryMetadata, destination: AnyDestination) -> bytes:
    has_heat_maps = metadata.heat_maps and destination.type == "sr" and destination.heat_maps
    return msgspec.json.encode(metadata if has_heat_maps else DeliveryMetadata(metadata.person, metadata.dicom))


class Outbox:
    def __init__(self, settings: Settings) -> None:
        self._destinations = settings.live_destinations
        self._route_table = settings.route_table
        self._page_timeout_s = settings.page_timeout_s
        self.pending_destinations: set[str] = set()
        """Destinations that have had rows added since their relay was last woken."""

    def _select_routes(self, event: OutboxEvent) -> set[str] | None:
        """Return the routes whose destinations receive `event`, or None for all.

        Other events follow an alert's pages, so that a route which was paged learns that the alert has been answered.
        """
        if not isinstance(event, AlertEvent):
            return None
        if not event.page:
            return {event.route, *event.notified_routes}
        route = self._route_table.select_recipient_route(event.route, event.notified_routes)
        return None if route is None else {route}

    def _select_external_destinations(self, event: OutboxEvent) -> list[str]:
        if event.mode != "live" or not self._destinations:
            return []
        event_kinds = {event.type.partition(".")[0], *(["page"] if _is_live_page(event) else [])}
        routes = self._select_routes(event)
        return [
            name
            for name, destination in self._destinations.items()
            if not event_kinds.isdisjoint(destination.events)
            and _is_accepted(destination.type, event)
            and not (routes and destination.routes and routes.isdisjoint(destination.routes))
        ]

    def add_messages(self, transaction: Transaction, messages: Sequence[OutboxMessage]) -> None:
        rows: list[NewOutboxRow] = []
        for subject, event, metadata in messages:
            if isinstance(event, RiskUpdate):
                payload, deadline = msgspec.json.encode(event), None
            else:
                payload = event.model_dump_json().encode()
                deadline = transaction.now() + self._page_timeout_s if _is_live_page(event) else None
            rows.append(NewOutboxRow(_get_topic(event), subject, event.id, payload, None, deadline))
            for name in self._select_external_destinations(event):
                enclosed = _encode_metadata(metadata, self._destinations[name])
                rows.append(NewOutboxRow(name, subject, event.id, payload, enclosed, deadline))
        self.pending_destinations |= {row.destination for row in rows}
        insert_outbox_rows(transaction, rows)
