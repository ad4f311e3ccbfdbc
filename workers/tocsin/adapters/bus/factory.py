"""Creates a Kafka bus if `kafka.servers` is set, and a database bus otherwise."""

from collections.abc import Callable

from tocsin.adapters.bus.base import Bus
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.adapters.bus.overflow import OverflowBus
from tocsin.config.settings import Settings
from tocsin.store.database import Database


def create_bus(settings: Settings, get_database: Callable[[], Database]) -> Bus:
    if settings.kafka.servers:
        from tocsin.adapters.bus.kafka import KafkaBus

        return OverflowBus(KafkaBus(settings), get_database)
    return DatabaseBus(get_database())
