"""Hourly counts of the values that intake dropped, by sender, reason and measurement."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import delete, func, select

from tocsin.common.clock import DAY_S
from tocsin.store.database import Transaction
from tocsin.store.tables import dropped_values

DropKey = tuple[str, str, str, int]
"""The sender, the notice's reason and measurement, and the time of receipt in whole hours, rounded down."""
_EXPIRY_S = 7 * DAY_S


class DropTotal(NamedTuple):
    sender: str
    reason: str
    measure: str
    value_count: int
    first_hour: int
    last_hour: int


def add_drop_counts(transaction: Transaction, counts: Collection[tuple[DropKey, int]], now: float) -> None:
    """Add each count, which may be negative. Rows that reach zero are deleted, and so are expired ones."""
    insert = transaction.upsert(dropped_values)
    statement = insert.on_conflict_do_update(
        index_elements=list(dropped_values.primary_key), set_={"count": dropped_values.c.count + insert.excluded.count}
    )
    # Sorted, so that concurrent writers lock rows in the same order.
    rows = [dict(zip(dropped_values.c.keys(), (*key, count, now), strict=True)) for key, count in sorted(counts)]
    transaction.execute_many(statement, rows)
    transaction.execute(delete(dropped_values).where(dropped_values.c.recorded < now - _EXPIRY_S))
    if any(count < 0 for _, count in counts):
        transaction.execute(delete(dropped_values).where(dropped_values.c.count <= 0))


def load_drop_counts(transaction: Transaction) -> dict[DropKey, int]:
    rows = transaction.fetch_rows(select(*dropped_values.primary_key, dropped_values.c.count))
    return {(sender, reason, measure, hour): count for sender, reason, measure, hour, count in rows}


def load_drop_totals(transaction: Transaction, now: float) -> list[DropTotal]:
    """Return the totals of the last `_EXPIRY_S`, largest first."""
    columns = dropped_values.c
    groups, total = (columns.sender, columns.reason, columns.measure), func.sum(columns.count)
    query = select(*groups, total, func.min(columns.hour), func.max(columns.hour))
    query = query.where(columns.recorded >= now - _EXPIRY_S).group_by(*groups).order_by(total.desc(), *groups)
    return [
        DropTotal(sender, reason, measure, int(count), first_hour, last_hour)
        for sender, reason, measure, count, first_hour, last_hour in transaction.fetch_rows(query)
    ]
