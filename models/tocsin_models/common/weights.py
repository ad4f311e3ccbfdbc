"""Serialization of the weights that Tocsin trains, and selection of device and precision."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from tocsin_models.common.errors import ModelInputError


@dataclass(frozen=True)
class Weights:
    tensors: dict[str, torch.Tensor]
    config: dict[str, Any]
    digest: str


def save_weights(
    path: Path, network: torch.nn.Module, config: dict[str, Any], extra_tensors: dict[str, torch.Tensor] | None = None
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    save_file(tensors | (extra_tensors or {}), path, metadata={"config": json.dumps(config)})


def load_weights(path: Path) -> Weights:
    try:
        with safe_open(path, "pt") as weights_file:
            config = json.loads(weights_file.metadata()["config"])
    except (SafetensorError, KeyError, TypeError):
        raise ModelInputError(f"{path} is not a file that `tocsin train` wrote") from None
    return Weights(load_file(path), config, hashlib.sha256(path.read_bytes()).hexdigest()[:12])


def compute_network_digest(network: torch.nn.Module) -> str:
    """Hash the first 64 values of each parameter, which is fast and distinguishes any two training runs."""
    digest = hashlib.sha256()
    for parameter in network.parameters():
        digest.update(parameter.detach().flatten()[:64].float().cpu().numpy().tobytes())
    return digest.hexdigest()[:8]


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_native_half_precision() -> bool:
    """Return whether CUDA or AVX-512 BF16 is available. Other CPUs emulate half precision, slower than float32."""
    return select_device().type == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def get_half_dtype() -> torch.dtype:
    return torch.float16 if select_device().type == "cuda" else torch.bfloat16
