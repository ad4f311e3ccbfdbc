"""Pages and searches one patient's audit rows."""

import json
from collections.abc import Collection
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import select, tuple_

from tocsin.store.database import Transaction
from tocsin.store.tables import audit

# A cursor packs a row's primary key into one integer: block * _POSITIONS_PER_BLOCK + position.
_POSITIONS_PER_BLOCK = 2**24
_DECISIONS_KEY = b'"decisions":'


class PatientAuditRow(NamedTuple):
    cursor: int
    time: float
    kind: str
    detail: dict[str, Any]


class RowFilter(NamedTuple):
    """Selects the rows of `kinds`, and those whose detail has the string `name` as a key or a value."""

    kinds: Collection[str]
    name: str | None = None


def load_audit_page(
    transaction: Transaction,
    patient_hashes: Collection[str],
    before_cursor: int | None,
    limit: int,
    row_filter: RowFilter | None = None,
) -> list[PatientAuditRow]:
    """Load up to `limit` rows, newest first. With `before_cursor`, load only the rows older than that one."""
    query = select(audit.c.block, audit.c.position, audit.c.time, audit.c.kind, audit.c.detail)
    query = query.where(audit.c.patient_hash.in_(patient_hashes))
    if before_cursor:
        query = query.where(tuple_(audit.c.block, audit.c.position) < divmod(before_cursor, _POSITIONS_PER_BLOCK))
    kinds, name = row_filter or RowFilter(())
    if row_filter and not name:
        query = query.where(audit.c.kind.in_(kinds))
    query = query.order_by(audit.c.block.desc(), audit.c.position.desc())
    if name:
        # SQL cannot search a compressed detail.
        encoded_name = json.dumps(name, ensure_ascii=False).encode()
        with closing(transaction.stream_rows(query)) as candidates:
            rows = list(islice((row for row in candidates if row.kind in kinds or encoded_name in row.detail), limit))
    else:
        rows = list(transaction.fetch_rows(query.limit(limit)))
    return [
        PatientAuditRow(block * _POSITIONS_PER_BLOCK + position, time, kind, json.loads(detail))
        for block, position, time, kind, detail in rows
    ]


def load_assessed_conditions(transaction: Transaction, patient_hashes: Collection[str]) -> set[str]:
    """Return the conditions of every decision. A detail ends with them, and few of those endings are distinct."""
    query = select(audit.c.detail).where(audit.c.patient_hash.in_(patient_hashes), audit.c.kind == "decision")
    endings = {detail.partition(_DECISIONS_KEY)[2] for (detail,) in transaction.stream_rows(query)}
    decode_prefix = json.JSONDecoder().raw_decode
    return {name for ending in endings for name in decode_prefix(ending.decode())[0]}
