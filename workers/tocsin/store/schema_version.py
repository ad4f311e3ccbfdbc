"""Reads and upgrades the schema revision."""

from pathlib import Path

from sqlalchemy import Text, column, inspect, select, table

from tocsin.common.clock import Clock
from tocsin.common.errors import SetupError
from tocsin.store.database import Database

_MIGRATIONS_DIRECTORY = Path(__file__).parent / "migrations"
# Parsed from the file names, because importing Alembic would add to the startup time of every command.
REVISIONS = sorted(path.name.partition("_")[0] for path in (_MIGRATIONS_DIRECTORY / "versions").glob("[0-9]*.py"))


def get_revision(database: Database) -> str | None:
    with database.read() as transaction:
        if not inspect(transaction.connection).has_table("alembic_version"):
            return None
        query = select(column("version_num", Text)).select_from(table("alembic_version"))
        return next(iter(transaction.fetch_column(query)), None)


def _check_revision_supported(revision: str | None) -> None:
    if revision is not None and revision not in REVISIONS:
        raise SetupError("the database was written by a newer Tocsin, or by another program")


def upgrade_schema(database: Database, revision: str = "head") -> None:
    from alembic import command
    from alembic.config import Config

    _check_revision_supported(get_revision(database))
    with database.write() as transaction:
        transaction.acquire_advisory_lock("migrations")
        config = Config(attributes={"connection": transaction.connection})
        config.set_main_option("script_location", str(_MIGRATIONS_DIRECTORY).replace("%", "%%"))
        command.upgrade(config, revision)


def open_database(url: str, *, create: bool, clock: Clock | None = None) -> Database:
    """If `create` is true, create the schema in an empty database. Only `db upgrade` migrates an existing schema."""
    database = Database(url, create=create, clock=clock)
    revision = get_revision(database)
    _check_revision_supported(revision)
    if revision is None and create:
        upgrade_schema(database)
    elif revision != REVISIONS[-1]:
        raise SetupError("the database's tables are missing or out of date; run `tocsin db upgrade`")
    return database
