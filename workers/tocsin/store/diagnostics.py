"""Read-only checks of the database's configuration and contents, for `tocsin doctor`."""

from typing import NamedTuple

from sqlalchemy import func, make_url, select, text

from tocsin.store.database import Database
from tocsin.store.tables import ids, inputs, metadata

# For each dialect: a query that counts the enabled append-only triggers, and the expected count.
_AUDIT_TRIGGER_QUERIES = {
    "postgresql": ("SELECT count(*) FROM pg_trigger WHERE tgname = 'append_only' AND tgenabled <> 'D'", 2),
    "sqlite": ("SELECT count(*) FROM sqlite_master WHERE type = 'trigger' AND tbl_name IN ('audit', 'seals')", 4),
}
_APPEND_ONLY_TABLES = ("audit", "seals")


class DatabaseDiagnostics(NamedTuple):
    has_audit_triggers: bool
    is_durable: bool
    """False if PostgreSQL has `fsync` or `synchronous_commit` off."""
    quarantined_count: int


class ConnectionSecurity(NamedTuple):
    host: str | None
    is_tls_verified: bool


def load_diagnostics(database: Database) -> DatabaseDiagnostics:
    dialect = database.engine.name
    trigger_query, expected_trigger_count = _AUDIT_TRIGGER_QUERIES[dialect]
    with database.read() as transaction:
        (trigger_count,) = transaction.fetch_column(text(trigger_query))
        (quarantined_count,) = transaction.fetch_column(select(func.count()).where(inputs.c.outcome == "quarantined"))
        is_durable = dialect == "sqlite" or all(
            transaction.fetch_column(text(f"SHOW {name}")) != ["off"] for name in ("fsync", "synchronous_commit")
        )
    return DatabaseDiagnostics(trigger_count >= expected_trigger_count, is_durable, quarantined_count)


def find_missing_privileges(database: Database) -> dict[str, list[str]]:
    """Return the tables and sequences on which the role lacks each privilege that a worker needs."""
    if database.engine.name == "sqlite":
        return {}
    mutable_tables = [name for name in metadata.tables if name not in _APPEND_ONLY_TABLES]
    requirements = (
        *((privilege, "table", list(metadata.tables)) for privilege in ("SELECT", "INSERT")),
        *((privilege, "table", mutable_tables) for privilege in ("UPDATE", "DELETE")),
        ("USAGE", "sequence", [ids.name]),
    )
    missing_privileges = {}
    with database.read() as transaction:
        for privilege, kind, names in requirements:
            condition = f"NOT has_{kind}_privilege(name, :privilege)"
            query = text(f"SELECT name FROM unnest(CAST(:names AS text[])) AS name WHERE {condition}")
            if denied_names := transaction.fetch_column(query, names=names, privilege=privilege):
                missing_privileges[privilege] = sorted(denied_names)
    return missing_privileges


def parse_connection_security(database_url: str) -> ConnectionSecurity:
    url = make_url(database_url)
    return ConnectionSecurity(url.host, url.query.get("sslmode") == "verify-full")
