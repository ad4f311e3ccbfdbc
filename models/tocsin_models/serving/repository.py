"""Writes the Triton model repository."""

import json
import shutil
from pathlib import Path

from tocsin_models.common.config import ModelSources
from tocsin_models.serving.registry import GPU_MODEL_NAMES, is_onnx_model
from tocsin_schemas.tensors import (
    GPU_BATCH_ROWS,
    IMAGING,
    IMAGING_CANDIDATE,
    MAX_REQUEST_ROWS,
    MODELS,
    ModelSpec,
    RequestPriority,
    TensorSpec,
)

_GRAPH_NAMES = ("image", "text")
# Without a queue delay, a batch is whatever arrived while the previous one ran.
_DYNAMIC_BATCHING = (
    f"dynamic_batching {{ priority_levels: {max(RequestPriority)} default_priority_level: {RequestPriority.LIVE} }}"
)


def _format_tensor_specs(specs: tuple[TensorSpec, ...]) -> str:
    return ",\n".join(
        f'  {{ name: "{spec.name}" data_type: TYPE_{spec.dtype} dims: {list(spec.dims)}'
        f"{' optional: true' if spec.is_optional else ''} }}"
        for spec in specs
    )


def _write_config(
    directory: Path, spec: ModelSpec, backend: str, device: str, parameters: dict[str, str], is_on_gpu_host: bool
) -> Path:
    """Return the model's version directory. `device` is `cpu`, `gpu` or `auto`."""
    max_batch_size = (GPU_BATCH_ROWS if is_on_gpu_host else MAX_REQUEST_ROWS) if spec.is_batched else 0
    # With two instances on each GPU, one copies its tensors while the other computes.
    instance_count = 2 if spec.is_batched and is_on_gpu_host else 1
    lines = [
        f'name: "{spec.name}"',
        f'backend: "{backend}"',
        f"max_batch_size: {max_batch_size}",
        f"input [\n{_format_tensor_specs(spec.inputs)}\n]",
        f"output [\n{_format_tensor_specs(spec.outputs)}\n]",
        f"instance_group [ {{ count: {instance_count} kind: KIND_{device.upper()} }} ]",
        *([_DYNAMIC_BATCHING] if spec.is_batched else []),
        *(
            f'parameters {{ key: "{name}" value: {{ string_value: {json.dumps(value, ensure_ascii=False)} }} }}'
            for name, value in parameters.items()
        ),
    ]
    version_directory = directory / spec.name / "1"
    version_directory.mkdir(parents=True, exist_ok=True)
    (directory / spec.name / "config.pbtxt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return version_directory


def _write_onnx_models(version_directory: Path, sources: ModelSources, device: str) -> None:
    """Write one model for each graph. The Python model in `version_directory` batches, tokenizes and calls them."""
    from tocsin_models.imaging.onnx.export import export_imaging_model, read_graph_spec
    from tocsin_models.imaging.onnx.manifest import get_graph_path

    if is_onnx_model(sources):
        shutil.copytree(sources.imaging, version_directory, dirs_exist_ok=True)
    else:
        export_imaging_model(sources, version_directory)
    for graph_name in _GRAPH_NAMES:
        path = get_graph_path(version_directory, graph_name)
        spec = read_graph_spec(path, f"{version_directory.parent.name}_{graph_name}")
        path.rename(_write_config(version_directory.parents[1], spec, "onnxruntime", device, {}, False) / "model.onnx")


def write_repository(directory: Path, sources: ModelSources, *, use_onnx: bool = False) -> None:
    """With `use_onnx`, the live image model's networks are for Triton's ONNX Runtime backend."""
    for name in (IMAGING_CANDIDATE.name, *(f"{IMAGING.name}_{graph_name}" for graph_name in _GRAPH_NAMES)):
        shutil.rmtree(directory / name, ignore_errors=True)
    is_on_gpu_host = sources.device == "gpu"
    for spec in (*MODELS.values(), *([IMAGING_CANDIDATE] if sources.imaging_candidate else [])):
        device = sources.device if spec.name in GPU_MODEL_NAMES else "cpu"
        parameters = {"sources": sources.model_dump_json(exclude_defaults=True)}
        if use_onnx and spec is IMAGING:
            # The Python model cannot ask where the graphs run, so their device is never left to Triton.
            device, parameters["onnx_device"] = "cpu", "cuda" if is_on_gpu_host else "cpu"
        version_directory = _write_config(directory, spec, "python", device, parameters, is_on_gpu_host)
        (version_directory / "model.py").write_text("from tocsin_models.serving.backend import TritonPythonModel\n")
        if "onnx_device" in parameters:
            _write_onnx_models(version_directory, sources, "gpu" if is_on_gpu_host else "cpu")
