"""Tests whether a worker on the embedded bus has processed all inputs."""

from sqlalchemy import select

from tocsin.config.settings import Settings
from tocsin.store import bus, work_queue
from tocsin.store.database import Database
from tocsin.store.outbox import count_undelivered
from tocsin.store.tables import digest_changes, study_changes


def is_drained(database: Database, settings: Settings) -> bool:
    """Ignores work deferred by an outage. Queues are read in pipeline order, so that no item in transit is missed."""
    with database.read() as transaction:
        committed_offsets = bus.load_committed_offsets(transaction, settings.kafka.group)
        for topic in settings.topics.input_topics:
            if bus.load_last_offset(transaction, topic) != committed_offsets.get(topic):
                return False
        is_ranked = not transaction.fetch_rows(select(study_changes).limit(1))
        is_digested = not transaction.fetch_rows(select(digest_changes).where(digest_changes.c.due == 0).limit(1))
        return (
            not work_queue.count_pending(transaction, only_unattempted=True)
            and is_ranked
            and is_digested
            and not count_undelivered(transaction)
        )
