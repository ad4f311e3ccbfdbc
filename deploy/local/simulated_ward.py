"""A worker and a simulated feed on the local services."""

import sys
from pathlib import Path

from deploy.local.service import Service, run_command

_TOCSIN = (sys.executable, "-m", "tocsin")


class Worker(Service):
    name = "worker"
    config_path: Path

    def launch(self) -> None:
        self._spawn_process([*_TOCSIN, "run", "--config", self.config_path])


class Feed(Service):
    """It listens on no port."""

    name = "feed"
    config_path: Path

    def launch(self) -> None:
        self.log_path.unlink(missing_ok=True)
        self._spawn_process([*_TOCSIN, "feed", "--config", self.config_path])

    def is_ready(self) -> bool:
        return "Sending" in self.log_path.read_text()


class SimulatedWard:
    def __init__(self, config_path: Path, board_port: int) -> None:
        """`board_port` is the `http.port` of `config_path`."""
        self._config_path = config_path
        self._services = Worker(config_path.parent, board_port), Feed(config_path.parent, 0)
        for service in self._services:
            service.config_path = config_path

    def start(self) -> str:
        """Return a sign-in link to the board."""
        for service in self._services:
            service.start()
            service.wait_until_ready()
        command = ["token", "create", "developer", "--role", "admin", "--days", "1"]
        return run_command([*_TOCSIN, *command, "--config", self._config_path]).split()[-1]

    def stop(self) -> None:
        for service in reversed(self._services):
            service.stop()
