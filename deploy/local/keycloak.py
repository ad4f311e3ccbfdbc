"""Keycloak with one imported realm and an in-memory database, from its distribution on Maven Central."""

import json
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from deploy.local.service import HOST, Service, copy_maven_dependencies, download_once, run_command

# Without the optimizing compiler, a short-lived JVM starts in less CPU time.
_JAVA_OPTIONS = "-Xmx768m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true"


def _install_distribution(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    copy_maven_dependencies("keycloak-pom.xml", directory)
    (archive,) = directory.glob("*.tar.gz")
    run_command(["tar", "--extract", "--strip-components=1", "--file", archive, "--directory", directory])
    archive.unlink()
    # Without health checks and metrics, Keycloak opens no management port.
    options = ["--db=dev-mem", "--health-enabled=false", "--metrics-enabled=false"]
    run_command([directory / "bin" / "kc.sh", "build", *options], env=os.environ | {"JAVA_OPTS": _JAVA_OPTIONS})


class Keycloak(Service):
    name = "keycloak"
    # A clean shutdown takes 10 s, and there is no data to keep.
    stop_signal = signal.SIGKILL
    realm: dict[str, Any]
    """The realm to import, in Keycloak's export format."""

    @property
    def issuer(self) -> str:
        return f"http://{HOST}:{self.port}/realms/{self.realm['realm']}"

    def launch(self) -> None:
        # Keycloak writes below its home directory, so each instance has its own copy.
        distribution, home = download_once("keycloak", _install_distribution), self.directory / "home"
        shutil.copytree(distribution, home, dirs_exist_ok=True)
        import_directory = home / "data" / "import"
        import_directory.mkdir(parents=True, exist_ok=True)
        (import_directory / f"{self.realm['realm']}-realm.json").write_text(json.dumps(self.realm))
        options = {
            "http-enabled": "true",
            "http-host": HOST,
            "http-port": self.port,
            "http-management-host": HOST,
            "hostname": f"http://{HOST}:{self.port}",
            # A local cache opens no cluster port.
            "cache": "local",
        }
        command = ["start", "--optimized", "--import-realm", *(f"--{name}={value}" for name, value in options.items())]
        self._spawn_process([home / "bin" / "kc.sh", *command], env=os.environ | {"JAVA_OPTS": _JAVA_OPTIONS})

    def is_ready(self) -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.issuer}/.well-known/openid-configuration", trust_env=False).is_success
        return False
