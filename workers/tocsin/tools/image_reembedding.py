"""Replaces the embeddings of an earlier model."""

from collections.abc import Sequence

from tocsin.pipeline.image_previews import embed_previews
from tocsin.store.database import Database
from tocsin.store.images import EmbeddingRow, update_embeddings
from tocsin_models.imaging.client import ImageClient
from tocsin_models.imaging.embeddings import EmbeddingSpace


def reembed_previews(
    database: Database, client: ImageClient, space: EmbeddingSpace, rows: Sequence[EmbeddingRow]
) -> dict[str, EmbeddingRow]:
    """Store and return the result of `embed_previews`."""
    if updated_rows := embed_previews(client, space, rows):
        with database.write() as transaction:
            update_embeddings(transaction, updated_rows.values())
    return updated_rows
