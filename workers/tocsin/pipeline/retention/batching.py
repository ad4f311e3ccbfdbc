"""Splits a large deletion into short transactions."""

from collections.abc import Callable, Iterator

from tocsin.store.database import Database, Transaction


def delete_in_batches(
    database: Database, delete_rows: Callable[[Transaction, int], int], batch_size: int
) -> Iterator[int]:
    """Call `delete_rows(transaction, batch_size)` and yield its row count, until a batch is not full."""
    row_count = batch_size
    while row_count == batch_size:
        with database.write() as transaction:
            row_count = delete_rows(transaction, batch_size)
        yield row_count
