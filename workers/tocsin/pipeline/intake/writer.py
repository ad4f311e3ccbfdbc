"""Stores a batch of inputs: keys, facts, pending work and audit rows, in one transaction."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

from tocsin.common.errors import UnavailableError
from tocsin.common.logging import format_error, log
from tocsin.common.metrics import FAILURES, INPUTS, NOTICES
from tocsin.domain.patients.facts import Results
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.intake.census import Census, apply_visits, get_bed_results, record_assignments
from tocsin.pipeline.intake.isolation import write_isolated
from tocsin.pipeline.intake.parsing import Origin, ParsedInput
from tocsin.store import inputs
from tocsin.store.audit_log import AuditLog
from tocsin.store.database import Database, Transaction
from tocsin.store.fhir_resources import save_resource_rows
from tocsin.store.inputs import InputOutcome, InputRow
from tocsin.store.work_queue import ROUTINE, URGENT, NewFact, add_facts

BATCH_SIZE = 1000


def build_input_entries(
    input_id: int, parsed_input: ParsedInput, outcome: InputOutcome, audit_log: AuditLog
) -> list[AuditEntry]:
    # A file name may contain a patient name.
    detail: dict[str, Any] = {
        "origin": parsed_input.origin.location if parsed_input.origin.is_bus else "file",
        "hash": audit_log.compute_keyed_hash(parsed_input.payload),
        "outcome": outcome,
    }
    if parsed_input.reason:
        detail["reason"] = parsed_input.reason
    if parsed_input.notices:
        detail["notices"] = Counter(" ".join(notice).strip() for notice in parsed_input.notices)
    return [
        AuditEntry("input", input_id, patient, detail)
        for patient in dict.fromkeys(fact.patient for fact in parsed_input.facts) or [""]
    ]


def _build_input_row(input_id: int, parsed: ParsedInput, delivery_key: bytes | None, is_duplicate: bool) -> InputRow:
    kind, origin, received_at = parsed.kind, parsed.origin.location, parsed.received
    if is_duplicate:
        return InputRow(input_id, kind, origin, delivery_key, None, received_at, "duplicate", None, None)
    return InputRow(
        input_id,
        kind,
        origin,
        delivery_key,
        parsed.content_key,
        received_at,
        parsed.outcome,
        parsed.reason,
        parsed.payload,
    )


def _insert_inputs(
    transaction: Transaction,
    audit_log: AuditLog,
    batch: Sequence[ParsedInput],
    ids: Sequence[int],
    delivery_keys: Sequence[bytes | None],
) -> list[InputOutcome]:
    existing_keys = inputs.find_content_keys(transaction, [parsed_input.content_key for parsed_input in batch])
    rows, facts, entries = [], [], []
    for input_id, parsed_input, delivery_key in zip(ids, batch, delivery_keys, strict=True):
        row = _build_input_row(input_id, parsed_input, delivery_key, parsed_input.content_key in existing_keys)
        if content_key := row.content_key:
            existing_keys.add(content_key)
            priority = URGENT if row.kind == "acknowledgement" else ROUTINE
            facts += [
                NewFact(input_id, f"{content_key.hex()}.{index}", row.received, fact, priority)
                for index, fact in enumerate(parsed_input.facts)
            ]
        rows.append(row)
        entries += build_input_entries(input_id, parsed_input, row.outcome, audit_log)
    inputs.insert_inputs(transaction, rows)
    new_inputs = (parsed_input for parsed_input, row in zip(batch, rows, strict=True) if row.content_key)
    save_resource_rows(transaction, (row for parsed_input in new_inputs for row in parsed_input.resource_rows))
    add_facts(transaction, facts)
    audit_log.append(transaction, entries)
    apply_visits(transaction, audit_log, facts)
    return [row.outcome for row in rows]


def store_inputs_in_transaction(
    transaction: Transaction,
    audit_log: AuditLog,
    batch: Sequence[ParsedInput],
    ids: Sequence[int],
    delivery_keys: Sequence[bytes | None],
) -> list[ParsedInput]:
    """Insert `batch` under `ids`, with its facts and audit rows. Return each input as it was stored."""
    stored = list(batch)

    def insert_subset(indexes: Sequence[int]) -> None:
        columns = ([stored[i] for i in indexes], [ids[i] for i in indexes], [delivery_keys[i] for i in indexes])
        for index, outcome in zip(indexes, _insert_inputs(transaction, audit_log, *columns), strict=True):
            if outcome != stored[index].outcome:
                stored[index] = replace(stored[index], outcome=outcome)

    # Bed-only inputs go last, so that the ADT messages of their own batch apply to them.
    bed_indexes = [index for index, parsed_input in enumerate(batch) if get_bed_results(parsed_input)]
    insert_subset(sorted(set(range(len(batch))).difference(bed_indexes)))
    if bed_indexes:
        census = Census(transaction)
        for index in bed_indexes:
            stored[index] = census.resolve_input(batch[index])
        insert_subset(bed_indexes)
        record_assignments(transaction, ((ids[index], batch[index], stored[index]) for index in bed_indexes))
    return stored


def store_inputs(
    database: Database,
    audit_log: AuditLog,
    batch: Sequence[ParsedInput],
    on_last_transaction: Callable[[Transaction], None] | None = None,
) -> list[int]:
    """Store `batch` and return the ids of its new inputs. An input that the bus delivers again is skipped.

    An input that cannot be stored is quarantined. `on_last_transaction` runs in the last input's transaction.
    """
    input_ids: list[int] = []

    def store_chunk(chunk: Sequence[ParsedInput], is_last: bool) -> None:
        input_ids.extend(_store_batch(database, audit_log, chunk, on_last_transaction if is_last else None))

    def quarantine_input(parsed_input: ParsedInput, error: Exception) -> None:
        _check_store_accepts_inputs(database, audit_log)
        store_chunk([parsed_input.to_quarantined(format_store_error(error))], parsed_input is batch[-1])
        FAILURES.labels("intake").inc()
        log.error("an input could not be stored and was quarantined", cause=format_error(error))

    for chunk in batched(batch, BATCH_SIZE):
        write_isolated(chunk, lambda items: store_chunk(items, items[-1] is batch[-1]), quarantine_input)
    return input_ids


def format_store_error(error: Exception) -> str:
    return f"Tocsin failed to store the input ({format_error(error)})"


def _check_store_accepts_inputs(database: Database, audit_log: AuditLog) -> None:
    """Raise UnavailableError if a valid probe input cannot be stored either. The probe is rolled back."""
    fact = Results((), patient="probe", sent=0.0)
    probe = ParsedInput("hl7", Origin("probe", is_bus=False), b"", 0.0, "used", None, os.urandom(16), [fact])
    try:
        with database.write() as transaction:
            store_inputs_in_transaction(transaction, audit_log, [probe], transaction.allocate_ids(1), [None])
            transaction.rollback()
    except Exception as error:
        raise UnavailableError(f"the database accepts no input ({format_error(error)})") from None


def _store_batch(
    database: Database,
    audit_log: AuditLog,
    batch: Sequence[ParsedInput],
    on_transaction: Callable[[Transaction], None] | None,
) -> list[int]:
    keys = [parsed_input.delivery_key for parsed_input in batch]
    with database.write() as transaction:
        if on_transaction:
            on_transaction(transaction)
        delivered_keys = inputs.find_delivery_keys(transaction, keys)
        new_inputs = [parsed_input for parsed_input, key in zip(batch, keys, strict=True) if key not in delivered_keys]
        ids = transaction.allocate_ids(len(new_inputs))
        stored_inputs = store_inputs_in_transaction(
            transaction, audit_log, new_inputs, ids, [key for key in keys if key not in delivered_keys]
        )
    _count_outcomes(stored_inputs)
    return list(ids)


def _count_outcomes(stored_inputs: Sequence[ParsedInput]) -> None:
    for labels, input_count in Counter((item.kind, item.outcome) for item in stored_inputs).items():
        INPUTS.labels(*labels).inc(input_count)
    for item in stored_inputs:
        for notice in item.notices if item.outcome != "duplicate" else ():
            NOTICES.labels(notice.reason).inc()
