"""Any CLIP or SigLIP model that transformers loads."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from tocsin_models.common.backbones import normalize_to_rgb
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.hub import load_cached_first, load_pretrained, resolve_file
from tocsin_models.common.weights import compute_network_digest, get_half_dtype, select_device
from tocsin_models.imaging.embeddings import EmbeddingSpace
from tocsin_models.imaging.encoders.base import Encoder
from tocsin_models.imaging.network import ImageVectors
from tocsin_models.imaging.preprocessing import Geometry

MODEL_TYPES = ("clip", "siglip")


def load_tokenizer(source: str, tokenizer_class: Any = AutoTokenizer) -> Any:
    # Without its files, AutoTokenizer silently loads an empty vocabulary.
    resolve_file(source, "tokenizer.json", "vocab.json", "spiece.model")
    return load_cached_first(tokenizer_class.from_pretrained, source, trust_remote_code=False)


def _parse_geometry(processor_config: dict[str, Any], side: int, is_clip: bool) -> Geometry:
    size, resample = processor_config.get("size", side), processor_config.get("resample", 3)
    shortest_edge = size.get("shortest_edge") if isinstance(size, dict) else size if is_clip else None
    return Geometry(side, "crop" if shortest_edge else "squash", shortest_edge, resample)


class ContrastiveEncoder(Encoder):
    """Runs a transformers CLIP or SigLIP network."""

    def __init__(self, network: Any, tokenizer: Any, mean: Sequence[float], std: Sequence[float]) -> None:
        self._device = select_device()
        self._network = network.to(self._device)
        self._tokenizer, self._mean, self._std = tokenizer, mean, std
        self._is_clip = network.config.model_type == "clip"

    def _normalize_pixels(self, pixels: torch.Tensor) -> torch.Tensor:
        return normalize_to_rgb(pixels, self._network.vision_model, self._mean, self._std)

    def enable_half_precision(self) -> None:
        self._network.vision_model.to(get_half_dtype())

    def embed_images(self, pixels: torch.Tensor) -> ImageVectors:
        """Patch tokens pass through the same final layers as the pooled output."""
        vision = self._network.vision_model
        output = vision(pixel_values=self._normalize_pixels(pixels))
        pooled, tokens = output.pooler_output, output.last_hidden_state
        if self._is_clip:
            pooled, patches = (
                self._network.visual_projection(hidden.float())
                for hidden in (pooled, vision.post_layernorm(tokens[:, 1:]))
            )
        else:
            patches = vision.head(tokens.flatten(0, 1).unsqueeze(1)).unflatten(0, tokens.shape[:2])
        return ImageVectors(*(functional.normalize(vectors.float(), dim=-1) for vectors in (pooled, patches)))

    def embed_texts(self, texts: Sequence[str]) -> torch.Tensor:
        # SigLIP reads the last position, and was trained on padded text with no mask.
        max_length = self._network.config.text_config.max_position_embeddings
        padding = "longest" if self._is_clip else "max_length"
        ids = self._tokenizer(list(texts), padding=padding, truncation=True, max_length=max_length, return_tensors="pt")
        pooled = self._network.text_model(input_ids=ids["input_ids"].to(self._device)).pooler_output
        return functional.normalize(self._network.text_projection(pooled) if self._is_clip else pooled, dim=-1)


class ClipEncoder(ContrastiveEncoder):
    def __init__(self, source: str) -> None:
        network = load_pretrained(AutoModel, source)
        self._processor_config_path = resolve_file(source, "preprocessor_config.json", "processor_config.json")
        processor_config = json.loads(self._processor_config_path.read_bytes())
        processor_config = processor_config.get("image_processor", processor_config)
        if not {"image_mean", "image_std"} <= processor_config.keys():
            raise ModelInputError(f"{self._processor_config_path} must define image_mean and image_std")
        model_type = network.config.model_type
        geometry = _parse_geometry(processor_config, network.config.vision_config.image_size, model_type == "clip")
        self.space = EmbeddingSpace(
            f"{model_type}-{compute_network_digest(network)}", geometry, float(network.logit_scale.detach().exp())
        )
        super().__init__(network, load_tokenizer(source), processor_config["image_mean"], processor_config["image_std"])

    def save(self, directory: Path) -> None:
        self._network.save_pretrained(directory)
        self._tokenizer.save_pretrained(directory)
        shutil.copyfile(self._processor_config_path, directory / self._processor_config_path.name)
