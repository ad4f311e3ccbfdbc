"""A dedicated PostgreSQL cluster, run from the system's binaries."""

import os
import secrets
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from deploy.local.service import HOST, Service, ServiceUnavailableError, run_command


def find_postgres_executable(name: str) -> Path:
    debian_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if not (initdb := debian_paths[-1] if debian_paths else shutil.which("initdb")):
        raise ServiceUnavailableError("PostgreSQL is not installed: apt-get install postgresql")
    return Path(initdb).with_name(name)


class Postgres(Service):
    name = "postgres"
    stop_signal = signal.SIGINT

    @property
    def password(self) -> str:
        return (self.directory / "password").read_text()

    def get_url(self, database: str = "postgres") -> str:
        return f"postgresql://tocsin:{self.password}@{HOST}:{self.port}/{database}"

    def launch(self) -> None:
        initdb = find_postgres_executable("initdb")
        # PostgreSQL does not run as root, and the `postgres` user may have no access to the repository directory.
        is_root = os.geteuid() == 0
        account: dict[str, Any] = (
            {"user": "postgres", "group": "postgres", "extra_groups": [], "cwd": "/"} if is_root else {}
        )
        data_directory = self.directory / "data"
        if not (data_directory / "PG_VERSION").exists():
            if is_root:
                data_directory.unlink(missing_ok=True)
                data_directory.symlink_to(tempfile.mkdtemp(prefix="tocsin-postgres-"))
                shutil.chown(data_directory.resolve(), "postgres")
            password_path = self.directory / "password"
            password_path.touch(mode=0o600)
            password_path.write_text(secrets.token_hex(16))
            with tempfile.NamedTemporaryFile("w") as temporary_file:
                temporary_file.write(password_path.read_text())
                temporary_file.flush()
                if is_root:
                    shutil.chown(temporary_file.name, "postgres")
                options = [
                    "-U",
                    "tocsin",
                    "-A",
                    "scram-sha-256",
                    "-E",
                    "UTF8",
                    "--no-locale",
                    "--pwfile",
                    temporary_file.name,
                ]
                run_command([initdb, "-D", data_directory.resolve(), *options], **account)
        settings = ["-h", HOST, "-p", str(self.port), "-k", "", "-c", "shared_buffers=256MB"]
        for name, source in (
            {"server.crt": self.tls.certificate, "server.key": self.tls.key}.items() if self.tls else ()
        ):
            copied_path = Path(shutil.copy(str(source), data_directory / name))
            copied_path.chmod(0o600)
            shutil.chown(copied_path, account.get("user", os.geteuid()))
            settings += ["-c", "ssl=on"]
        self._spawn_process(
            [find_postgres_executable("postgres"), "-D", data_directory.resolve(), *settings], **account
        )

    def is_ready(self) -> bool:
        import psycopg

        with suppress(psycopg.OperationalError), psycopg.connect(self.get_url(), connect_timeout=2):
            return True
        return False

    def create_database(self, options: str = "") -> str:
        import psycopg

        name = f"tocsin_{secrets.token_hex(4)}"
        with psycopg.connect(self.get_url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.get_url(name)

    def remove_data(self) -> None:
        shutil.rmtree((self.directory / "data").resolve(), ignore_errors=True)
