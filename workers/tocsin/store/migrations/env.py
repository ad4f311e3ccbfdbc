"""Alembic runs this module inside the transaction of `tocsin.store.schema_version.upgrade_schema`."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
