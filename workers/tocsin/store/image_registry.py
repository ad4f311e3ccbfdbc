"""Queries that record which patient each image belongs to, on the images and orders tables."""

from collections.abc import Collection

from sqlalchemy import delete, or_, select

from tocsin.domain.patients.facts import Order, decode_fact
from tocsin.store.array_parameters import build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.images import ImageRow
from tocsin.store.tables import facts, images, orders


def acquire_imaging_lock(transaction: Transaction) -> None:
    """Serialize the transactions that write to the images and studies tables, until `transaction` ends."""
    transaction.acquire_advisory_lock("imaging")


def load_order_patients(transaction: Transaction, references: Collection[str]) -> dict[str, set[str]]:
    """Return the patients of the orders for each of `references`, which are study UIDs and accession numbers."""
    query = select(orders.c.reference, orders.c.patient).where(build_in_clause(orders.c.reference, references))
    patients_by_reference: dict[str, set[str]] = {}
    for reference, patient in transaction.fetch_rows(query.distinct()):
        patients_by_reference.setdefault(reference, set()).add(patient)
    return patients_by_reference


def load_orders(transaction: Transaction, references: Collection[str]) -> list[Order]:
    """Return every version of the orders for `references`, which are study UIDs and accession numbers."""
    fact_ids = select(orders.c.fact_id).where(build_in_clause(orders.c.reference, references))
    bodies = transaction.fetch_column(select(facts.c.body).where(facts.c.id.in_(fact_ids)))
    return [fact for fact in map(decode_fact, bodies) if isinstance(fact, Order)]


def load_image_row(transaction: Transaction, sop_uid: str) -> ImageRow | None:
    rows = transaction.fetch_rows(select(images).where(images.c.sop_uid == sop_uid))
    return ImageRow(*rows[0]) if rows else None


def load_order_images(transaction: Transaction, study_uid: str, accession: str) -> list[ImageRow]:
    """Return the images that have `study_uid` or `accession`. An empty string matches no image."""
    references = ((images.c.study_uid, study_uid), (images.c.accession, accession))
    if not (conditions := [column == value for column, value in references if value]):
        return []
    return [ImageRow(*row) for row in transaction.fetch_rows(select(images).where(or_(*conditions)))]


def find_studies_with_images(transaction: Transaction, study_uids: Collection[str]) -> set[str]:
    query = select(images.c.study_uid).where(build_in_clause(images.c.study_uid, study_uids))
    return set(transaction.fetch_column(query))


def insert_image_row(transaction: Transaction, row: ImageRow) -> None:
    transaction.insert(images, [row])


def delete_image_row(transaction: Transaction, sop_uid: str) -> None:
    transaction.execute(delete(images).where(images.c.sop_uid == sop_uid))
