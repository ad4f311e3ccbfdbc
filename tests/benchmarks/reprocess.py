"""Times `tocsin reprocess` on a small and a large PostgreSQL store: `python -m tests.benchmarks.reprocess`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import batched
from pathlib import Path

from deploy.local.postgres import Postgres
from deploy.local.service import find_free_port
from tocsin.common.clock import ArrivalTime
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.pipeline.intake.parsing import Origin, ParsedInput, parse_hl7
from tocsin.pipeline.intake.writer import BATCH_SIZE, store_inputs
from tocsin.store.audit_log import AuditLog
from tocsin.store.schema_version import open_database
from tocsin.tools.demo import messages

_MESSAGE_COUNTS = (10_000, 100_000)
_PATIENT_COUNT = 200
_UNMAPPED_INTERVAL = 11
_VALUES = {"heart_rate": 72, "respiratory_rate": 14, "spo2": 98, "systolic_bp": 122, "temperature": 36.8}


def _fill_store(url: str, message_count: int) -> None:
    settings, now = Settings(), time.time()
    senders = SenderRegistry(settings)

    def build_input(index: int) -> ParsedInput:
        sent_at = now - (message_count - index) * 60 / _PATIENT_COUNT
        payload = messages.build_results(
            messages.Bed("GH", f"P{index % _PATIENT_COUNT}", "1960", "F", "ICU"), sent_at, _VALUES
        )
        if index % _UNMAPPED_INTERVAL == 0:
            payload = payload.rstrip(b"\r") + b"\rOBX|6|NM|K^^L||4.1|mmol/L|||||F"
        return parse_hl7(payload, Origin(str(index), is_bus=True), ArrivalTime(sent_at), senders)[0]

    with closing(open_database(url, create=True)) as database:
        audit_log = AuditLog(database, settings)
        for indexes in batched(range(message_count), BATCH_SIZE):
            store_inputs(database, audit_log, list(map(build_input, indexes)))


def _time_command(url: str, code_map: Path) -> str:
    command, start_time = [sys.executable, "-m", "tocsin", "reprocess", "--json", "--db", url], time.monotonic()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | {"TOCSIN_CODE_MAP": str(code_map)}
    ) as child:
        report = json.loads(child.stdout.read() if child.stdout else b"")
        _, _, usage = os.wait4(child.pid, 0)
    elapsed_s, cpu_s = time.monotonic() - start_time, usage.ru_utime + usage.ru_stime
    return (
        f"{report['messages_read']:,} messages, {report['values_added']:,} values added: "
        f"{elapsed_s:.1f} s, {cpu_s:.1f} s of CPU, {usage.ru_maxrss // 1024} MiB"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        (code_map := Path(directory, "codes.csv")).write_text("code,maps_to\nK,potassium\n")
        postgres = Postgres(Path(directory), find_free_port(), None)
        try:
            postgres.start()
            postgres.wait_until_ready()
            for message_count in _MESSAGE_COUNTS:
                _fill_store(url := postgres.create_database(), message_count)
                for run_label in ("first run", "second run"):
                    print(f"{run_label}, {_time_command(url, code_map)}", flush=True)
        finally:
            postgres.stop()
            postgres.remove_data()


if __name__ == "__main__":
    main()
