"""Stored differential diagnoses and summaries, and the queue of patients whose digest is outdated."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import delete, select

from tocsin.domain.patients.facts import Document, get_fact_kind
from tocsin.domain.patients.merges import Members
from tocsin.store.array_parameters import build_bound_in_clause, build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.tables import digest_changes, digests, facts
from tocsin.store.watermarks import load_initial_version

_SELECT_PATIENTS_WITH_NOTES = (
    select(facts.c.patient)
    .where(build_bound_in_clause(facts.c.patient, "patients"), facts.c.kind == get_fact_kind(Document))
    .distinct()
)


class Digest(NamedTuple):
    version: int = 0
    differential: bytes = b""
    summary: bytes = b""


def mark_outdated(transaction: Transaction, merge_groups: Collection[Members]) -> None:
    """Enqueue the members of each of `merge_groups` that has a note. Other groups have no digest."""
    if not merge_groups:
        return
    patients_with_notes = set(
        transaction.fetch_column(
            _SELECT_PATIENTS_WITH_NOTES, patients=[patient for members in merge_groups for patient in members]
        )
    )
    patients = [
        patient
        for members in merge_groups
        if not patients_with_notes.isdisjoint(members)
        for patient in sorted(members)
    ]
    enqueue_digests(transaction, patients)


def enqueue_digests(transaction: Transaction, patients: Sequence[str]) -> None:
    ids_and_patients = zip(transaction.allocate_ids(len(patients)), patients, strict=True)
    transaction.insert(digest_changes, [(change_id, patient, 0.0) for change_id, patient in ids_and_patients])


def delete_digest_changes(transaction: Transaction, change_ids: Collection[int]) -> None:
    transaction.execute(delete(digest_changes).where(build_in_clause(digest_changes.c.id, change_ids)))


def is_outdated(transaction: Transaction, members: Collection[str]) -> bool:
    return bool(
        transaction.fetch_rows(
            select(digest_changes).where(build_in_clause(digest_changes.c.patient, members)).limit(1)
        )
    )


def load_digest(transaction: Transaction, patient: str) -> Digest:
    rows = transaction.fetch_rows(
        select(*(digests.c[name] for name in Digest._fields)).where(digests.c.patient == patient)
    )
    return Digest(*rows[0]) if rows else Digest(load_initial_version(transaction))


def save_digest(transaction: Transaction, patient: str, digest: Digest) -> None:
    insert = transaction.upsert(digests).values(patient=patient, **digest._asdict())
    transaction.execute(insert.on_conflict_do_update(index_elements=[digests.c.patient], set_=digest._asdict()))
