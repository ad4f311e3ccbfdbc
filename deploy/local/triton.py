"""The real Triton server, from NVIDIA's wheel."""

import os
import shutil
import sys
import sysconfig
from functools import cache, partial
from pathlib import Path

from deploy.local.service import HOST, REPOSITORY_ROOT, Service, ServiceUnavailableError, download_once, run_command
from tocsin_models.common.config import ModelSources
from tocsin_models.serving.repository import write_repository

_PYTHON_VERSION = "3.12"
"""The Python version of NVIDIA's image. The wheel supports none later than 3.13."""
_SERVER_SUBDIRECTORY = Path("pytriton", "tritonserver")
_UV = (sys.executable, "-m", "uv", "--quiet")


def _install_server(directory: Path) -> None:
    if sys.platform != "linux":
        raise ServiceUnavailableError("Triton runs only on Linux")
    # Use --no-deps: only the server binary is needed, and the dependencies would pin NumPy 1.
    run_command(
        [sys.executable, "-m", "pip", "install", "-qU", "--no-deps", "--target", directory, "nvidia-pytriton==0.7.0"]
    )
    stub = directory / _SERVER_SUBDIRECTORY / "python_backend_stubs" / _PYTHON_VERSION / "triton_python_backend_stub"
    shutil.copy(stub, directory / _SERVER_SUBDIRECTORY / "backends" / "python")


def _create_environment(directory: Path) -> None:
    # uv finds or downloads the interpreter, but fails on a pyenv shim unless PYENV_VERSION selects it.
    run_command(
        [*_UV, "venv", "--clear", "--python", _PYTHON_VERSION, directory],
        env=os.environ | {"PYENV_VERSION": _PYTHON_VERSION},
    )


def _compile_imports(python: Path, marker_directory: Path) -> None:
    """Otherwise each model's process would compile the same modules on the first start."""
    modules = (f"tocsin_models.{name}.model" for name in ("complications", "imaging", "risk"))
    run_command([python, "-c", f"import {', '.join(modules)}; from transformers import BertModel"])
    marker_directory.mkdir(exist_ok=True)


@cache
def _prepare_embedded_python() -> Path:
    """Return a Python executable that Triton can embed, with this repository installed."""
    if sysconfig.get_python_version() == _PYTHON_VERSION:
        return Path(sys.executable)
    python = download_once(f"python-{_PYTHON_VERSION}", _create_environment) / "bin" / "python"
    run_command([*_UV, "pip", "install", "--python", python, "--editable", REPOSITORY_ROOT])
    download_once(f"python-{_PYTHON_VERSION}-bytecode", partial(_compile_imports, python))
    return python


class Triton(Service):
    name = "triton"
    sources = ModelSources()
    only_model: str | None = None

    @property
    def url(self) -> str:
        return f"{HOST}:{self.port}"

    def launch(self) -> None:
        server = download_once(f"triton-{_PYTHON_VERSION}", _install_server) / _SERVER_SUBDIRECTORY
        repository = self.directory / "models"
        write_repository(repository, self.sources)
        python = _prepare_embedded_python()
        libraries = str(python.resolve().parents[1] / "lib")
        environment = os.environ | {
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, (libraries, os.getenv("LD_LIBRARY_PATH")))),
            # Triton's embedded Python ignores PYTHONPATH. It takes the environment of the first python3 on PATH.
            "PATH": os.pathsep.join((str(python.parent), os.environ["PATH"])),
        }
        options: dict[str, object] = {
            "model-repository": repository,
            "backend-directory": server / "backends",
            "grpc-address": HOST,
            "grpc-port": self.port,
            "allow-http": "false",
            "allow-metrics": "false",
            "exit-timeout-secs": 5,
            # Keep serving the other models if one fails to load.
            "exit-on-error": "false",
        }
        if self.only_model:
            options |= {"model-control-mode": "explicit", "load-model": self.only_model}
        if tls := self.tls:
            options |= {"grpc-use-ssl": 1, "grpc-use-ssl-mutual": 1, "grpc-root-cert": tls.ca}
            options |= {"grpc-server-cert": tls.certificate, "grpc-server-key": tls.key}
        self._spawn_process(
            [server / "bin" / "tritonserver", *(f"--{name}={value}" for name, value in options.items())],
            env=environment,
        )
