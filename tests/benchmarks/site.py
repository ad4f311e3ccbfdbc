"""Times every interface that reads a site's store, at one size and at ten times that size."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import httpx

from deploy.local.service import find_free_port
from deploy.local.stack import Stack
from tests.benchmarks.rows import Row, run_tocsin
from tests.benchmarks.site_data import BEDS_PER_SCALE, NOTES_PATIENT, STUDIES_PER_BED, fill_site, write_site_settings
from tests.benchmarks.site_failures import measure_failures
from tests.benchmarks.site_requests import measure_requests
from tocsin.config.settings import load_settings
from tocsin.store.audit_log import AuditLog
from tocsin.store.progress import is_drained
from tocsin.store.schema_version import open_database
from tocsin.web.tokens import User, issue_token

_COMMANDS = (
    "patients",
    "report",
    "backtest candidate.toml",
    "export risk exported",
    "audit verify",
    "audit show --patient {patient}",
    "audit replay {alert_id}",
    "diagnose --patient {patient}",
    "summarize --patient {patient}",
    "models status",
    "db purge",
)


def measure_board(config_path: Path, scale: int) -> Iterator[Row]:
    settings = load_settings(config_path)
    with closing(open_database(settings.database.get_secret_value(), create=False)) as database:
        token = issue_token(database, AuditLog(database, settings), User("benchmark", "admin"), is_session=False)
        headers, base_url = {"Authorization": f"Bearer {token}"}, settings.http.build_url(settings.http.port)
        command = [sys.executable, "-m", "tocsin", "run", "--config", str(config_path)]
        with (
            subprocess.Popen(command, stderr=subprocess.DEVNULL) as worker,
            httpx.Client(base_url=base_url, headers=headers, trust_env=False, timeout=60) as client,
        ):
            try:
                while not is_drained(database, settings):
                    time.sleep(0.5)
                bed_count = scale * BEDS_PER_SCALE
                counts = len(client.get("/api/ward").json()["beds"]), client.get("/api/worklist").json()["unread"]
                # The real X-ray is one more study.
                assert counts == (bed_count, STUDIES_PER_BED * bed_count + 1), counts
                yield from measure_requests(client, settings, database)
                yield from measure_failures(client, config_path, database, scale)
            finally:
                worker.kill()


def measure_commands(config_path: Path, alert_id: str) -> Iterator[Row]:
    config_path.with_name("candidate.toml").write_text("critical_values.mean_bp.low = 50\n")
    for command in _COMMANDS:
        arguments = command.format(patient=NOTES_PATIENT, alert_id=alert_id).split()
        result = run_tocsin([*arguments, "--json", "--config", config_path], cwd=config_path.parent)
        yield from result.build_rows(f"tocsin {command.partition(' {')[0]}")


def run_benchmark(stack: Stack) -> Iterator[Row]:
    for scale in (1, 10):
        (config_path := stack.root_directory / f"site-{scale}" / "site.toml").parent.mkdir()
        write_site_settings(config_path, stack.postgres.create_database(), find_free_port())
        ingest_result = fill_site(config_path, scale)
        events = map(json.loads, reversed(ingest_result.stdout.splitlines()))
        alert_id = next(event["alert_id"] for event in events if event["type"] == "alert.raised")
        rows = [*ingest_result.build_rows("tocsin ingest"), *measure_board(config_path, scale)]
        for row in (*rows, *measure_commands(config_path, alert_id)):
            yield row._replace(name=f"{scale}x: {row.name}")
