"""Publishes the hash chain's head outside the database, so that write access to it cannot hide a rebuilt chain."""

import math
import time
from contextlib import suppress

import msgspec
from msgspec import Struct

from tocsin.adapters.bus.base import Bus, ProducerRecord
from tocsin.common.errors import UnavailableError
from tocsin.pipeline.audit.head_files import HeadFiles
from tocsin.pipeline.stage import Stage
from tocsin.store.database import Database
from tocsin.store.seals import load_last_seal

_PUBLISH_INTERVAL_S = 15


class ChainHead(Struct, frozen=True):
    number: int
    hash: str


def read_published_heads(bus: Bus | HeadFiles, topic: str) -> set[tuple[int, str]]:
    """Return (seal number, hash) pairs. A record that cannot be decoded becomes (0, ""), which fails verification."""
    heads = set()
    for value in bus.read_topic(topic):
        try:
            head = msgspec.json.decode(value, type=ChainHead)
        except msgspec.DecodeError:
            head = ChainHead(0, "")
        heads.add((head.number, head.hash))
    return heads


class ChainHeadPublisher(Stage):
    name = "relay:audit"

    def __init__(self, database: Database, bus: Bus | HeadFiles, topic: str) -> None:
        self._database, self._bus, self._topic = database, bus, topic
        self._published_head: ChainHead | None = None
        self._published_at = -math.inf

    def process_batch(self) -> bool:
        if time.monotonic() - self._published_at >= _PUBLISH_INTERVAL_S:
            self._publish_head()
        return False

    def _publish_head(self) -> None:
        with self._database.read() as transaction:
            seal = load_last_seal(transaction)
        if seal and (head := ChainHead(seal.number, seal.hash.hex())) != self._published_head:
            self._bus.publish([ProducerRecord(self._topic, b"head", msgspec.json.encode(head))])
            self._published_head, self._published_at = head, time.monotonic()

    def close(self) -> None:
        with suppress(UnavailableError):
            self._publish_head()
