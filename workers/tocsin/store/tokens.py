"""Queries on the tokens table, which holds the hashes of API tokens and browser sessions."""

from typing import NamedTuple

from sqlalchemy import delete, or_, select

from tocsin.config.settings import Role
from tocsin.store.database import Transaction
from tocsin.store.tables import tokens

_SELECT_TOKENS = select(tokens.c.name, tokens.c.role, tokens.c.is_session, tokens.c.expires)


class TokenRow(NamedTuple):
    """A row without its hash. The field names are the JSON keys of `tocsin token list`."""

    name: str
    role: Role
    is_session: bool
    expires: float | None


def add_token(transaction: Transaction, token_hash: bytes, row: TokenRow) -> None:
    transaction.insert(tokens, [(token_hash, *row)])


def find_token(transaction: Transaction, token_hash: bytes, now: float, *, is_session: bool) -> TokenRow | None:
    """Return None if the token is unknown, is of the other kind, or has expired at `now`."""
    is_unexpired = or_(tokens.c.expires.is_(None), tokens.c.expires > now)
    rows = transaction.fetch_rows(
        _SELECT_TOKENS.where(tokens.c.hash == token_hash, tokens.c.is_session == is_session, is_unexpired)
    )
    return TokenRow(*rows[0]) if rows else None


def load_tokens(transaction: Transaction) -> list[TokenRow]:
    return [TokenRow(*row) for row in transaction.fetch_rows(_SELECT_TOKENS.order_by(tokens.c.name))]


def delete_expired_tokens(transaction: Transaction, now: float) -> None:
    transaction.execute(delete(tokens).where(tokens.c.expires < now))


def delete_session(transaction: Transaction, token_hash: bytes) -> None:
    transaction.execute(delete(tokens).where(tokens.c.hash == token_hash, tokens.c.is_session))


def delete_user_tokens(transaction: Transaction, user_name: str) -> int:
    """Return the number of deleted tokens and sessions."""
    return transaction.execute(delete(tokens).where(tokens.c.name == user_name)).rowcount
