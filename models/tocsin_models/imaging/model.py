"""The image model on torch."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import interpolate, pad

from tocsin_models.common.backbones import TextTensorCache
from tocsin_models.common.config import ModelSources
from tocsin_models.common.weights import get_half_dtype, has_native_half_precision, select_device
from tocsin_models.imaging.embeddings import Refusal
from tocsin_models.imaging.encoders.base import Encoder
from tocsin_models.imaging.encoders.registry import load_encoder
from tocsin_models.imaging.input_check import InputCheckNetwork
from tocsin_models.imaging.tensor_function import ImageOutputs, ImagingFunction, get_input_sides
from tocsin_schemas.tensors import GPU_BATCH_ROWS

_MAX_HALF_PRECISION_ERROR = 0.02
"""L2 error of the pooled unit vector. A third of this changes about 3 decisions in 1,000."""
_GRAPH_ROW_STEP = 8
"""Each batch size needs a CUDA graph of its own, so a batch is padded to a multiple of this."""


class ImageNetwork(torch.nn.Module):
    """Everything that is computed for an image, as one graph to compile or export. Returns `ImageOutputs`' fields."""

    def __init__(self, encoder: Encoder, input_check: InputCheckNetwork) -> None:
        super().__init__()
        self._encoder, self._input_check = encoder, input_check

    def forward(self, pixels: torch.Tensor, thumbnails: torch.Tensor) -> tuple[torch.Tensor, ...]:
        pooled, patches = self._encoder.embed_images(pixels)
        largest = patches.abs().amax(-1, keepdim=True)
        # int8 has no NaN, so an overflow in a patch is reported in the pooled vector.
        pooled = torch.where(patches.sum((1, 2))[:, None].isfinite(), pooled, torch.nan)
        quantized = (patches * (127 / largest)).round().to(torch.int8)
        return pooled.half(), quantized, self._input_check.compute_pose_probabilities(thumbnails)


def build_probe_images(image_count: int, side_px: int) -> torch.Tensor:
    noise = torch.rand(image_count, 1, 12, 12, generator=torch.Generator().manual_seed(0))
    return (255 * interpolate(noise, side_px, mode="bilinear")[:, 0]).byte()


@torch.no_grad()
def _load_with_checked_precision(sources: ModelSources) -> tuple[Encoder, torch.dtype]:
    """Load the encoder, in half precision if a synthetic image's error is within `_MAX_HALF_PRECISION_ERROR`."""
    encoder = load_encoder(sources)
    if sources.precision != "auto" or not has_native_half_precision():
        return encoder, torch.float32
    probe_image = build_probe_images(1, encoder.space.geometry.side)
    expected = encoder.embed_images(probe_image).pooled
    encoder.enable_half_precision()
    if (encoder.embed_images(probe_image).pooled - expected).norm() <= _MAX_HALF_PRECISION_ERROR:
        return encoder, get_half_dtype()
    return load_encoder(sources), torch.float32


class ImagingModel(ImagingFunction):
    def __init__(self, sources: ModelSources) -> None:
        self._sources, self._device = sources, select_device()
        self._input_check = InputCheckNetwork.load(sources.film_gate).to(self._device)
        self._set_encoder(*_load_with_checked_precision(sources))
        self._prompt_cache = TextTensorCache(self._encoder.embed_texts, 10_000)
        self.space = self._encoder.space

    def _set_encoder(self, encoder: Encoder, dtype: torch.dtype) -> None:
        self._encoder, self._dtype, self._row_step = encoder, dtype, 1
        self._network: Callable[..., tuple[torch.Tensor, ...]] = ImageNetwork(encoder, self._input_check)

    def compile_network(self) -> None:
        """Stays uncompiled if that fails, as it does without a C compiler, or if it changes a probe image's vector."""
        probes = [build_probe_images(2, side).numpy() for side in get_input_sides(self.space).values()]
        expected = self.embed_images(*probes).pooled
        self._network, self._row_step = torch.compile(self._network, mode="reduce-overhead"), _GRAPH_ROW_STEP
        try:
            for image_count in range(GPU_BATCH_ROWS, 0, -_GRAPH_ROW_STEP):
                # The first call of a size runs it, and the second records its graph.
                for _ in range(2):
                    self(self.build_blank_images(image_count))
            error = np.linalg.norm(self.embed_images(*probes).pooled - expected, axis=1).max()
            if error > _MAX_HALF_PRECISION_ERROR:
                raise FloatingPointError(f"it moves a unit vector by {error:.3f}")
        except Exception as cause:
            warnings.warn(f"the image network is not compiled: {cause}", stacklevel=1)
            self._set_encoder(self._encoder, self._dtype)

    def warm_up(self) -> None:
        if self._device.type == "cuda":
            self.compile_network()
        super().warm_up()

    def _run_batch(self, *arrays: NDArray[np.uint8]) -> list[NDArray[np.generic]]:
        row_count = len(arrays[0])
        padding = (0, 0, 0, 0, 0, -row_count % self._row_step)
        inputs = [pad(torch.tensor(array, device=self._device), padding) for array in arrays]
        for tensor in inputs if self._row_step > 1 else ():
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        return [output[:row_count].cpu().numpy() for output in self._network(*inputs)]

    @torch.inference_mode()
    def embed_images(self, pixels: NDArray[np.uint8], thumbnails: NDArray[np.uint8]) -> ImageOutputs:
        # On a CPU, batching only evicts the activations from the cache.
        batch_size = GPU_BATCH_ROWS if self._device.type == "cuda" else 1
        batches = [
            self._run_batch(pixels[start : start + batch_size], thumbnails[start : start + batch_size])
            for start in range(0, len(pixels), batch_size)
        ]
        outputs = ImageOutputs(*map(np.concatenate, zip(*batches, strict=True)))
        if self._dtype == torch.float32 or np.isfinite(outputs.pooled).all():
            return outputs
        # A real image can overflow float16 although the probe image did not.
        self._set_encoder(load_encoder(self._sources), torch.float32)
        return self.embed_images(pixels, thumbnails)

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return torch.stack(self._prompt_cache(texts)).cpu().numpy()

    @torch.inference_mode()
    def find_refusals(self, texts: Sequence[str]) -> list[Refusal]:
        return self._encoder.find_refusals(texts)

    def get_runtime(self) -> tuple[str, str]:
        return self._device.type, str(self._dtype).removeprefix("torch.")
