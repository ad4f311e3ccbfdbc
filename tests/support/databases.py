"""Creates SQLite databases from a template, because running every migration takes longer than most tests."""

import tempfile
from functools import cache
from pathlib import Path

from tocsin.store.schema_version import open_database

_SQLITE_PREFIX = "sqlite:///"


@cache
def _build_template():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "template.db")
        open_database(f"{_SQLITE_PREFIX}{path}", create=True).close()
        return path.read_bytes()


def open_test_database(url):
    if url.startswith(_SQLITE_PREFIX) and not (path := Path(url.removeprefix(_SQLITE_PREFIX))).exists():
        path.touch(mode=0o600)
        path.write_bytes(_build_template())
    return open_database(url, create=True)
