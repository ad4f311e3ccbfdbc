"""Moves the images of STAT orders to the front of a backlog."""

from collections.abc import Callable

from tocsin.adapters.dicom.header import Header
from tocsin.domain.patients.facts import StudyPointer
from tocsin.store import work_queue
from tocsin.store.database import Database
from tocsin.store.image_registry import load_orders
from tocsin_schemas.events import StudyReference

HeaderFinder = Callable[[StudyReference], Header | None]

_MAX_STUDY_COUNT = 512


def _read_identifiers(pointer: StudyPointer, find_header: HeaderFinder) -> tuple[str, str]:
    """Return the study UID and the accession number. Either may be empty."""
    reference = StudyReference.model_validate_json(pointer.reference)
    header = find_header(reference)
    return (header.study_uid, header.accession) if header else (reference.study_uid or "", "")


def prioritize_backlog(database: Database, find_header: HeaderFinder) -> None:
    """Each queued study is examined once. The others become BACKGROUND, which keeps their order of arrival."""
    with database.read() as transaction:
        stored_facts = work_queue.load_routine_studies(transaction, _MAX_STUDY_COUNT)
    identifiers = {
        stored.id: _read_identifiers(stored.fact, find_header)
        for stored in stored_facts
        if isinstance(stored.fact, StudyPointer)
    }
    if not identifiers:
        return
    with database.write() as transaction:
        orders = load_orders(transaction, {value for pair in identifiers.values() for value in pair if value})
        stat_values = {
            value for order in orders if order.priority == "stat" for value in (order.study_uid, order.accession)
        }
        stat_ids = {fact_id for fact_id, pair in identifiers.items() if stat_values.intersection(filter(None, pair))}
        work_queue.set_priority(transaction, stat_ids, work_queue.URGENT)
        work_queue.set_priority(transaction, identifiers.keys() - stat_ids, work_queue.BACKGROUND)
