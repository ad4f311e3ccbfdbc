"""Keeps the chain's heads in files. The embedded bus is in the database, where they would protect nothing."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tocsin.adapters.bus.base import ProducerRecord
from tocsin.common.errors import UnavailableError
from tocsin.config.settings import Settings
from tocsin.store.audit_key import get_audit_directory
from tocsin.store.database import Database


class HeadFiles:
    """One file of JSON Lines for each topic. It is only appended to, so it can be made append-only."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._directory = get_audit_directory(database, settings)

    def _get_path(self, topic: str) -> Path:
        return self._directory / f"{topic}.jsonl"

    def publish(self, records: Sequence[ProducerRecord]) -> None:
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            for record in records:
                with self._get_path(record.topic).open("ab", buffering=0) as file:
                    file.write(record.value + b"\n")
                    os.fsync(file.fileno())
        except OSError as error:
            raise UnavailableError(f"cannot write the chain's head to {self._directory}: {error.strerror}") from None

    def read_topic(self, topic: str) -> Iterator[bytes]:
        if (path := self._get_path(topic)).exists():
            with path.open("rb") as file:
                yield from file
