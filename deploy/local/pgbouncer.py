"""PgBouncer in front of a local PostgreSQL, run from the system's binary."""

import os
import shutil

from deploy.local.postgres import Postgres
from deploy.local.service import HOST, Service, ServiceUnavailableError


class PgBouncer(Service):
    name = "pgbouncer"
    postgres: Postgres
    pool_mode = "transaction"

    def get_pooled_url(self, postgres_url: str) -> str:
        return postgres_url.replace(f"@{HOST}:{self.postgres.port}/", f"@{HOST}:{self.port}/")

    def launch(self) -> None:
        if not (executable := shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")):
            raise ServiceUnavailableError("PgBouncer is not installed: apt-get install pgbouncer")
        users_path, config_path = self.directory / "users.txt", self.directory / "pgbouncer.ini"
        users_path.touch(mode=0o600)
        users_path.write_text(f'"tocsin" "{self.postgres.password}"\n')
        config_path.write_text(f"""[databases]
* = host={HOST} port={self.postgres.port}
[pgbouncer]
listen_addr = {HOST}
listen_port = {self.port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {users_path}
pool_mode = {self.pool_mode}
""")
        # PgBouncer does not run as root. It reads both files before it changes its user.
        self._spawn_process([executable, *(["--user=nobody"] if os.geteuid() == 0 else []), config_path])
