"""Seals audit blocks into one hash chain, and verifies the chain."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import batched

from tocsin.pipeline.stage import Stage
from tocsin.store import seals
from tocsin.store.audit_log import compute_block_digest
from tocsin.store.claims import open_leased_transaction
from tocsin.store.database import Database, Transaction
from tocsin.store.leases import LeaseManager
from tocsin.store.seals import Seal

_GENESIS_HASH = bytes(32)
_VERIFY_BATCH_SIZE = 100
_SEAL_BATCH_SIZE = 5000


def _compute_seal_hash(seal_number: int, previous_hash: bytes, block_digest: bytes) -> bytes:
    return hashlib.sha256(b"%d %b%b" % (seal_number, previous_hash, block_digest)).digest()


def _build_seals(last_seal: Seal | None, block_digests: dict[int, bytes]) -> list[Seal]:
    last_number, previous_hash = (last_seal.number, last_seal.hash) if last_seal else (0, _GENESIS_HASH)
    new_seals = []
    for seal_number, (block, block_digest) in enumerate(block_digests.items(), last_number + 1):
        seal_hash = _compute_seal_hash(seal_number, previous_hash, block_digest)
        new_seals.append(Seal(seal_number, block, previous_hash, seal_hash))
        previous_hash = seal_hash
    return new_seals


class ChainSealer(Stage):
    name = "sealer"

    def __init__(self, database: Database, leases: LeaseManager) -> None:
        self._database = database
        self._leases = leases

    def process_batch(self) -> bool:
        """Seal the blocks in the unsealed table. A cursor over block ids would skip a block that commits late."""
        with open_leased_transaction(self._database, self._leases, self.name) as (transaction, lease):
            if not seals.load_unsealed_digests(transaction, limit=1):
                return False
            lease.acquire(transaction, ["chain"])
            if not lease.subjects:
                return False
            block_digests = seals.load_unsealed_digests(transaction, _SEAL_BATCH_SIZE)
            seals.save_seals(transaction, _build_seals(seals.load_last_seal(transaction), block_digests))
        return len(block_digests) == _SEAL_BATCH_SIZE


@dataclass
class VerificationResult:
    row_count: int = 0
    sealed_block_count: int = 0
    unsealed_block_count: int = 0
    published_head_count: int = 0
    head_hash: bytes = _GENESIS_HASH
    violations: list[str] = field(default_factory=list)


def verify_chain(database: Database, published_heads: Collection[tuple[int, str]] = ()) -> VerificationResult:
    """Verify every audit row in short read transactions, so that workers can keep writing.

    Read `published_heads` before this call: a head published later may refer to a seal that this call has not read.
    """
    result = VerificationResult(published_head_count=len(published_heads))
    _verify_sealed_blocks(database, published_heads, result)
    _verify_unsealed_blocks(database, result)
    with database.read() as transaction:
        orphan_blocks = seals.find_orphan_blocks(transaction)
    result.violations += [f"block {block} is not in the chain" for block in orphan_blocks]
    return result


def _compute_block_digests(
    transaction: Transaction, blocks: Collection[int], result: VerificationResult
) -> dict[int, bytes]:
    """Recompute the digest of each of `blocks` from its rows, and add the rows to `result.row_count`."""
    rows_by_block = seals.load_block_rows(transaction, blocks)
    result.row_count += sum(map(len, rows_by_block.values()))
    return {block: compute_block_digest(rows) for block, rows in rows_by_block.items()}


def _verify_sealed_blocks(
    database: Database, published_heads: Collection[tuple[int, str]], result: VerificationResult
) -> None:
    unmatched_heads, last_number = set(published_heads), 0
    while True:
        with database.read() as transaction:
            page = seals.load_seals(transaction, last_number, _VERIFY_BATCH_SIZE)
            block_digests = _compute_block_digests(transaction, [seal.block for seal in page], result)
        if not page:
            break
        for seal in page:
            if seal.number != last_number + 1 or seal.previous != result.head_hash:
                result.violations.append(f"the chain is broken before seal {seal.number}")
            elif _compute_seal_hash(seal.number, seal.previous, block_digests[seal.block]) != seal.hash:
                result.violations.append(f"a row of block {seal.block} was edited, removed, added or moved")
            last_number, result.head_hash = seal.number, seal.hash
            result.sealed_block_count += 1
            unmatched_heads.discard((seal.number, seal.hash.hex()))
    if unmatched_heads:
        result.violations.append(
            f"{len(unmatched_heads)} published heads are not in the chain, "
            f"the first at seal {min(unmatched_heads)[0]}: "
            "it was cut or rebuilt, the database was restored from a backup, or the heads are another database's"
        )


def _verify_unsealed_blocks(database: Database, result: VerificationResult) -> None:
    with database.read() as transaction:
        stored_digests = seals.load_unsealed_digests(transaction)
    result.unsealed_block_count = len(stored_digests)
    for blocks in batched(stored_digests, _VERIFY_BATCH_SIZE):
        with database.read() as transaction:
            actual_digests = _compute_block_digests(transaction, blocks, result)
        result.violations += [
            f"a row of unsealed block {block} was changed"
            for block in blocks
            if actual_digests[block] != stored_digests[block]
        ]
