"""Queries for the audit log's hash chain, on the seals, unsealed and audit tables."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import delete, exists, select

from tocsin.store.array_parameters import build_in_clause
from tocsin.store.audit_log import AuditRow
from tocsin.store.database import Transaction
from tocsin.store.tables import audit, seals, unsealed


class Seal(NamedTuple):
    """A row of the seals table."""

    number: int
    block: int
    previous: bytes
    hash: bytes


def load_last_seal(transaction: Transaction) -> Seal | None:
    rows = transaction.fetch_rows(select(seals).order_by(seals.c.number.desc()).limit(1))
    return Seal(*rows[0]) if rows else None


def load_seals(transaction: Transaction, after_number: int, limit: int) -> list[Seal]:
    query = select(seals).where(seals.c.number > after_number).order_by(seals.c.number).limit(limit)
    return [Seal(*row) for row in transaction.fetch_rows(query)]


def load_unsealed_digests(transaction: Transaction, limit: int | None = None) -> dict[int, bytes]:
    """Return the digest stored with each unsealed block, in order of block id."""
    return dict(transaction.fetch_rows(select(unsealed).order_by(unsealed.c.block).limit(limit)))


def save_seals(transaction: Transaction, new_seals: Sequence[Seal]) -> None:
    """Insert `new_seals`, and delete their blocks from the unsealed table."""
    transaction.insert(seals, new_seals)
    transaction.execute(delete(unsealed).where(build_in_clause(unsealed.c.block, [seal.block for seal in new_seals])))


def load_block_rows(transaction: Transaction, blocks: Collection[int]) -> dict[int, list[AuditRow]]:
    """Return the rows of each of `blocks` as stored, by position. A block without rows maps to an empty list."""
    rows_by_block: dict[int, list[AuditRow]] = {block: [] for block in blocks}
    query = select(audit).where(build_in_clause(audit.c.block, blocks)).order_by(*audit.primary_key)
    for row in map(AuditRow._make, transaction.execute(query)):
        # SQLite does not enforce column types, so a tampered `detail` can be text.
        rows_by_block[row.block].append(row if isinstance(row.detail, bytes) else row._replace(detail=b""))
    return rows_by_block


def find_orphan_blocks(transaction: Transaction) -> list[int]:
    """Return the blocks that have audit rows, and no row in the seals or unsealed table."""
    conditions = [~exists().where(table.c.block == audit.c.block) for table in (seals, unsealed)]
    return list(transaction.fetch_column(select(audit.c.block).distinct().where(*conditions)))
