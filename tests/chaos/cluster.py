"""Worker and relay subprocesses, on a dedicated database and dedicated topics."""

import base64
import json
import os
import re
import secrets
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psycopg

from deploy.local.service import HOST, Service, find_free_port
from deploy.local.stack import Services, write_settings
from tests.chaos.feed import MAX_MESSAGE_BYTES
from tests.chaos.poison import install_poison, is_rejected_by_pager
from tocsin.config.settings import load_settings
from tocsin.store.schema_version import open_database

LEASE_S, SESSION_TIMEOUT_S = 3, 6
_SETTINGS = """
mode = "live"
lease_s = {lease_s}
kafka.session_timeout_s = {session_s}
triton.timeout_s = 3
limits.message_bytes = {max_message_bytes}
images.folders = ["arrivals"]
images.decoders = 1
retention.films_days = 365
risks.sepsis.calibrated = true
findings.pneumothorax.calibrated = true
# The stays have past timestamps, so catch-up suppression is disabled.
lifecycle = {{ catch_up_after_s = 1e9, escalate_after_minutes = {{ critical = 0.5 }} }}
destinations.pager = {{ type = "webhook", url = "{pager}", secret = "{secret}", events = ["page"], timeout_s = 3 }}
"""
# The checker accounts for each of these in the database.
_CHECKED_ERRORS = re.compile("was dead-lettered|was quarantined|an event was rejected")
_KILLED_PROCESS_WARNING = re.compile(r".*leaked semaphore objects.*\n  warnings\.warn\(\n")
_BACKLOG_QUERY = """SELECT (SELECT coalesce(sum(value + 1), 0) FROM marks WHERE name ~ '/[0-9]+$'),
    (SELECT count(*) FROM work WHERE lane <> 'dead_letter'),
    (SELECT count(*) FROM digest_changes) + (SELECT count(*) FROM study_changes)
        + (SELECT count(*) FROM alerts WHERE patient ^@ 'CINC/POISON-timers' AND due IS NOT NULL
            AND patient NOT IN (SELECT subject FROM dead_letters)),
    (SELECT count(*) FROM outbox WHERE destination !~ ':parked$') + (SELECT count(*) FROM unsealed)"""


class Pager:
    """A webhook receiver that records the id of each event."""

    def __init__(self) -> None:
        self.port, self.received = find_free_port(), list[str]()
        self.is_down = False
        pager = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                if pager.is_down:
                    self.close_connection = True
                    return
                event = json.loads(body)
                if is_rejected_by_pager(event):
                    self.send_response(400)
                    self.send_header("Content-Length", "0")
                else:
                    pager.received.append(event["id"])
                    self.send_response(204)
                self.end_headers()

            def log_message(self, *_: object) -> None:
                pass

        self.server = ThreadingHTTPServer((HOST, self.port), Handler)
        self.server.handle_error = lambda *_: None  # type: ignore[method-assign]
        threading.Thread(target=self.server.serve_forever, daemon=True).start()


class Process:
    def __init__(self, config: Path, name: str, lanes: Sequence[str], bugs: Sequence[str]) -> None:
        self.name, self.mllp_port, self.dicom_port = name, find_free_port(), find_free_port()
        self._http_port = find_free_port()
        self._config, self._lanes, self._bugs, self._start_count = config, lanes, bugs, 0
        self.start()

    def start(self) -> None:
        self._start_count += 1
        environment = {
            "TOCSIN_LISTENERS__MLLP__PORT": str(self.mllp_port),
            "TOCSIN_LISTENERS__DICOM__PORT": str(self.dicom_port),
            "TOCSIN_HTTP__PORT": str(self._http_port),
            "CHAOS_BUGS": ",".join(self._bugs),
            "CHAOS_DIRECTORY": str(self._config.parent),
        }
        command = ["-m", "tests.chaos.worker", "run", "--config", str(self._config)]
        command += [f"--lane={lane}" for lane in self._lanes]
        self.log = self._config.with_name(f"{self.name}-{self._start_count}.log")
        with self.log.open("wb") as log:
            self.child = subprocess.Popen(
                [sys.executable, *command], env=os.environ | environment, stderr=log, cwd=Path(__file__).parents[2]
            )

    def wait_until_running(self) -> None:
        while b'"running"' not in self.log.read_bytes():
            if self.child.poll() is not None:
                # A worker exits if its database is down at startup. Restart it, as a process supervisor would.
                time.sleep(1)
                self.start()
            time.sleep(0.1)

    def get_readiness(self) -> str:
        """Return the body of `/readyz`, or an empty string if the process does not respond."""
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{HOST}:{self._http_port}/readyz", timeout=2, trust_env=False).text
        return ""

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def drain(self) -> None:
        self.child.terminate()
        if status := self.child.wait(90):
            raise RuntimeError(f"{self.name} ended with status {status} on SIGTERM; see {self.log}")


class Cluster:
    def __init__(
        self, services: Services, directory: Path, workers: int, relays: int, bugs: Sequence[str] = ()
    ) -> None:
        self.kafka, self.postgres, self.triton = services
        self.other_brokers: Sequence[Service] = ()
        self.directory, self.pager, config = directory, Pager(), directory / "tocsin.toml"
        (directory / "arrivals").mkdir(parents=True)
        write_settings(config, *services, isolated=True)
        secret, pager = base64.b64encode(secrets.token_bytes(32)).decode(), f"http://{HOST}:{self.pager.port}/"
        with config.open("a") as file:
            file.write(
                _SETTINGS.format(
                    lease_s=LEASE_S,
                    session_s=SESSION_TIMEOUT_S,
                    max_message_bytes=MAX_MESSAGE_BYTES,
                    pager=pager,
                    secret=secret,
                )
            )
        self.settings = load_settings(config)
        self.url = self.settings.database.get_secret_value()
        open_database(self.url, create=True).close()
        install_poison(self.url, self.settings.images.inbox)
        self.unreported_outage_count = 0
        lanes = ["listeners", "intake", "risk", "imaging", "notes"]
        self.workers = [Process(config, f"worker{index}", lanes, bugs) for index in range(workers)]
        self.relays = [Process(config, f"relay{index}", ["relay"], bugs) for index in range(relays)]
        for process in (*self.workers, *self.relays):
            process.wait_until_running()

    def read_progress(self) -> tuple[int, int, int, int] | None:
        """Return the count of consumed records, then the backlogs of the lanes, the later stages and the relays.

        Return None while the database is down.
        """
        with suppress(psycopg.OperationalError), psycopg.connect(self.url, connect_timeout=2) as connection:
            (row,) = connection.execute(_BACKLOG_QUERY).fetchall()
            consumed_count, queued_count, downstream_count, unsent_count = row
            return int(consumed_count), queued_count, downstream_count, unsent_count
        return None

    def count_unexpected_errors(self) -> Counter[str]:
        """Count the log lines at level error, or not in JSON, outside `_CHECKED_ERRORS`. Outages log only warnings."""
        logs = (_KILLED_PROCESS_WARNING.sub("", path.read_text()) for path in self.directory.glob("*.log"))
        lines = (line for log in logs for line in log.splitlines())
        errors = (line for line in lines if '"error"' in line or line[:1] != "{")
        return Counter(line.partition(', "level"')[0] for line in errors if not _CHECKED_ERRORS.search(line))

    def close(self) -> None:
        for process in (*self.workers, *self.relays):
            process.kill()
        self.pager.server.shutdown()
        self.pager.server.server_close()
