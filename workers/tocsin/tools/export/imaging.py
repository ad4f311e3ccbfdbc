"""Exports each stored chest X-ray with its final report, as a table for training and calibration."""

import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from tocsin.domain.records import AuditEntry
from tocsin.pipeline.final_reports import load_final_reports
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Database
from tocsin.store.images import EmbeddingRow, ImageRow, iterate_scored_images
from tocsin.tools.export.parquet import TableWriter, build_patient_columns
from tocsin_models.imaging.embeddings import Embedding
from tocsin_models.imaging.preprocessing import AS_STORED

_SCHEMA = pa.schema(
    {"image": pa.binary(), **dict.fromkeys(("id", "patient_id", "split", "view", "report"), pa.string())}
)


def _encode_upright_png(embedding_row: EmbeddingRow) -> bytes:
    if (orientation := Embedding.unpack(embedding_row.embedding).frame.orientation) == AS_STORED:
        return embedding_row.preview
    buffer = io.BytesIO()
    Image.fromarray(orientation.apply(np.asarray(Image.open(io.BytesIO(embedding_row.preview))))).save(buffer, "PNG")
    return buffer.getvalue()


def join_final_reports(
    database: Database, page: list[tuple[ImageRow, EmbeddingRow]]
) -> Iterator[tuple[ImageRow, EmbeddingRow, str, str]]:
    """Yield each image of `page` that has a final report, with its surviving patient ID and the report text."""
    reports = load_final_reports(database, [image for image, _ in page])
    return ((image, embedding_row, *reports[image]) for image, embedding_row in page if image in reports)


def export_pairs(database: Database, audit_log: AuditLog, output_path: Path) -> Counter[str]:
    counts = Counter[str]()
    with TableWriter(output_path, _SCHEMA) as writer:
        for page in iterate_scored_images(database):
            rows = [
                {
                    "id": f"{image.input_id:012}-{image.sha256[:8]}",
                    "image": _encode_upright_png(embedding_row),
                    "view": embedding_row.view,
                    "report": report,
                }
                | build_patient_columns(audit_log, patient)
                for image, embedding_row, patient, report in join_final_reports(database, page)
            ]
            writer.write_rows(rows)
            counts.update({"pairs": len(rows), "without_final_report": len(page) - len(rows)})
    with database.write() as transaction:
        audit_log.append(transaction, [AuditEntry("export", None, None, {"table": "films", "rows": counts["pairs"]})])
    return counts
