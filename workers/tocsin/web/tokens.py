"""API tokens and browser sessions. Only their hashes are stored."""

import hashlib
import secrets
import time
from typing import NamedTuple, get_args

from tocsin.config.settings import Role
from tocsin.domain.records import AuditEntry
from tocsin.store import tokens
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Database

ROLES: tuple[Role, ...] = get_args(Role)
"""In ascending order of privilege."""


class User(NamedTuple):
    name: str
    role: Role
    expires_at: float | None = None

    def has_role(self, role: Role) -> bool:
        """Whether the user has `role` or a more privileged one."""
        return ROLES.index(self.role) >= ROLES.index(role)


def _hash_token(token: str) -> bytes:
    # A token has 256 random bits, so a slow password hash would add no security.
    return hashlib.sha256(token.encode(errors="replace")).digest()


def issue_token(database: Database, audit_log: AuditLog, user: User, *, is_session: bool) -> str:
    """Create, audit and return a new token for `user`. Also deletes all expired tokens."""
    token = f"tocsin_{secrets.token_urlsafe(32)}"
    row = tokens.TokenRow(user.name, user.role, is_session, user.expires_at)
    detail = {"verb": "sign_in" if is_session else "issue_token", "by": user.name, "role": user.role}
    with database.write() as transaction:
        tokens.delete_expired_tokens(transaction, time.time())
        tokens.add_token(transaction, _hash_token(token), row)
        audit_log.append(transaction, [AuditEntry("access", None, None, detail)])
    return token


def find_user(database: Database, token: str, *, is_session: bool) -> User | None:
    with database.read() as transaction:
        row = tokens.find_token(transaction, _hash_token(token), time.time(), is_session=is_session)
    return User(row.name, row.role, row.expires) if row else None


def end_session(database: Database, token: str) -> None:
    with database.write() as transaction:
        tokens.delete_session(transaction, _hash_token(token))


def revoke_tokens(database: Database, audit_log: AuditLog, user_name: str) -> int:
    """Delete every token and session of `user_name`, and return their number."""
    with database.write() as transaction:
        token_count = tokens.delete_user_tokens(transaction, user_name)
        detail = {"verb": "revoke", "name": user_name, "count": token_count}
        audit_log.append(transaction, [AuditEntry("access", None, None, detail)])
    return token_count


def load_tokens(database: Database) -> list[tokens.TokenRow]:
    with database.read() as transaction:
        return tokens.load_tokens(transaction)
