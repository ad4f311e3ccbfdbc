"""A server process on loopback, with a PID file so that another process can stop it."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from tocsin.config.connections import Tls

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
DOWNLOAD_DIRECTORY = REPOSITORY_ROOT / ".cache" / "downloads"
HOST = "127.0.0.1"


class ServiceUnavailableError(Exception):
    """A service cannot be installed or started. The message gives the cause, or the package to install."""


def find_free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def run_command(command: Sequence[str | Path], **options: Any) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if result.returncode:
        raise ServiceUnavailableError(f"{Path(command[0]).name} failed:\n{(result.stdout + result.stderr)[-2000:]}")
    return str(result.stdout)


def copy_maven_dependencies(pom_name: str, output_directory: Path) -> None:
    if not (shutil.which("java") and shutil.which("mvn")):
        raise ServiceUnavailableError("Java and Maven are not installed: apt-get install default-jre-headless maven")
    maven = ["mvn", "-q", "-B", "-f", str(Path(__file__).with_name(pom_name)), "dependency:copy-dependencies"]
    run_command([*maven, f"-DoutputDirectory={output_directory}"])


def download_once(name: str, fetch: Callable[[Path], object]) -> Path:
    """Run `fetch` once and rename its output atomically. A file lock serializes concurrent test processes."""
    directory, partial_directory = DOWNLOAD_DIRECTORY / name, DOWNLOAD_DIRECTORY / f"{name}.partial"
    DOWNLOAD_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with FileLock(DOWNLOAD_DIRECTORY / f"{name}.lock"):
        if not directory.exists():
            fetch(partial_directory)
            partial_directory.rename(directory)
    return directory


class Service:
    name = ""
    stop_signal = signal.SIGTERM

    def __init__(self, root_directory: Path, port: int, tls: Tls | None = None) -> None:
        self.tls = tls
        self.directory = root_directory / self.name
        self.port = port
        self.log_path = self.directory / "log.txt"
        self._pid_file = self.directory / "pid"
        self._process: subprocess.Popen[bytes] | None = None

    def launch(self) -> None:
        raise NotImplementedError

    def is_ready(self) -> bool:
        with suppress(OSError), socket.create_connection((HOST, self.port), timeout=1):
            return True
        return False

    def _spawn_process(self, command: Sequence[str | Path], **options: Any) -> None:
        with self.log_path.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0, **options
            )
        self._pid_file.write_text(f"{self._process.pid}\n{_get_start_time(self._process.pid)}")

    @property
    def pid(self) -> int | None:
        """The PID of the running server, or None. The start time is compared to detect PID reuse."""
        if self._process is not None:
            return self._process.pid if self._process.poll() is None else None
        if not self._pid_file.exists():
            return None
        pid, _, start_time = self._pid_file.read_text().partition("\n")
        return int(pid) if start_time and _get_start_time(int(pid)) == start_time else None

    def start(self) -> None:
        if self.pid:
            return
        if Service.is_ready(self):
            raise ServiceUnavailableError(f"port {self.port}, which {self.name} needs, is in use by another program")
        self.directory.mkdir(parents=True, exist_ok=True)
        self.launch()

    def wait_until_ready(self, timeout_s: float = 600) -> None:
        deadline = time.monotonic() + timeout_s
        while not self.is_ready():
            if not self.pid or time.monotonic() > deadline:
                raise ServiceUnavailableError(
                    f"{self.name} did not start:\n{self.log_path.read_text(errors='replace')[-2000:]}"
                )
            time.sleep(0.2)

    def stop(self, stop_signal: signal.Signals | None = None) -> None:
        if not (pid := self.pid):
            return
        os.kill(pid, stop_signal or self.stop_signal)
        deadline = time.monotonic() + 30
        while self.pid and time.monotonic() < deadline:
            time.sleep(0.1)
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        while self.pid:
            time.sleep(0.1)
        self._pid_file.unlink()


def _get_start_time(pid: int) -> str:
    """Return the start time of process `pid`, or an empty string if it has exited."""
    line = subprocess.run(
        ["ps", "-o", "stat=,lstart=", "-p", str(pid)], capture_output=True, text=True, check=False
    ).stdout
    state, _, start_time = line.strip().partition(" ")
    return "" if state.startswith("Z") else start_time.strip()
