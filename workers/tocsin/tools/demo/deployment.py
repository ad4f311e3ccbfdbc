"""An embedded worker for the demo, and the playback of a scenario into it."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from tocsin.adapters.bus.base import Bus
from tocsin.common.clock import DAY_S
from tocsin.config.settings import Settings
from tocsin.runtime.service import run_service
from tocsin.store.database import Database
from tocsin.store.progress import is_drained
from tocsin.store.schema_version import open_database
from tocsin.tools.demo.feed import POLL_INTERVAL_S, publish_scenario
from tocsin.tools.demo.scenarios import Scenario
from tocsin.web.tokens import User, issue_token

_POLL_BATCH_SIZE = 1000
_TOKEN_LIFETIME_S = DAY_S


class DemoDeployment:
    def __init__(self, settings: Settings, database: Database, bus: Bus, login_url: str) -> None:
        self._settings, self._database, self._bus = settings, database, bus
        self._subscription = bus.subscribe(list(settings.topics.output_topics.values()), "demo")
        self.login_url = login_url

    def _poll_events(self) -> list[bytes]:
        payloads: list[bytes] = []
        while records := self._subscription.poll(_POLL_BATCH_SIZE, 0):
            payloads += (record.value for record in records)
        return payloads

    def run_scenario(self, scenario: Scenario, duration_s: float, *, is_paced: bool) -> Iterator[list[bytes]]:
        """Publish `scenario`, and yield the events of each poll until the worker has drained its queues."""
        for _ in publish_scenario(scenario, self._settings, self._bus, duration_s, is_paced=is_paced):
            yield self._poll_events()
        while not is_drained(self._database, self._settings):
            time.sleep(POLL_INTERVAL_S)
            yield self._poll_events()
        yield self._poll_events()


@contextmanager
def start_deployment(settings: Settings, database_url: str | None, roles: Sequence[str]) -> Iterator[DemoDeployment]:
    """Run a worker in this process. Without `database_url`, its database is temporary."""
    with tempfile.TemporaryDirectory(prefix="tocsin-demo-") as directory:
        # Override the settings file: simulated patients must never reach a hospital's services.
        settings = settings.to_embedded(Path(directory) / "images")
        with (
            closing(open_database(database_url or f"sqlite:///{directory}/demo.db", create=True)) as database,
            run_service(settings, database, roles) as (context, bus, board_url),
        ):
            user = User("demo", "admin", time.time() + _TOKEN_LIFETIME_S)
            token = issue_token(database, context.audit_log, user, is_session=False)
            yield DemoDeployment(settings, database, bus, f"{board_url}/login?token={token}")
