"""Tick facts, which make the risk stage evaluate a patient's alert timers."""

from collections.abc import Sequence

from tocsin.domain.patients.facts import Tick
from tocsin.store.database import Transaction
from tocsin.store.work_queue import NewFact, add_facts


def enqueue_ticks(transaction: Transaction, patients: Sequence[str], now: float) -> None:
    ticks = zip(transaction.allocate_ids(len(patients)), patients, strict=True)
    add_facts(
        transaction,
        [NewFact(tick_id, f"tick-{tick_id}", now, Tick(patient=patient, sent=now)) for tick_id, patient in ticks],
    )
