"""Loads a database dump that an earlier revision wrote, and upgrades it."""

import base64
import json
from contextlib import closing

from sqlalchemy import MetaData, select, text

from tests.support.paths import ROOT
from tocsin.store import schema_version
from tocsin.store.database import Database


def _decode_bytes(value):
    return base64.b64decode(value["base64"]) if value.keys() == {"base64"} else value


def read_dump(revision):
    return json.loads(
        (ROOT / "tests" / "workers" / "store" / f"revision-{revision}.json").read_text(), object_hook=_decode_bytes
    )


def restore_and_upgrade(database_url, revision, rows_by_table):
    """Return each table's rows after the upgrade, with the columns that it had at `revision`."""
    with closing(Database(database_url)) as database:
        schema_version.upgrade_schema(database, revision)
        metadata = MetaData()
        with database.write() as transaction:
            metadata.reflect(transaction.connection)
            for name, rows in rows_by_table.items():
                transaction.execute_many(metadata.tables[name].insert(), rows)
            transaction.execute(text("DELETE FROM counters WHERE last_id = 0"))
            if database.engine.name == "postgresql":
                transaction.execute(text(f"SELECT setval('ids', {rows_by_table['counters'][0]['last_id']})"))
        schema_version.upgrade_schema(database)
        with database.read() as transaction:
            return {
                name: [row._asdict() for row in transaction.fetch_rows(select(metadata.tables[name]))]
                for name in rows_by_table
            }


def assert_same_rows(actual_by_table, expected_by_table):
    for name, expected_rows in expected_by_table.items():
        actual_rows = actual_by_table[name]
        assert len(actual_rows) == len(expected_rows) and all(row in actual_rows for row in expected_rows), name


def is_subset(old, new):
    """Whether `new` has every key and value of `old`, at any depth."""
    if isinstance(old, dict):
        return all(key in new and is_subset(value, new[key]) for key, value in old.items())
    return len(old) == len(new) and all(map(is_subset, old, new)) if isinstance(old, list) else old == new
