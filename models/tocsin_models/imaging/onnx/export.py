"""Exports an image model's networks to ONNX, and checks the graphs against torch."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import onnx
import torch

from tocsin_models.common.config import ONNX_MANIFEST_FILE, ModelSources
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.weights import select_device
from tocsin_models.imaging.encoders.biovil import BiovilEncoder
from tocsin_models.imaging.encoders.bundled import BundledEncoder
from tocsin_models.imaging.encoders.registry import load_encoder
from tocsin_models.imaging.input_check import InputCheckNetwork
from tocsin_models.imaging.model import ImageNetwork, build_probe_images
from tocsin_models.imaging.onnx.manifest import TOKENIZER_FILE, Manifest, get_graph_path
from tocsin_models.imaging.onnx.model import build_text_inputs, load_graph
from tocsin_models.imaging.tensor_function import ImageOutputs, get_input_sides
from tocsin_schemas.tensors import ModelSpec, TensorSpec

_TRACED_TEXTS = ("no pleural effusion", "effusion")
_CHECKED_TEXTS = ("small left pleural effusion with adjacent atelectasis", "", "no effusion")
_MAX_ERROR = 1e-3
"""Of a floating-point output. A quantized one may differ by 1."""


class _TextNetwork(torch.nn.Module):
    def __init__(self, encoder: BundledEncoder | BiovilEncoder) -> None:
        super().__init__()
        self._encoder = encoder

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self._encoder.embed_tokens(ids, mask != 0)


def _export_graph(
    network: torch.nn.Module,
    traced_inputs: dict[str, torch.Tensor],
    checked_inputs: dict[str, torch.Tensor],
    output_names: Sequence[str],
    path: Path,
) -> None:
    """The dimensions in which `checked_inputs` differ from `traced_inputs` are dynamic."""
    dynamic_shapes = {
        name: {
            axis: f"axis_{axis}" for axis, size in enumerate(tensor.shape) if size != checked_inputs[name].size(axis)
        }
        for name, tensor in traced_inputs.items()
    }
    with torch.no_grad():
        expected = network.eval()(**checked_inputs)
    output_names = output_names[: len(expected)]
    # The exporter warns about its own internals.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network, kwargs=traced_inputs, output_names=output_names, dynamic_shapes=dynamic_shapes, verbose=False
        )
    assert program
    program.save(path)
    outputs = load_graph(path)({name: tensor.cpu().numpy() for name, tensor in checked_inputs.items()})
    for name, tensor in zip(output_names, expected, strict=True):
        error = np.abs(outputs[name] - tensor.float().cpu().numpy()).max()
        if not error <= (_MAX_ERROR if tensor.is_floating_point() else 1):
            raise ModelInputError(f"the output `{name}` of {path.name} differs from torch's by {error:.2g}")


def read_graph_spec(path: Path, model_name: str) -> ModelSpec:
    def convert_value(value: onnx.ValueInfoProto) -> TensorSpec:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name
        dims = [dimension.dim_value or -1 for dimension in value.type.tensor_type.shape.dim]
        return TensorSpec.model_validate(
            {"name": value.name, "dtype": dtype.replace("float", "fp").upper(), "dims": dims}
        )

    graph = onnx.load(path).graph
    return ModelSpec(
        name=model_name, inputs=tuple(map(convert_value, graph.input)), outputs=tuple(map(convert_value, graph.output))
    )


def export_imaging_model(sources: ModelSources, directory: Path) -> None:
    """Write `sources.imaging` and the input check to `directory`, in float32."""
    encoder, device = load_encoder(sources), select_device()
    if not isinstance(encoder, BundledEncoder | BiovilEncoder):
        raise ModelInputError("only BioViL-T and the models that Tocsin trains can be exported to ONNX")

    def build_images(image_count: int) -> dict[str, torch.Tensor]:
        sides = get_input_sides(encoder.space)
        return {name: build_probe_images(image_count, side).to(device) for name, side in sides.items()}

    def tokenize_texts(texts: Sequence[str]) -> dict[str, torch.Tensor]:
        arrays = build_text_inputs(encoder.tokenizer, texts)
        return {name: torch.tensor(array, device=device) for name, array in arrays.items()}

    directory.mkdir(parents=True, exist_ok=True)
    (directory / ONNX_MANIFEST_FILE).unlink(missing_ok=True)
    image_network = ImageNetwork(encoder, InputCheckNetwork.load(sources.film_gate).to(device))
    _export_graph(
        image_network, build_images(2), build_images(1), ImageOutputs._fields, get_graph_path(directory, "image")
    )
    _export_graph(
        _TextNetwork(encoder),
        tokenize_texts(_TRACED_TEXTS),
        tokenize_texts(_CHECKED_TEXTS),
        ("prompts", "sentences"),
        get_graph_path(directory, "text"),
    )
    encoder.tokenizer.save(str(directory / TOKENIZER_FILE))
    manifest = Manifest(encoder.space)
    if isinstance(encoder, BundledEncoder):
        manifest.vocabulary, manifest.term_embeddings = encoder.vocabulary, encoder.heads.familiar.tolist()
    # Written last, because it marks the directory as a complete model.
    (directory / ONNX_MANIFEST_FILE).write_bytes(msgspec.json.encode(manifest))
