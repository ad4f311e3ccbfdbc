"""One retention pass over every category of data, in short transactions."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tocsin.common.clock import DAY_S, Clock
from tocsin.common.logging import format_error
from tocsin.config.settings import RetentionSettings
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.isolation import dead_letter_subject, is_outage
from tocsin.pipeline.retention.dead_letters import purge_dead_letters
from tocsin.pipeline.retention.images import purge_images
from tocsin.pipeline.retention.messages import purge_messages
from tocsin.pipeline.retention.patients import purge_patients
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Database
from tocsin.store.dead_letters import RETENTION_STAGE
from tocsin.store.leases import LeaseManager


@dataclass(frozen=True, kw_only=True)
class Purger:
    database: Database
    leases: LeaseManager
    audit_log: AuditLog
    clock: Clock
    periods: RetentionSettings
    inbox: Path
    consumer_group: str
    output_topics: Collection[str]

    def purge_expired_data(self) -> Iterator[tuple[str, int]]:
        """Yield (category, deleted count) after each step. Several workers may run a pass concurrently."""
        database, audit_log, periods, now = self.database, self.audit_log, self.periods, self.clock.now()
        max_days = max(periods.messages_days or 0, periods.films_days or 0, periods.state_days or 0)
        categories: dict[str, tuple[float | None, Callable[[float], Iterator[int]]]] = {
            "dead_letters": (max_days, partial(purge_dead_letters, database, audit_log)),
            "messages": (
                periods.messages_days,
                partial(purge_messages, database, self.consumer_group, self.output_topics),
            ),
            "films": (periods.films_days, partial(purge_images, database, audit_log, self.inbox)),
            "patients": (periods.state_days, partial(purge_patients, database, self.leases, audit_log)),
        }
        for category, (days, purge_category) in categories.items():
            if days:
                yield from self._audit_steps(category, days, purge_category(now - days * DAY_S))

    def _audit_steps(self, category: str, days: float, deleted_counts: Iterator[int]) -> Iterator[tuple[str, int]]:
        """Audit each step that deleted something. After an error other than an outage, dead-letter `category`."""
        try:
            for deleted_count in deleted_counts:
                if deleted_count:
                    entry = AuditEntry("purge", None, None, {category: deleted_count, "days": days})
                    with self.database.write() as transaction:
                        self.audit_log.append(transaction, [entry])
                yield category, deleted_count
        except Exception as error:
            if is_outage(error):
                raise
            with self.database.write() as transaction:
                dead_letter_subject(self.audit_log, transaction, RETENTION_STAGE, category, format_error(error))
