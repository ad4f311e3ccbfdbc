"""Makes a real Triton server fail calls while it reports ready."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from deploy.local.triton import Triton
from tocsin_models.common.config import ModelSources
from tocsin_models.serving.repository import write_repository


def _write_faulty_repository(directory: Path, sources: ModelSources) -> None:
    write_repository(directory, sources)
    for path in directory.glob("*/1/model.py"):
        shutil.copyfile(Path(__file__).with_name("triton_model.py"), path)


@contextmanager
def enable_triton_faults() -> Iterator[None]:
    """Applies to each server that is started inside the block."""
    with patch("deploy.local.triton.write_repository", _write_faulty_repository):
        yield


@contextmanager
def fail_every_call(triton: Triton) -> Iterator[None]:
    flag = triton.directory / "models" / "failing"
    flag.touch()
    try:
        yield
    finally:
        flag.unlink()
