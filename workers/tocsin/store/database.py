"""Transactions and bulk statements. Only this module, `array_parameters` and `diagnostics` branch on the dialect."""

import sqlite3
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import psycopg
from sqlalchemy import (
    Connection,
    CursorResult,
    Executable,
    Table,
    bindparam,
    create_engine,
    event,
    func,
    make_url,
    select,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, NoSuchModuleError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from tocsin.common.clock import Clock
from tocsin.common.errors import InvalidInputError, SetupError, TocsinError, UnavailableError
from tocsin.store import tables
from tocsin.store.compression import compress_rows, decompress_rows, decompress_values, find_dictionary_names
from tocsin.store.postgres import configure_transaction, create_postgres_engine

_SQLITE_BUSY_TIMEOUT_S = 30
# The first version with `unhex`, which `array_parameters` uses.
_MIN_SQLITE_VERSION = (3, 41)
# Both drivers report these limits as OperationalError, although the values of one statement cause them.
_SQLSTATE_CLASS_LIMIT_EXCEEDED = "54"
_SQLITE_LIMIT_MESSAGES = ("too many SQL variables", "Expression tree is too large", "integer overflow")
# These errors affect every statement, although psycopg does not report them as OperationalError.
_POSTGRES_OUTAGES = (
    psycopg.errors.ReadOnlySqlTransaction,
    psycopg.errors.UndefinedTable,
    psycopg.errors.UndefinedColumn,
)
_STORAGE_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "DiskFull", "ReadOnlySqlTransaction")
_STORAGE_ERROR_TTL_S = 15
PRIVILEGES_REMEDY = "make it the owner of the database and its tables, or see Privileges in docs/deployment.md"


class ConflictError(UnavailableError):
    """A constraint was violated, usually by a concurrent insert of the same key. Read again and retry."""


class MissingPrivilegeError(UnavailableError):
    """The database role lacks a privilege. Work stays queued until it is granted."""


class InvalidDataError(InvalidInputError):
    """The database is available but rejects a value, such as a NUL in text or an oversized index row."""


_next_ids = (
    select(tables.ids.next_value().label("id")).select_from(func.generate_series(1, bindparam("count"))).subquery()
)
_ALLOCATE_SEQUENCE_IDS = select(func.array_agg(_next_ids.c.id))
_last_id = tables.counters.c.last_id
_INCREMENT_COUNTER = update(tables.counters).values(last_id=_last_id + bindparam("count")).returning(_last_id)

Upsert = Callable[[Table], postgresql.Insert | sqlite.Insert]


@cache
def _build_bulk_insert(table: Table, is_postgres: bool) -> tuple[str, list[str]]:
    """Return the bulk insert statement for `table`, and the PostgreSQL type of each column."""
    names = ", ".join(f'"{column.name}"' for column in table.columns)
    types = [column.type.compile(make_url("postgresql://").get_dialect()()).lower() for column in table.columns]
    if is_postgres:
        return f"COPY {table.name} ({names}) FROM STDIN (FORMAT BINARY)", types
    return f"INSERT INTO {table.name} ({names}) VALUES ({', '.join('?' * len(types))})", types


def _find_result_dictionaries(statement: Executable) -> dict[int, str]:
    return find_dictionary_names(list(getattr(statement, "exported_columns", ())))


class Transaction:
    """Building a statement costs more than executing it, so hot-path statements are constants with bind parameters."""

    def __init__(self, connection: Connection, clock: Clock) -> None:
        self.connection = connection
        self._clock = clock
        self._is_postgres = connection.dialect.name == "postgresql"
        self.upsert: Upsert = postgresql.insert if self._is_postgres else sqlite.insert

    def now(self) -> float:
        """Return the current time of `Database.clock`."""
        return self._clock.now()

    def rollback(self) -> None:
        self.connection.rollback()

    def execute(self, statement: Executable, /, **parameters: Any) -> CursorResult[Any]:
        return self.connection.execute(statement, parameters)

    def execute_many(self, statement: Executable, parameters: Sequence[dict[str, Any]]) -> None:
        if parameters:
            self.connection.execute(statement, parameters)

    def fetch_rows(self, statement: Executable, /, **parameters: Any) -> Sequence[Any]:
        return decompress_rows(self.execute(statement, **parameters).all(), _find_result_dictionaries(statement))

    def stream_rows(self, statement: Executable, chunk_size: int = 2000, /, **parameters: Any) -> Generator[Any]:
        """Iterate over the result of `statement`, buffering at most `chunk_size` rows."""
        dictionary_names = _find_result_dictionaries(statement)
        with self.connection.execute(statement, parameters, execution_options={"yield_per": chunk_size}) as result:
            for rows in result.partitions():
                yield from decompress_rows(rows, dictionary_names)

    def fetch_column(self, statement: Executable, /, **parameters: Any) -> Sequence[Any]:
        values, name = (
            self.execute(statement, **parameters).scalars().all(),
            _find_result_dictionaries(statement).get(0),
        )
        return decompress_values(values, name) if name else values

    def allocate_ids(self, count: int) -> Sequence[int]:
        """Return `count` ascending ids. PostgreSQL may commit them out of order, so never use them as a cursor."""
        if not count:
            return []
        if self._is_postgres:
            return sorted(self.fetch_column(_ALLOCATE_SEQUENCE_IDS, count=count)[0])
        (last_id,) = self.fetch_column(_INCREMENT_COUNTER, count=count)
        return range(last_id - count + 1, last_id + 1)

    def insert(self, table: Table, rows: Sequence[Sequence[Any]], *, is_compressed: bool = False) -> None:
        """Bulk insert `rows`. Each row has a value for every column of `table`, in column order."""
        if not rows:
            return
        rows = rows if is_compressed else compress_rows(rows, find_dictionary_names(list(table.columns)))
        statement, types = _build_bulk_insert(table, self._is_postgres)
        if not self._is_postgres:
            self.connection.exec_driver_sql(statement, list(rows))
            return
        driver = self.connection.connection.driver_connection
        assert driver is not None
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            copy.set_types(types)
            for row in rows:
                copy.write_row(row)

    def acquire_advisory_lock(self, name: str) -> None:
        """Block until the lock `name` is free, and hold it for the transaction. SQLite serializes all writers."""
        if self._is_postgres:
            self.execute(select(func.pg_advisory_xact_lock(func.hashtext(name))))


class Database:
    def __init__(self, url: str, *, create: bool = True, clock: Clock | None = None) -> None:
        """`clock` times leases, the work queue and dead letters. It defaults to the system clock.

        Every process that uses the database compares these times, so a replay must not pass its event-time clock.
        """
        self.clock = clock or Clock()
        try:
            parsed_url = make_url(url)
            backend = parsed_url.get_backend_name()
            if backend not in ("sqlite", "postgresql", "postgres"):
                raise ArgumentError
        except (ArgumentError, NoSuchModuleError, ValueError):
            raise SetupError(
                "the database must be a URL such as sqlite:///tocsin.db or postgresql://user@host/name"
            ) from None
        self._storage_error, self._storage_error_expires = "", 0.0
        self._write_lock: AbstractContextManager[Any] = nullcontext()
        if backend != "sqlite":
            self.engine = create_postgres_engine(parsed_url)
            return
        _check_sqlite_version()
        if parsed_url.database in (None, "", ":memory:"):
            raise SetupError("an in-memory database is not durable; use a file URL such as sqlite:///tocsin.db")
        _prepare_file(Path(str(parsed_url.database)), create)
        self.engine = create_engine(parsed_url, hide_parameters=True, connect_args={"timeout": _SQLITE_BUSY_TIMEOUT_S})
        event.listen(self.engine, "connect", _configure_sqlite)
        # SQLite's busy handler polls with sleeps, which is slower than a lock between threads.
        self._write_lock = threading.Lock()

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Yield a transaction that commits on exit.

        Raises UnavailableError if the database is down, busy or full, and InvalidDataError if it rejects a value.
        """
        with self._write_lock, self._begin_transaction("BEGIN IMMEDIATE") as transaction:
            yield transaction

    def read(self) -> AbstractContextManager[Transaction]:
        return self._begin_transaction("BEGIN")

    @contextmanager
    def _begin_transaction(self, sqlite_begin: str) -> Iterator[Transaction]:
        try:
            with self.engine.begin() as connection:
                if connection.dialect.name == "sqlite":
                    connection.exec_driver_sql(sqlite_begin)
                else:
                    configure_transaction(connection)
                yield Transaction(connection, self.clock)
        except PoolTimeoutError:
            raise UnavailableError("every connection of the database pool is in use") from None
        except (DBAPIError, psycopg.Error) as error:
            if _get_error_name(error).startswith(_STORAGE_ERRORS):
                self._storage_error = f"the database refuses writes ({_get_error_name(error)})"
                self._storage_error_expires = time.monotonic() + _STORAGE_ERROR_TTL_S
            if translated_error := _translate_error(error):
                raise translated_error from None
            raise

    @property
    def recent_storage_error(self) -> str | None:
        """Set for `_STORAGE_ERROR_TTL_S` despite later successes, because a nearly full disk accepts small writes."""
        return self._storage_error if time.monotonic() < self._storage_error_expires else None

    def close(self) -> None:
        self.engine.dispose()


def _is_caused_by_data(cause: Exception) -> bool:
    if isinstance(cause, psycopg.OperationalError):
        return (cause.sqlstate or "").startswith(_SQLSTATE_CLASS_LIMIT_EXCEEDED)
    if isinstance(cause, sqlite3.OperationalError):
        return str(cause).startswith(_SQLITE_LIMIT_MESSAGES)
    return isinstance(cause, psycopg.DataError | sqlite3.DataError)


def _translate_error(error: Exception) -> TocsinError | None:
    """Return None if `error` is neither an outage nor caused by data."""
    cause, name = getattr(error, "orig", error), _get_error_name(error)
    if isinstance(cause, psycopg.IntegrityError | sqlite3.IntegrityError):
        return ConflictError(f"the database refused a row ({name})")
    # PostgreSQL omits a schema without USAGE from the search path, and then reports that no schema is selected.
    if isinstance(cause, psycopg.errors.InsufficientPrivilege | psycopg.errors.InvalidSchemaName):
        # These messages name database objects, and never values.
        return MissingPrivilegeError(
            f"the database role lacks a privilege ({cause.diag.message_primary}); {PRIVILEGES_REMEDY}"
        )
    if _is_caused_by_data(cause):
        return InvalidDataError(f"the database rejected a value ({name})")
    if isinstance(cause, (psycopg.OperationalError, sqlite3.OperationalError, *_POSTGRES_OUTAGES)):
        return UnavailableError(f"the database cannot be used ({name})")
    # When the server ends a session, PgBouncer adds an error of its own, and psycopg rejects the second result.
    if isinstance(cause, psycopg.InternalError) and cause.sqlstate is None:
        return UnavailableError("the database closed the connection during a transaction")
    if name == "IdleInTransactionSessionTimeout":
        return UnavailableError("the transaction exceeded idle_in_transaction_session_timeout")
    if name in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
        return SetupError("the database file is damaged, or is not a SQLite database")
    return None


def _get_error_name(error: Exception) -> str:
    """Return the error type, as a server message can contain row values. A connection error keeps its text."""
    cause = getattr(error, "orig", error)
    if isinstance(cause, psycopg.OperationalError) and cause.sqlstate is None:
        return str(cause).partition("\n")[0]
    return str(getattr(cause, "sqlite_errorname", type(cause).__name__))


def _prepare_file(path: Path, create: bool) -> None:
    if path.is_file():
        return
    if not create:
        raise SetupError(f"there is no database at {path}")
    try:
        path.touch(mode=0o600)
    except OSError as error:
        raise SetupError(f"cannot create the database {path}: {error.strerror}") from None


def _check_sqlite_version() -> None:
    if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
        min_version = ".".join(map(str, _MIN_SQLITE_VERSION))
        raise SetupError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and {min_version} or later is required; "
            "use a newer Python build, or set `database` to a PostgreSQL URL"
        )


def _configure_sqlite(connection: Any, _record: Any) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
