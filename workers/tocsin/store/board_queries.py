"""Read-only queries behind the board's pages and its HTTP API."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, Executable, func, select

from tocsin.domain.alerts.alert import Alert, decode_alert
from tocsin.store.array_parameters import build_in_clause
from tocsin.store.charts import build_on_ward_condition, load_charts
from tocsin.store.database import Transaction
from tocsin.store.studies import WorklistRow
from tocsin.store.tables import alerts, charts, embeddings, facts, images, studies, work
from tocsin.store.work_queue import Lane


class ImagePreview(NamedTuple):
    patient: str
    jpeg: bytes


class ImageEmbedding(NamedTuple):
    patient: str
    model_version: str
    packed_embedding: bytes


def is_known_patient(transaction: Transaction, patient: str) -> bool:
    """Whether `patient` has a fact or a chart."""
    first_fact_query = select(facts.c.id).where(facts.c.patient == patient).limit(1)
    return bool(transaction.fetch_rows(first_fact_query) or load_charts(transaction, [patient]))


def load_encoded_ward_charts(transaction: Transaction, extra_patients: Collection[str]) -> list[bytes]:
    """Load the charts of the patients on a ward, and those of `extra_patients`."""
    is_selected = build_on_ward_condition(transaction) | build_in_clause(charts.c.patient, extra_patients)
    query = select(charts.c.body).where(is_selected).execution_options(has_binary_results=True)
    return [body for body in transaction.fetch_column(query) if body]


def _query_alerts(transaction: Transaction, condition: ColumnElement[bool]) -> list[Alert]:
    return list(map(decode_alert, transaction.fetch_column(select(alerts.c.body).where(condition))))


def load_alerts_by_id(transaction: Transaction, alert_ids: Collection[str]) -> list[Alert]:
    return _query_alerts(transaction, build_in_clause(alerts.c.id, alert_ids))


def load_patient_alerts(transaction: Transaction, patients: Collection[str]) -> list[Alert]:
    """Load both open and closed alerts."""
    return _query_alerts(transaction, build_in_clause(alerts.c.patient, patients))


def compute_open_alerts_fingerprint(transaction: Transaction) -> str:
    """Return the count, highest id and total size of the open alerts, as a cheap change indicator."""
    query = select(func.count(), func.max(alerts.c.id), func.sum(func.length(alerts.c.body))).where(alerts.c.is_open)
    return ":".join(map(str, transaction.fetch_rows(query)[0]))


def has_pending_risk_work(transaction: Transaction, input_id: int) -> bool:
    query = select(work.c.fact_id).where(work.c.lane == Lane.RISK, work.c.input_id == input_id)
    return bool(transaction.fetch_rows(query))


def load_studies_by_uid(transaction: Transaction, study_uids: Collection[str]) -> dict[str, WorklistRow]:
    rows = transaction.fetch_rows(select(studies).where(build_in_clause(studies.c.study_uid, study_uids)))
    return {row.study_uid: WorklistRow(*row) for row in rows}


def _build_image_query(sop_uid: str, *embedding_columns: Column[Any]) -> Executable:
    return (
        select(images.c.patient, *embedding_columns)
        .join_from(images, embeddings, images.c.sha256 == embeddings.c.sha256)
        .where(images.c.sop_uid == sop_uid)
    )


def find_image_preview(transaction: Transaction, sop_uid: str) -> ImagePreview | None:
    rows = transaction.fetch_rows(_build_image_query(sop_uid, embeddings.c.preview))
    return ImagePreview(*rows[0]) if rows else None


def find_image_embedding(transaction: Transaction, sop_uid: str) -> ImageEmbedding | None:
    rows = transaction.fetch_rows(_build_image_query(sop_uid, embeddings.c.model_version, embeddings.c.embedding))
    return ImageEmbedding(*rows[0]) if rows else None
