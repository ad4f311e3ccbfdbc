"""Checks the deployment files with their own validators, which need no container engine."""

import shutil
import subprocess

import kubernetes_validate
import pytest
import typer
import yaml

from tests.support.paths import ROOT
from tests.support.requirements import skip_or_fail
from tocsin.cli import app
from tocsin.config.settings import load_settings

KUBERNETES = ROOT / "deploy" / "kubernetes"


def parse_tocsin_arguments(arguments):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command.make_context("tocsin", list(arguments)).params


@pytest.fixture
def compose_directory(tmp_path):
    for directory in ("compose", "monitoring"):
        shutil.copytree(ROOT / "deploy" / directory, tmp_path / "deploy" / directory, ignore=lambda *_: ["secrets"])
    subprocess.run(["sh", tmp_path / "deploy" / "compose" / "new-secrets.sh"], check=True)
    return tmp_path / "deploy" / "compose"


def test_compose_file_is_valid_and_publishes_ports_only_on_loopback(compose_directory, monkeypatch):
    if not shutil.which("docker-compose") or not shutil.which("promtool"):
        skip_or_fail("this test needs Debian's docker-compose and prometheus")
    result = subprocess.run(["docker-compose", "config"], cwd=compose_directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    services = yaml.safe_load(result.stdout)["services"]
    assert all("127.0.0.1" in str(port) for service in services.values() for port in service.get("ports", ()))
    lanes = [
        parse_tocsin_arguments(services[name]["command"]).get("lane", ()) for name in ("migrate", "gateway", "worker")
    ]
    assert sum(map(len, lanes)) == 7
    feed = yaml.safe_load((compose_directory / "compose.yaml").read_text())["services"]["feed"]
    assert feed["profiles"] == ["simulated"] and parse_tocsin_arguments(feed["command"])["duration_s"] is None
    subprocess.run(
        ["promtool", "check", "config", "prometheus.yml"], cwd=compose_directory, check=True, capture_output=True
    )
    monkeypatch.setenv("TOCSIN_SECRETS", str(compose_directory / "secrets"))
    settings = load_settings(compose_directory / "tocsin.toml")
    assert (compose_directory / "secrets" / "postgres_password").read_text() in settings.database.get_secret_value()
    assert (
        len(settings.audit_key.get_secret_value()) == 64 and not (compose_directory / "secrets").stat().st_mode & 0o77
    )


def test_kubernetes_manifests_are_valid_and_run_as_non_root():
    names = yaml.safe_load((KUBERNETES / "kustomization.yaml").read_text())["resources"]
    manifests = [manifest for name in names for manifest in yaml.safe_load_all((KUBERNETES / name).read_text())]
    for manifest in manifests:
        if not manifest["apiVersion"].startswith("keda.sh"):
            kubernetes_validate.validate(manifest, "1.33", strict=True)
    pods = [manifest["spec"]["template"]["spec"] for manifest in manifests if "template" in manifest["spec"]]
    assert len(pods) == 4 and all(pod["securityContext"]["runAsNonRoot"] for pod in pods)
    worker_containers = [
        container for pod in pods for container in pod["containers"] if container["image"] == "tocsin-worker"
    ]
    assert sum(len(parse_tocsin_arguments(container["args"]).get("lane", ())) for container in worker_containers) == 7


def test_cluster_settings_read_credentials_from_mounted_secret(tmp_path, monkeypatch):
    # Kubernetes mounts each key as a symlink into a hidden directory.
    (tmp_path / "..2027_01_01").mkdir()
    (tmp_path / "..data").symlink_to("..2027_01_01")
    for name, value in {"kafka__sasl__username": "tocsin", "kafka__sasl__password": "hunter2\n"}.items():
        (tmp_path / "..data" / name).write_text(value)
        (tmp_path / name).symlink_to(f"..data/{name}")
    monkeypatch.setenv("TOCSIN_SECRETS", str(tmp_path))
    kafka = load_settings(KUBERNETES / "tocsin.toml").kafka
    assert kafka.tls and kafka.sasl.password.get_secret_value() == "hunter2" and "hunter2" not in repr(kafka)
