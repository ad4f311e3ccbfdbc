"""Connections to PostgreSQL, made directly or through a pooler such as PgBouncer."""

from collections.abc import Collection
from typing import Any

import psycopg
from psycopg.types.array import ListBinaryDumper
from sqlalchemy import URL, Connection, Engine, create_engine, event

from tocsin.common.errors import SetupError

# The URL may override each of these. A half-open connection fails after 10 s, whether it is sending or waiting.
_LIBPQ_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 4,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
# `idle_in_transaction_session_timeout` is below the default `lease_s` (15 s), so a stalled worker's row locks are
# released before its lease expires. They are set by statements, as PgBouncer refuses the `options` parameter.
_SERVER_SETTINGS = {"idle_in_transaction_session_timeout": "10s", "lock_timeout": "15s", "jit": "off"}
_CONNECTION_QUERY = "SELECT pg_backend_pid(), array(SELECT name FROM pg_settings WHERE source = 'client')"
_IS_POOLED = "is_pooled"
_MAX_CONNECTIONS = 18


def _select_result_format(cursor: psycopg.Cursor[Any], _statement: str, _parameters: Any, context: Any) -> None:
    """The text format doubles the size of a stored body. The binary one has no loader for some catalogue types."""
    if context.execution_options.get("has_binary_results"):
        cursor.format = psycopg.pq.Format.BINARY


def _build_set_statements(scope: str, excluded_names: Collection[str] = ()) -> str:
    return "; ".join(
        f"SET {scope} {name} = '{value}'" for name, value in _SERVER_SETTINGS.items() if name not in excluded_names
    )


_SET_LOCAL_STATEMENTS = _build_set_statements("LOCAL")


def _configure_connection(connection: psycopg.Connection[Any], record: Any) -> None:
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise SetupError(
            f"the database's encoding is {encoding}, and UTF8 is required; create a database with "
            "`createdb --encoding=UTF8 --template=template0`, and copy any data with pg_dump and pg_restore"
        )
    # psycopg's default text format for lists escapes each element, which takes up to three times as much CPU.
    connection.adapters.register_dumper(list, ListBinaryDumper)
    ((backend_pid, names_in_url),) = connection.execute(_CONNECTION_QUERY).fetchall()
    # A pooler makes up the process id in its handshake, since the server process can change with each transaction.
    record.info[_IS_POOLED] = backend_pid != connection.info.backend_pid
    if not record.info[_IS_POOLED]:
        connection.execute(_build_set_statements("SESSION", names_in_url))
    connection.commit()


def create_postgres_engine(url: URL) -> Engine:
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        hide_parameters=True,
        pool_pre_ping=True,
        # A connection beyond `pool_size` is closed after each use, and opening one costs the server 30 ms.
        pool_size=_MAX_CONNECTIONS,
        max_overflow=0,
        connect_args={name: value for name, value in _LIBPQ_DEFAULTS.items() if name not in url.query}
        # Queue tables vary between empty and large, so a cached query plan soon becomes inefficient.
        | {"prepare_threshold": None, "client_encoding": "UTF8"},
    )
    event.listen(engine, "connect", _configure_connection, insert=True)
    event.listen(engine, "do_execute", _select_result_format)
    return engine


def configure_transaction(connection: Connection) -> None:
    """Behind a pooler, a session setting would miss this client's next transaction and leak to other clients."""
    if connection.info[_IS_POOLED]:
        connection.exec_driver_sql(_SET_LOCAL_STATEMENTS)
