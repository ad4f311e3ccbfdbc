"""Clears expired message payloads. Deduplication keys are kept, so a resent message is still a duplicate."""

from collections.abc import Collection, Iterator
from functools import partial

from tocsin.pipeline.retention.batching import delete_in_batches
from tocsin.store import retention
from tocsin.store.database import Database
from tocsin.store.fhir_resources import delete_expired_resource_rows

_BATCH_SIZE = 5000


def purge_messages(
    database: Database, consumer_group: str, output_topics: Collection[str], cutoff_time: float
) -> Iterator[int]:
    """Yield the number of payloads cleared by each step. Rows that are deleted with them are not counted."""
    yield from delete_in_batches(
        database, partial(retention.clear_expired_payloads, cutoff_time=cutoff_time), _BATCH_SIZE
    )
    delete_study_pointers = partial(retention.delete_expired_study_pointers, cutoff_time=cutoff_time)
    delete_bus_records = partial(
        retention.delete_expired_bus_records,
        cutoff_time=cutoff_time,
        consumer_group=consumer_group,
        output_topics=output_topics,
    )
    delete_resource_rows = partial(delete_expired_resource_rows, cutoff_time=cutoff_time)
    for delete_rows in (delete_study_pointers, delete_bus_records, delete_resource_rows):
        for _ in delete_in_batches(database, delete_rows, _BATCH_SIZE):
            yield 0
