"""Runs `tocsin run` as a subprocess against the real services."""

import json
import os
import secrets
import subprocess
import sys
import urllib.error
import urllib.request

from sqlalchemy import func, select

from deploy.local.service import find_free_port
from deploy.local.stack import write_settings
from tests.support.commands import wait_until
from tocsin.adapters.bus.base import ProducerRecord
from tocsin.adapters.bus.kafka import KafkaBus
from tocsin.config.settings import load_settings
from tocsin.store.schema_version import open_database
from tocsin.store.tables import digest_changes, inputs, outbox, unsealed, work
from tocsin.store.work_queue import DEAD_LETTER_LANE

# A worker that talks to Triton must not need torch. Decoder processes inherit this through PYTHONPATH.
_NO_TORCH = 'raise ImportError("a worker must run without this package")\n'


class Deployment:
    def __init__(self, directory, kafka, postgres, triton, extra_settings=""):
        self.directory = directory
        directory.mkdir()
        for package in ("torch", "transformers"):
            (directory / f"{package}.py").write_text(_NO_TORCH)
        self.config = directory / "tocsin.toml"
        write_settings(self.config, kafka, postgres, triton, isolated=True)
        with self.config.open("a") as config:
            config.write(f"lease_s = 3\nkafka.session_timeout_s = 6\n{extra_settings}")
        self.settings = load_settings(self.config)
        self.database = open_database(self.settings.database.get_secret_value(), create=True)
        self.bus = KafkaBus(self.settings)
        self.workers = []
        self.log_path = directory / "workers.log"

    def start_worker(self, *arguments, python=sys.executable, **variables):
        port = find_free_port()
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(self.directory), *filter(None, [os.environ.get("PYTHONPATH")])]),
            "TOCSIN_HTTP__PORT": str(port),
            **variables,
        }
        with self.log_path.open("ab") as log:
            command = [python, "-m", "tocsin", "run", "--config", self.config, *arguments]
            worker = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        worker.port = port
        self.workers.append(worker)
        return worker

    def get_response(self, worker, path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{worker.port}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def publish(self, payloads, key=b"one partition"):
        self.bus.publish([ProducerRecord(self.settings.topics.hl7, key, payload) for payload in payloads])

    def count_rows(self, table, *filters):
        with self.database.read() as transaction:
            return transaction.fetch_column(select(func.count()).select_from(table).where(*filters))[0]

    def wait_until_done(self, expected_inputs):
        def is_done():
            assert any(worker.poll() is None for worker in self.workers), self.log_path.read_text()
            return (
                self.count_rows(inputs) >= expected_inputs
                and not self.count_rows(work, work.c.lane != DEAD_LETTER_LANE)
                and not any(map(self.count_rows, (digest_changes, outbox, unsealed)))
            )

        wait_until(is_done)

    def read_events(self, topic):
        """Return every event in `topic`, reading up to an end marker that is published to each partition."""
        keys = [bytes([index]) for index in range(30)]
        marker = secrets.token_bytes(8)
        self.bus.publish([ProducerRecord(topic, key, b"\0" + marker) for key in keys])
        consumer, values = self.bus.subscribe([topic], secrets.token_hex(4)), []
        wait_until(
            lambda: (
                values.extend(record.value for record in consumer.poll(5000, 0.2))
                or values.count(b"\0" + marker) == len(keys)
            )
        )
        consumer.close()
        return [json.loads(value) for value in values if not value.startswith(b"\0")]

    def read_study_event_types(self):
        return [event["type"] for event in self.read_events(self.settings.topics.worklist) if "sop_uid" in event]

    def read_alerts(self):
        return self.read_events(self.settings.topics.shadow_alerts)

    def close(self):
        for worker in self.workers:
            worker.kill()
            worker.wait()
        self.bus.close()
        self.database.close()
