"""A cached ONNX export of the bundled model, which loads in a fraction of the time that importing torch takes."""

import hashlib
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from tocsin_models.common.config import BUNDLED_IMAGE_MODEL, ModelSources
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.progress import STDERR

_CODE_PATHS = (Path(__file__).with_name("export.py"), Path(__file__).parents[1] / "model.py")


def _get_cache_directory(sources: ModelSources) -> Path:
    """The heads' file has the digests of both backbones."""
    digest = hashlib.sha256(f"{version('tocsin')} {sources.text_tower}".encode())
    for path in (BUNDLED_IMAGE_MODEL / "heads.safetensors", sources.film_gate, *_CODE_PATHS):
        digest.update(path.read_bytes())
    return user_cache_path("tocsin") / "onnx" / digest.hexdigest()[:16]


def _write_cache(sources: ModelSources, directory: Path) -> None:
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
        STDERR.print("Converting the model, once, so that later runs start faster.")
        from tocsin_models.imaging.onnx.export import export_imaging_model

        export_imaging_model(sources, Path(temporary_directory, "model"))
        Path(temporary_directory, "model").rename(directory)


def select_fast_start(sources: ModelSources) -> ModelSources:
    """Return `sources` with the bundled model replaced by its cached export. Any other model is left as it is."""
    if sources.imaging != "bundled" or sources.device == "gpu":
        return sources
    # If the cache is unwritable the model runs on torch, which also reports why a model cannot be loaded.
    with suppress(OSError, ImportError, ModelInputError):
        directory = _get_cache_directory(sources)
        if not directory.exists():
            _write_cache(sources, directory)
        return sources.model_copy(update={"imaging": str(directory)})
    return sources
