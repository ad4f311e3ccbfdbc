"""Adds quarantined inputs, dead letters and discrepancies to a site's store, and times their resolution."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from tests.benchmarks.rows import Row, run_tocsin
from tests.benchmarks.site_data import BEDS_PER_SCALE, build_bed
from tests.benchmarks.site_requests import REQUEST_COUNT, measure_route
from tocsin.store import tables
from tocsin.store.database import Database
from tocsin.store.dead_letters import WORKLIST_STAGE, add_dead_letter
from tocsin.store.discrepancies import DiscrepancyRow
from tocsin.store.inputs import InputRow
from tocsin.tools.demo import messages

_FAILURES_PER_SCALE = 100
_GET_PATHS = ("/operations", "/discrepancies", "/api/operations", "/api/discrepancies", "/api/dead-letters")


def _add_failures(database: Database, scale: int) -> tuple[list[int], list[int]]:
    """Returns the ids of the inputs and of the dead letters. The inputs are valid, as after a settings fix."""
    now, dead_letter_ids = time.time(), []
    with database.write() as transaction:
        input_ids = list(transaction.allocate_ids(scale * _FAILURES_PER_SCALE))
        for index, input_id in enumerate(input_ids):
            uid, bed_number = f"2.25.{index}", index % (scale * BEDS_PER_SCALE) + 1
            payload = messages.build_results(build_bed(bed_number), now - index, {"heart_rate": 80})
            row = InputRow(input_id, "hl7", f"benchmark/{input_id}", None, None, now, "quarantined", "test", payload)
            transaction.insert(tables.inputs, [row])
            discrepancy = DiscrepancyRow(uid, "pneumothorax", f"CINC/{bed_number}", "denied", 0.99, uid, now)
            transaction.insert(tables.discrepancies, [discrepancy])
            dead_letter_ids.append(add_dead_letter(transaction, WORKLIST_STAGE, uid, "test").id)
    return input_ids, dead_letter_ids


def measure_failures(client: httpx.Client, config_path: Path, database: Database, scale: int) -> Iterator[Row]:
    input_ids, dead_letter_ids = _add_failures(database, scale)
    for path in _GET_PATHS:
        yield from measure_route(f"GET {path}", client.get, [path] * REQUEST_COUNT)
    indexes = range(REQUEST_COUNT)
    bodies_by_path: dict[str, list[Any]] = {
        "discrepancies/review": [
            {"study_uid": f"2.25.{index}", "finding": "pneumothorax", "outcome": "absent"} for index in indexes
        ],
        "quarantine/dismiss": [{"input_id": input_ids.pop()} for _ in indexes],
        "quarantine/replay": [{"input_id": input_ids.pop()} for _ in indexes],
        "dead-letters/discard": [{"ids": [dead_letter_ids.pop()]} for _ in indexes],
        "dead-letters/replay": [{"ids": [dead_letter_ids.pop()]} for _ in indexes],
    }
    for path, bodies in bodies_by_path.items():
        requests = [client.build_request("POST", f"/api/{path}", json=body) for body in bodies]
        yield from measure_route(f"POST /api/{path}", client.send, requests)
    for command in ("quarantine list", "quarantine replay", "dead-letters replay --all"):
        yield from run_tocsin([*command.split(), "--json", "--config", config_path]).build_rows(f"tocsin {command}")
