"""Parquet output for the exports. The files contain PHI, so they are created with mode 0600."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from tocsin.store.audit_log import AuditLog

SPLITS = ("train",) * 14 + ("val",) * 3 + ("test",) * 3


def build_patient_columns(audit_log: AuditLog, patient: str) -> dict[str, str]:
    """Return the pseudonym and the split. Both are stable across exports, so no patient leaks from train to test."""
    pseudonym = audit_log.compute_keyed_hash(patient.encode())
    return {"patient_id": pseudonym, "split": SPLITS[int(pseudonym, 16) % len(SPLITS)]}


class TableWriter:
    def __init__(self, path: Path, schema: pa.Schema) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        self._writer = pq.ParquetWriter(path, schema, compression="zstd")

    def write_rows(self, rows: Sequence[dict[str, Any]]) -> None:
        if rows:
            self._writer.write_table(pa.Table.from_pylist(rows, self._writer.schema))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()
