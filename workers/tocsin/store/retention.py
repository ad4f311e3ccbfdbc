"""Queries that find and delete data older than a retention period. `cutoff_time` is the cutoff timestamp."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, case, delete, exists, func, or_, select, tuple_, update

from tocsin.domain.patients.facts import StudyPointer, get_fact_kind
from tocsin.domain.patients.merges import Members
from tocsin.store import tables
from tocsin.store.database import Transaction
from tocsin.store.tables import alerts, bus_records, charts, embeddings, facts, images, inputs, studies, work
from tocsin.store.work_queue import DEAD_LETTER_LANE, Lane

_PATIENT_PAYLOAD_BATCH_SIZE = 5000
_IS_IMAGE_UNREAD = exists().where(studies.c.study_uid == images.c.study_uid, studies.c.is_unread)
_IS_FACT_QUEUED = exists().where(work.c.fact_id == facts.c.id)


def _clear_payloads(transaction: Transaction, condition: ColumnElement[bool], limit: int) -> int:
    """Skip quarantined inputs, which can still be replayed. Clear file names too, as they may name a patient."""
    origin = case((inputs.c.delivery_key.is_(None), "file"), else_=inputs.c.origin)
    input_ids = select(inputs.c.id).where(condition, inputs.c.payload.is_not(None), inputs.c.outcome != "quarantined")
    statement = update(inputs).where(inputs.c.id.in_(input_ids.limit(limit))).values(payload=None, origin=origin)
    return transaction.execute(statement).rowcount


def clear_payload(transaction: Transaction, input_id: int) -> None:
    _clear_payloads(transaction, inputs.c.id == input_id, 1)


def clear_expired_payloads(transaction: Transaction, limit: int, cutoff_time: float) -> int:
    return _clear_payloads(transaction, inputs.c.received < cutoff_time, limit)


def delete_expired_study_pointers(transaction: Transaction, limit: int, cutoff_time: float) -> int:
    fact_ids = select(facts.c.id).where(
        facts.c.patient == "",
        facts.c.kind == get_fact_kind(StudyPointer),
        facts.c.latest_time < cutoff_time,
        ~_IS_FACT_QUEUED,
    )
    return transaction.execute(delete(facts).where(facts.c.id.in_(fact_ids.limit(limit)))).rowcount


def delete_expired_bus_records(
    transaction: Transaction, limit: int, cutoff_time: float, consumer_group: str, output_topics: Collection[str]
) -> int:
    """Delete embedded-bus records that are on one of `output_topics`, or that `consumer_group` has consumed."""
    offsets = tables.bus_offsets
    is_consumed = exists().where(
        offsets.c.consumer_group == consumer_group,
        offsets.c.topic == bus_records.c.topic,
        offsets.c.position >= bus_records.c.position,
    )
    is_event = bus_records.c.topic.in_(output_topics)
    keys = select(*bus_records.primary_key).where(bus_records.c.time < cutoff_time, or_(is_event, is_consumed))
    statement = delete(bus_records).where(tuple_(*bus_records.primary_key).in_(keys.limit(limit)))
    return transaction.execute(statement).rowcount


def delete_expired_embeddings(transaction: Transaction, limit: int, cutoff_time: float) -> int:
    """Delete embeddings and previews, except those of unread studies."""
    hashes = (
        select(embeddings.c.sha256)
        .join(images, images.c.sha256 == embeddings.c.sha256)
        .join(inputs, inputs.c.id == images.c.input_id)
        .where(inputs.c.received < cutoff_time, ~_IS_IMAGE_UNREAD)
    )
    return transaction.execute(delete(embeddings).where(embeddings.c.sha256.in_(hashes.limit(limit)))).rowcount


def load_unprocessed_study_references(transaction: Transaction) -> list[bytes]:
    """Return the encoded study references that are queued, dead-lettered or quarantined."""
    queued_query = (
        select(facts.c.body)
        .join(work, work.c.fact_id == facts.c.id)
        .where(work.c.lane.in_([Lane.IMAGING.value, DEAD_LETTER_LANE]), facts.c.kind == get_fact_kind(StudyPointer))
    )
    quarantined_query = select(inputs.c.payload).where(inputs.c.outcome == "quarantined", inputs.c.kind == "study")
    return [*transaction.fetch_column(queued_query), *transaction.fetch_column(quarantined_query)]


def load_unread_image_hashes(transaction: Transaction) -> set[str]:
    return set(transaction.fetch_column(select(images.c.sha256).where(_IS_IMAGE_UNREAD)))


def load_chart_page(transaction: Transaction, after_patient: str, limit: int) -> dict[str, bytes]:
    """Return encoded charts by surviving patient id, in id order."""
    query = select(charts.c.patient, charts.c.body).where(
        charts.c.patient > after_patient, charts.c.merged_into.is_(None)
    )
    return dict(transaction.fetch_rows(query.order_by(charts.c.patient).limit(limit)))


def is_patient_active(transaction: Transaction, members: Members, cutoff_time: float) -> bool:
    """Whether `members` have queued work, an open alert, an unread study, or a fact or study since `cutoff_time`."""
    conditions = (
        exists().where(facts.c.patient.in_(members), facts.c.received >= cutoff_time),
        exists().where(work.c.subject.in_(members), work.c.lane != DEAD_LETTER_LANE),
        exists().where(alerts.c.patient.in_(members), alerts.c.is_open),
        exists().where(studies.c.patient.in_(members), or_(studies.c.is_unread, studies.c.arrived >= cutoff_time)),
        exists().where(tables.digest_changes.c.patient.in_(members)),
    )
    return bool(transaction.fetch_column(select(or_(*conditions)))[0])


def delete_expired_unscored_studies(transaction: Transaction, limit: int, cutoff_time: float) -> int:
    """Delete the read studies of patients who have no chart, and whom the purge of charts therefore never visits."""
    has_chart = exists().where(charts.c.patient == studies.c.patient)
    has_facts = exists().where(facts.c.patient == studies.c.patient)
    query = select(studies.c.study_uid).where(~studies.c.is_unread, studies.c.arrived < cutoff_time)
    study_uids = transaction.fetch_column(query.where(~has_chart, ~has_facts).limit(limit))
    for table in (images, studies):
        transaction.execute(delete(table).where(table.c.study_uid.in_(study_uids)))
    return len(study_uids)


def load_max_digest_version(transaction: Transaction, members: Members) -> int:
    digests = tables.digests
    query = select(func.coalesce(func.max(digests.c.version), 0)).where(digests.c.patient.in_(members))
    return int(transaction.fetch_column(query)[0])


def delete_patient_data(transaction: Transaction, members: Members) -> None:
    """Delete the data of `members`, except queued facts: intake takes no lease, and may add one concurrently."""
    is_processed = facts.c.patient.in_(members) & ~_IS_FACT_QUEUED
    is_processed_input = inputs.c.id.in_(select(facts.c.input_id).where(is_processed))
    while _clear_payloads(transaction, is_processed_input, _PATIENT_PAYLOAD_BATCH_SIZE):
        pass
    transaction.execute(delete(facts).where(is_processed))
    fact_hours = tables.fact_hours
    is_orphan = ~exists().where(facts.c.id == fact_hours.c.fact_id)
    transaction.execute(delete(fact_hours).where(fact_hours.c.patient.in_(members), is_orphan))
    has_facts = exists().where(facts.c.patient.in_(members))
    for table in (tables.links, tables.orders, tables.fhir_resources, tables.bed_patients, tables.bed_inputs):
        transaction.execute(delete(table).where(table.c.patient.in_(members), ~has_facts))
    for child_key, parent_key in (
        (tables.feedback.c.alert_id, alerts.c.id),
        (tables.alert_events.c.alert_id, alerts.c.id),
        (embeddings.c.sha256, images.c.sha256),
    ):
        parent_keys = select(parent_key).where(parent_key.table.c.patient.in_(members))
        transaction.execute(delete(child_key.table).where(child_key.in_(parent_keys)))
    for table in (
        charts,
        tables.hours,
        tables.checkpoints,
        alerts,
        images,
        studies,
        tables.discrepancies,
        tables.digests,
    ):
        transaction.execute(delete(table).where(table.c.patient.in_(members)))
