"""A CheXzero checkpoint: CLIP's ViT-B/32 in OpenAI's layout, with the paper's own preprocessing."""

from collections.abc import Iterator
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional
from transformers import CLIPConfig, CLIPModel, CLIPTokenizer

from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.hub import load_tensors, read_tensors
from tocsin_models.common.weights import compute_network_digest
from tocsin_models.imaging.embeddings import EmbeddingSpace
from tocsin_models.imaging.encoders.clip import ContrastiveEncoder, load_tokenizer
from tocsin_models.imaging.preprocessing import Geometry

WEIGHTS_FILE = "chexzero.safetensors"
_TOKENIZER = "openai/clip-vit-base-patch32"
_GEOMETRY = Geometry(320, "pad", resample=Image.Resampling.LANCZOS)
_MEAN, _STD = 101.48761 / 255, 83.43944 / 255
_HEAD_WIDTH = 64
_KEY_REPLACEMENTS = (
    ("visual.transformer.resblocks.", "vision_model.encoder.layers."),
    ("transformer.resblocks.", "text_model.encoder.layers."),
    ("visual.class_embedding", "vision_model.embeddings.class_embedding"),
    ("visual.positional_embedding", "vision_model.embeddings.position_embedding.weight"),
    ("visual.conv1.", "vision_model.embeddings.patch_embedding."),
    ("visual.ln_pre.", "vision_model.pre_layrnorm."),
    ("visual.ln_post.", "vision_model.post_layernorm."),
    ("positional_embedding", "text_model.embeddings.position_embedding.weight"),
    ("token_embedding.", "text_model.embeddings.token_embedding."),
    ("ln_final.", "text_model.final_layer_norm."),
    (".ln_", ".layer_norm"),
    (".attn.", ".self_attn."),
    (".c_fc.", ".fc1."),
    (".c_proj.", ".fc2."),
)
_TRANSPOSED_KEYS = {"visual.proj": "visual_projection.weight", "text_projection": "text_projection.weight"}


def _convert_tensors(tensors: dict[str, torch.Tensor]) -> Iterator[tuple[str, torch.Tensor]]:
    for name, tensor in tensors.items():
        if name in _TRANSPOSED_KEYS:
            yield _TRANSPOSED_KEYS[name], tensor.T.contiguous()
            continue
        for openai_key, transformers_key in _KEY_REPLACEMENTS:
            name = name.replace(openai_key, transformers_key)
        if "in_proj_" in name:
            yield from (
                (name.replace("in_proj_", f"{projection}_proj."), chunk)
                for projection, chunk in zip("qkv", tensor.chunk(3), strict=True)
            )
        elif name not in ("input_resolution", "context_length", "vocab_size"):
            yield name, tensor


def _infer_config(tensors: dict[str, torch.Tensor]) -> CLIPConfig:
    def infer_backbone_config(prefix: str, width: int) -> dict[str, int]:
        layer_count = sum(name.startswith(prefix) and name.endswith(".ln_1.weight") for name in tensors)
        head_count = width // _HEAD_WIDTH
        return {
            "hidden_size": width,
            "intermediate_size": 4 * width,
            "num_hidden_layers": layer_count,
            "num_attention_heads": head_count,
        }

    width, _, patch_size, _ = tensors["visual.conv1.weight"].shape
    side = patch_size * round((len(tensors["visual.positional_embedding"]) - 1) ** 0.5)
    context_length, text_width = tensors["positional_embedding"].shape
    return CLIPConfig(
        vision_config={**infer_backbone_config("visual.", width), "patch_size": patch_size, "image_size": side},
        text_config={**infer_backbone_config("transformer.", text_width), "max_position_embeddings": context_length},
        projection_dim=tensors["visual.proj"].shape[1],
    )


class ChexzeroEncoder(ContrastiveEncoder):
    def __init__(self, checkpoint: Path) -> None:
        """Load CLIP's tokenizer from the directory of `checkpoint` if it is there, and otherwise from the hub."""
        self._checkpoint = checkpoint
        tensors = {name.removeprefix("module."): tensor for name, tensor in read_tensors(checkpoint).items()}
        try:
            config = _infer_config(tensors)
        except KeyError:
            raise ModelInputError(f"{checkpoint} is not a CLIP vision transformer in OpenAI's layout") from None
        network = load_tensors(lambda: CLIPModel(config), dict(_convert_tensors(tensors)), checkpoint)
        # The paper applies the softmax to unscaled cosine similarities.
        self.space = EmbeddingSpace(f"chexzero-{compute_network_digest(network)}", _GEOMETRY, scale=1)
        has_local_tokenizer = any((checkpoint.parent / name).exists() for name in ("tokenizer.json", "vocab.json"))
        super().__init__(
            network,
            load_tokenizer(str(checkpoint.parent) if has_local_tokenizer else _TOKENIZER, CLIPTokenizer),
            [_MEAN] * 3,
            [_STD] * 3,
        )

    def _normalize_pixels(self, pixels: torch.Tensor) -> torch.Tensor:
        side = self._network.config.vision_config.image_size
        return functional.interpolate(super()._normalize_pixels(pixels), side, mode="bicubic")

    def save(self, directory: Path) -> None:
        self._tokenizer.save_pretrained(directory)
        save_file(
            {name: tensor.contiguous() for name, tensor in read_tensors(self._checkpoint).items()},
            directory / WEIGHTS_FILE,
        )
