"""An error that a value causes is InvalidData. An error that fails every statement alike is Unavailable."""

import secrets

import pytest
from sqlalchemy import insert, text

from tocsin.common.errors import UnavailableError
from tocsin.store import tables
from tocsin.store.database import InvalidDataError
from tocsin.store.schema_version import open_database


@pytest.fixture
def postgres_database(postgres):
    database = open_database(postgres.create_database(), create=True)
    yield database
    database.close()


@pytest.mark.parametrize("patient", ["MARKER" + secrets.token_hex(8000), "MARKER\0"], ids=["index row", "NUL"])
@pytest.mark.parametrize("is_bulk", [True, False])
def test_value_that_postgres_rejects_is_not_an_outage(postgres_database, patient, is_bulk):
    with pytest.raises(InvalidDataError) as raised, postgres_database.write() as transaction:
        if is_bulk:
            transaction.insert(tables.links, [(patient, "other")])
        else:
            transaction.execute(insert(tables.links).values(patient=patient, other="other"))
    assert "MARKER" not in str(raised.value)


def test_overflow_is_not_an_outage(database):
    with pytest.raises(InvalidDataError), database.read() as transaction:
        transaction.execute(text("SELECT abs(-9223372036854775807 - 1)"))


def test_read_only_database_is_an_outage(database):
    statement = {"sqlite": "PRAGMA query_only = ON", "postgresql": "SET TRANSACTION READ ONLY"}[database.engine.name]
    with pytest.raises(UnavailableError), database.write() as transaction:
        transaction.execute(text(statement))
        transaction.insert(tables.links, [("patient", "other")])
