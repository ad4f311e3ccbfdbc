"""A worker subprocess with every role, on SQLite and the embedded bus."""

import subprocess
import sys
import time

import httpx

from deploy.local.service import find_free_port
from tests.support import hl7
from tests.support.commands import wait_until
from tocsin.adapters.bus.base import ProducerRecord
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.adapters.dicom.references import build_study_reference
from tocsin.config.settings import load_settings
from tocsin.store.audit_log import AuditLog
from tocsin.store.progress import is_drained
from tocsin.store.schema_version import open_database
from tocsin.web.tokens import User, issue_token


def get_current_minute():
    return (time.time() - hl7.START.timestamp()) // 60


class RunningBoard:
    def __init__(self, directory, extra_settings=""):
        self.directory, self.port = directory, find_free_port()
        self.url, self.config_path, self.log_path = (
            f"http://127.0.0.1:{self.port}",
            directory / "tocsin.toml",
            directory / "worker.log",
        )
        self.config_path.write_text(
            f'database = "sqlite:///{directory}/tocsin.db"\nimages.inbox = "."\nhttp.port = {self.port}\n'
            f"listeners.mllp.enabled = false\nlisteners.dicom.enabled = false\n{extra_settings}"
        )
        self.settings = load_settings(self.config_path)
        self.database = open_database(self.settings.database.get_secret_value(), create=True)
        self._image_count = 0
        self.start()

    def start(self):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "tocsin", "run", "--config", self.config_path], stderr=log
            )

        def is_healthy():
            assert self.process.poll() is None, self.log_path.read_text()
            try:
                return httpx.get(f"{self.url}/healthz", trust_env=False).is_success
            except httpx.TransportError:
                return False

        wait_until(is_healthy)

    def issue_token(self, role="clinician", name="nurse", expires=None):
        return issue_token(
            self.database, AuditLog(self.database, self.settings), User(name, role, expires), is_session=False
        )

    def create_client(self, role=None, **user):
        headers = {"Authorization": f"Bearer {self.issue_token(role, **user)}"} if role else {}
        return httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=60)

    def send_inputs(self, *messages, images=()):
        records = [ProducerRecord(self.settings.topics.hl7, None, message) for message in messages]
        for image in images:
            self._image_count += 1
            (path := self.directory / f"image-{self._image_count}").write_bytes(image)
            records.append(ProducerRecord(self.settings.topics.studies, None, build_study_reference(path)))
        DatabaseBus(self.database).publish(records)
        wait_until(lambda: is_drained(self.database, self.settings))

    def stop(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.stop()
        self.database.close()
