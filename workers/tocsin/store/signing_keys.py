"""Random keys that all workers share."""

import os

from sqlalchemy import select

from tocsin.store.database import Database
from tocsin.store.tables import secrets


def load_or_create_signing_key(database: Database, name: str) -> bytes:
    with database.write() as transaction:
        insert = transaction.upsert(secrets).values(name=name, value=os.urandom(32))
        transaction.execute(insert.on_conflict_do_nothing())
        return bytes(transaction.fetch_column(select(secrets.c.value).where(secrets.c.name == name))[0])
