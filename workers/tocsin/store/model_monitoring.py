"""Queries for candidate models and drift: promotions, shadow scores of images, and recent scores."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import delete, func, select, update

from tocsin.config.candidate import ModelKind
from tocsin.domain.drift import DriftResult
from tocsin.domain.patients.chart import HourlySnapshot
from tocsin.store.database import Transaction
from tocsin.store.images import EmbeddingRow, ImageRow
from tocsin.store.tables import drift, embeddings, hours, images, promotions

Promotions = Mapping[ModelKind, str]
"""The version of each candidate model that is live."""


class Promotion(NamedTuple):
    kind: ModelKind
    model_version: str
    time: float
    username: str


def load_promotions(transaction: Transaction) -> dict[ModelKind, Promotion]:
    return {row.kind: Promotion(*row) for row in transaction.fetch_rows(select(promotions))}


def delete_promotion(transaction: Transaction, kind: ModelKind) -> None:
    transaction.execute(delete(promotions).where(promotions.c.kind == kind))


def save_promotion(transaction: Transaction, promotion: Promotion) -> None:
    delete_promotion(transaction, promotion.kind)
    transaction.insert(promotions, [promotion])


def load_unscored_embeddings(transaction: Transaction, model_version: str, limit: int) -> list[EmbeddingRow]:
    """Return the newest scored images that have no scores of `model_version`, live or in shadow."""
    query = (
        select(embeddings)
        .join(images, images.c.sha256 == embeddings.c.sha256)
        .where(images.c.event.is_not(None), embeddings.c.model_version != model_version)
        .where(embeddings.c.shadow_model_version.is_distinct_from(model_version))
    )
    return [EmbeddingRow(*row) for row in transaction.fetch_rows(query.order_by(images.c.input_id.desc()).limit(limit))]


def save_shadow_scores(transaction: Transaction, sha256: str, model_version: str, scores: Mapping[str, float]) -> None:
    statement = update(embeddings).where(embeddings.c.sha256 == sha256)
    transaction.execute(statement.values(shadow_model_version=model_version, shadow_scores=msgspec.json.encode(scores)))


def load_recent_images(transaction: Transaction, limit: int) -> list[ImageRow]:
    query = select(images).where(images.c.event.is_not(None)).order_by(images.c.input_id.desc()).limit(limit)
    return [ImageRow(*row) for row in transaction.fetch_rows(query)]


def load_recent_snapshots(
    transaction: Transaction, last_hour: int, hour_count: int, limit: int
) -> list[tuple[str, HourlySnapshot]]:
    """Return each patient's snapshots of the `hour_count` hours up to the newest one that is not after `last_hour`."""
    newest_hour = select(func.max(hours.c.hour)).where(hours.c.hour <= last_hour).scalar_subquery()
    query = select(hours.c.patient, hours.c.body).where(hours.c.hour.between(newest_hour - hour_count + 1, last_hour))
    rows = transaction.fetch_rows(query.order_by(hours.c.hour.desc()).limit(limit))
    return [(patient, msgspec.msgpack.decode(body, type=HourlySnapshot)) for patient, body in rows]


def replace_drift_results(transaction: Transaction, results: Sequence[DriftResult]) -> None:
    transaction.execute(delete(drift))
    transaction.insert(drift, results)


def load_drift_results(transaction: Transaction) -> list[DriftResult]:
    return [DriftResult(*row) for row in transaction.fetch_rows(select(drift).order_by(*drift.primary_key))]
