"""The key of the audit log's hashes. The database holds only its fingerprint, so that every process uses one key."""

import hmac
import os
import secrets
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

from platformdirs import user_state_path
from sqlalchemy import delete, select

from tocsin.common.errors import SetupError
from tocsin.config.settings import Settings
from tocsin.store import tables
from tocsin.store.database import Database, Transaction

_FINGERPRINT_ROW = "audit_fingerprint"
_STORED_KEY_ROW = "audit"
"""Release 0.1.0 stored the key itself, as random bytes."""
_HEX_PREFIX = "hex:"
_LOST_KEY_REMEDY = "If it is lost, run `tocsin audit new-key`"


class AuditKey(NamedTuple):
    secret: bytes
    source: Literal["setting", "file", "database"]
    path: Path | None = None

    @property
    def fingerprint(self) -> bytes:
        return hmac.digest(self.secret, b"\0fingerprint", "sha256")


def get_audit_directory(database: Database, settings: Settings) -> Path:
    """Return the directory of the generated key, and of the chain's heads if there is no Kafka."""
    name = str(database.engine.url.database)
    if database.engine.name == "sqlite":
        path = Path(name).resolve()
        return (settings.audit_directory or path.parent) / f"{path.name}-audit"
    return (settings.audit_directory or user_state_path("tocsin")) / f"{quote(name, safe='')}-audit"


def _decode_secret(text: str) -> bytes:
    try:
        return bytes.fromhex(text.removeprefix(_HEX_PREFIX)) if text.startswith(_HEX_PREFIX) else text.encode()
    except ValueError:
        raise SetupError(f"an audit key that starts with {_HEX_PREFIX} must continue in hexadecimal") from None


def _get_configured_key(settings: Settings) -> AuditKey | None:
    return AuditKey(_decode_secret(settings.audit_key.get_secret_value()), "setting") if settings.audit_key else None


def _get_key_path(directory: Path, fingerprint: bytes) -> Path:
    """The name is unique, so that a new key never overwrites the key of a backup."""
    return directory / f"{fingerprint.hex()[:16]}.key"


def _write_key_file(directory: Path, secret: bytes) -> AuditKey:
    """The content is valid as `audit_key`. It is on disk before the database refers to it."""
    path = _get_key_path(directory, AuditKey(secret, "file").fingerprint)
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        with path.open("w") as file:
            print(f"{_HEX_PREFIX}{secret.hex()}", file=file, flush=True)
            os.fsync(file.fileno())
    except OSError as error:
        raise SetupError(
            f"cannot write the audit key to {directory}: {error.strerror}; set audit_key or audit_directory"
        ) from None
    return AuditKey(secret, "file", path)


def _read_key_file(path: Path) -> AuditKey:
    try:
        return AuditKey(_decode_secret(path.read_text(errors="replace").strip()), "file", path)
    except OSError as error:
        raise SetupError(
            f"cannot read this database's audit key from {path}: {error.strerror}. Copy that file from the host that "
            f"first ran Tocsin, or set audit_key to its content. {_LOST_KEY_REMEDY}"
        ) from None


def _load_secrets(transaction: Transaction) -> dict[str, bytes]:
    return {name: bytes(value) for name, value in transaction.fetch_rows(select(tables.secrets))}


def _save_fingerprint(transaction: Transaction, key: AuditKey) -> None:
    transaction.execute(delete(tables.secrets).where(tables.secrets.c.name.in_((_FINGERPRINT_ROW, _STORED_KEY_ROW))))
    transaction.insert(tables.secrets, [(_FINGERPRINT_ROW, key.fingerprint)])


def find_key(transaction: Transaction, settings: Settings, directory: Path) -> AuditKey | None:
    """Return None if the database has no key yet. Raises SetupError if this process lacks the database's key."""
    rows, key = _load_secrets(transaction), _get_configured_key(settings)
    if stored_secret := rows.get(_STORED_KEY_ROW):
        return key or AuditKey(stored_secret, "database")
    if not (fingerprint := rows.get(_FINGERPRINT_ROW)):
        if not key and transaction.fetch_rows(select(tables.audit.c.block).limit(1)):
            raise SetupError(f"this database's audit trail was written with audit_key, so set it. {_LOST_KEY_REMEDY}")
        return None
    key = key or _read_key_file(_get_key_path(directory, fingerprint))
    if key.fingerprint != fingerprint:
        raise SetupError(
            f"{key.path or 'audit_key'} is not the key that this database's audit trail was written with. "
            f"Give every process the same key. {_LOST_KEY_REMEDY}"
        )
    return key


def create_key(transaction: Transaction, settings: Settings, directory: Path) -> AuditKey:
    """Make `audit_key`, or else a generated key, the database's key."""
    key = _get_configured_key(settings) or _write_key_file(directory, secrets.token_bytes(32))
    _save_fingerprint(transaction, key)
    return key


def load_or_create_key(database: Database, settings: Settings) -> AuditKey:
    directory = get_audit_directory(database, settings)
    with database.read() as transaction:
        if key := find_key(transaction, settings, directory):
            return key
    with database.write() as transaction:
        transaction.acquire_advisory_lock("audit_key")
        return find_key(transaction, settings, directory) or create_key(transaction, settings, directory)


def has_stored_key(transaction: Transaction) -> bool:
    return _STORED_KEY_ROW in _load_secrets(transaction)


def move_stored_key(transaction: Transaction, settings: Settings, directory: Path) -> Path:
    """Move the key that release 0.1.0 stored in the database to a file, and return its path."""
    if not (secret := _load_secrets(transaction).get(_STORED_KEY_ROW)):
        raise SetupError("the database holds no audit key, so there is nothing to move")
    key = _write_key_file(directory, secret)
    _save_fingerprint(transaction, _get_configured_key(settings) or key)
    return _get_key_path(directory, key.fingerprint)
