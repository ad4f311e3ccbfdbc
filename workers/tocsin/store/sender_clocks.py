"""Per-sender clock offset estimates, shared between workers and persisted across restarts."""

from collections.abc import Collection, Mapping

import msgspec
from sqlalchemy import delete, select

from tocsin.domain.clock_offsets import SenderClocks
from tocsin.store.array_parameters import build_bound_in_clause
from tocsin.store.database import Transaction
from tocsin.store.tables import sender_clocks

_HAS_NAME = build_bound_in_clause(sender_clocks.c.name, "names")
_SELECT_CLOCKS = select(sender_clocks).where(_HAS_NAME)
_DELETE_CLOCKS = delete(sender_clocks).where(_HAS_NAME)
_decode_clocks = msgspec.json.Decoder(SenderClocks).decode


def load_sender_clocks(transaction: Transaction, names: Collection[str]) -> dict[str, SenderClocks]:
    """A sender without a stored row gets estimators without samples."""
    bodies = dict(transaction.fetch_rows(_SELECT_CLOCKS, names=names))
    return {name: _decode_clocks(bodies[name]) if name in bodies else SenderClocks() for name in names}


def lock_sender_clocks(transaction: Transaction) -> None:
    transaction.acquire_advisory_lock("sender clocks")


def save_sender_clocks(transaction: Transaction, clocks: Mapping[str, SenderClocks]) -> None:
    """Call under `lock_sender_clocks`."""
    transaction.execute(_DELETE_CLOCKS, names=list(clocks))
    transaction.insert(sender_clocks, [(name, msgspec.json.encode(state)) for name, state in clocks.items()])
