"""Loading of files and networks from a Hugging Face repository or a local directory."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers.initialization import no_init_weights
from transformers.utils import logging as transformers_logging
from transformers.utils.hub import cached_file

from tocsin_models.common.errors import ModelInputError

transformers_logging.disable_progress_bar()
transformers_logging.set_verbosity_error()

# transformers patches and restores module attributes during a load, so overlapping loads would restore patches.
_load_lock = threading.Lock()


def load_cached_first(load: Callable[..., Any], *names: str, **options: Any) -> Any:
    # Prefer the cached copy, so that a restart needs no network access and loads the same revision.
    try:
        return load(*names, local_files_only=True, **options)
    except OSError:
        return load(*names, **options)


def resolve_file(source: str, *names: str, revision: str | None = None) -> Path:
    """Return the path of the first file in `names` that `source` contains, trying the local cache first."""
    for offline in (True, False):
        for name in names:
            try:
                if resolved_path := cached_file(source, name, revision=revision, local_files_only=offline):
                    return Path(resolved_path)
            except OSError:
                continue
    raise ModelInputError(f"{source} has no {' or '.join(names)}, or is unreachable")


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """Read a state dict. PyTorch checkpoints are loaded with `weights_only=True`, which executes no pickled code."""
    try:
        tensors = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except Exception:
        raise ModelInputError(f"{path} is not a file of plain tensors; Tocsin runs no pickled code") from None
    if not isinstance(tensors, dict) or not all(isinstance(value, torch.Tensor) for value in tensors.values()):
        raise ModelInputError(f"{path} is not a state dict of plain tensors")
    return tensors


def load_pretrained(model_class: Any, source: str) -> Any:
    # transformers makes `dtype` the default of the whole process while it loads. With a checkpoint's own float16,
    # a network that another thread builds meanwhile would get float16 layers, and then fail every call.
    options = {"dtype": torch.float32, "weights_only": True, "trust_remote_code": False, "output_loading_info": True}
    with _load_lock:
        network, loading_info = load_cached_first(model_class.from_pretrained, source, **options)
    if any(not name.startswith("pooler.") for name in loading_info["missing_keys"]):
        raise ModelInputError(f"{source} has missing weights, which transformers would initialize randomly")
    return network.eval()


def load_tensors[Network: torch.nn.Module](
    build: Callable[[], Network], tensors: dict[str, torch.Tensor], checkpoint_path: Path
) -> Network:
    # Skip random initialization, which takes seconds for a large network.
    with _load_lock, no_init_weights():
        network = build()
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise ModelInputError(
            f"{checkpoint_path} does not match the network architecture: {' '.join(str(error).split())[:300]}"
        ) from None
    return network.eval()


def load_renamed_tensors[Network: torch.nn.Module](
    build: Callable[[], Network], path: Path, rename: Callable[[str], str | None]
) -> Network:
    """Load the tensors in `path` under the names that `rename` returns, dropping those for which it returns None."""
    tensors = {new_name: tensor for name, tensor in read_tensors(path).items() if (new_name := rename(name))}
    return load_tensors(build, tensors, path)
