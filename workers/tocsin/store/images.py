"""Image rows, and the embedding and preview that are stored to avoid decoding an image again."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import delete, select, update

from tocsin.domain.records import compute_stable_id
from tocsin.store.array_parameters import build_in_clause
from tocsin.store.database import Database, Transaction
from tocsin.store.tables import embeddings, images

_PAGE_SIZE = 200


class ImageRow(NamedTuple):
    """A row of the images table."""

    sop_uid: str
    study_uid: str
    accession: str
    patient: str
    authority_assumed: bool
    sha256: str
    input_id: int
    event: bytes | None
    enclosed: bytes | None
    not_scored_because: str | None = None


class EmbeddingRow(NamedTuple):
    """A row of the embeddings table."""

    sha256: str
    model_version: str
    embedding: bytes
    preview: bytes
    view: str
    shadow_model_version: str | None = None
    shadow_scores: bytes | None = None


def compute_images_fingerprint(rows: Iterable[ImageRow]) -> str:
    """Changes when an image is added, replaced or withdrawn."""
    return compute_stable_id(*sorted(row.sha256 for row in rows))[:16]


def save_embeddings(transaction: Transaction, rows: Sequence[EmbeddingRow]) -> None:
    if rows_by_hash := {row.sha256: row for row in rows}:
        transaction.execute(delete(embeddings).where(build_in_clause(embeddings.c.sha256, rows_by_hash)))
        transaction.insert(embeddings, list(rows_by_hash.values()))


def update_embeddings(transaction: Transaction, rows: Iterable[EmbeddingRow]) -> None:
    """Update `model_version` and `embedding`. A row that retention has deleted in the meantime stays deleted."""
    for row in rows:
        statement = update(embeddings).where(embeddings.c.sha256 == row.sha256)
        transaction.execute(statement.values(model_version=row.model_version, embedding=row.embedding))


def load_image_rows(transaction: Transaction, sop_uids: Collection[str]) -> list[ImageRow]:
    query = select(images).where(build_in_clause(images.c.sop_uid, sop_uids))
    return [ImageRow(*row) for row in transaction.fetch_rows(query)]


def load_image_embeddings(transaction: Transaction, sop_uid: str) -> list[EmbeddingRow]:
    """The result has one row, or none after retention."""
    query = select(embeddings).join(images, images.c.sha256 == embeddings.c.sha256).where(images.c.sop_uid == sop_uid)
    return [EmbeddingRow(*row) for row in transaction.fetch_rows(query)]


def update_image_event(transaction: Transaction, sop_uid: str, event: bytes) -> None:
    transaction.execute(update(images).where(images.c.sop_uid == sop_uid).values(event=event))


def iterate_scored_images(database: Database) -> Iterator[list[tuple[ImageRow, EmbeddingRow]]]:
    """Yield pages of scored images with their embeddings. No transaction stays open between pages."""
    query = select(images, embeddings).join_from(images, embeddings, images.c.sha256 == embeddings.c.sha256)
    query = query.where(images.c.event.is_not(None)).order_by(images.c.sop_uid).limit(_PAGE_SIZE)
    last_sop_uid, image_column_count = "", len(ImageRow._fields)
    while True:
        with database.read() as transaction:
            rows = transaction.fetch_rows(query.where(images.c.sop_uid > last_sop_uid))
        if not rows:
            return
        yield [(ImageRow(*row[:image_column_count]), EmbeddingRow(*row[image_column_count:])) for row in rows]
        last_sop_uid = rows[-1].sop_uid


def load_preview_hashes(transaction: Transaction, patients: Collection[str]) -> dict[str, str]:
    """Return the SHA-256 of each image of `patients` that has a stored preview, by SOP Instance UID."""
    query = select(images.c.sop_uid, images.c.sha256).join(embeddings, images.c.sha256 == embeddings.c.sha256)
    return dict(transaction.fetch_rows(query.where(build_in_clause(images.c.patient, patients))))
