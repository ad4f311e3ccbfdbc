"""BioViL-T, from the publisher's files: a ResNet-50 and CXR-BERT, each projected to 128 dimensions.

Only the single-image path is built. Change since a prior is computed from scores, as for every model.
"""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import BertWordPieceTokenizer, Regex, normalizers
from torch import nn
from torch.nn import functional
from transformers import BertConfig, BertModel, ResNetConfig, ResNetModel

from tocsin_models.common.backbones import normalize_to_rgb
from tocsin_models.common.half_precision import convert_resnet
from tocsin_models.common.hub import load_renamed_tensors, read_tensors, resolve_file
from tocsin_models.common.weights import compute_network_digest, select_device
from tocsin_models.imaging.embeddings import EmbeddingSpace
from tocsin_models.imaging.encoders.base import Encoder
from tocsin_models.imaging.network import ImageVectors
from tocsin_models.imaging.preprocessing import Geometry

NAME = "microsoft/BiomedVLP-BioViL-T"
MODEL_TYPE = "cxr-bert"
_REVISION = "v1.0"
_IMAGE_FILE = "biovil_t_image_model_proj_size_128"
_GEOMETRY = Geometry(448, "crop", 512)
_BLOCK_PATTERN = r"^encoder\.encoder\.layer(\d)\.(\d+)\."
_SUBMODULE_NAMES = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}


def _map_image_key(name: str) -> str | None:
    if name.startswith(("encoder.vit_pooler.", "encoder.encoder.fc.")):
        return None
    if block := re.match(_BLOCK_PATTERN + r"(?:(conv|bn)(\d)|downsample\.(\d))\.(.*)", name):
        stage, block_index, kind, layer, shortcut, suffix = block.groups()
        submodule = (
            f"shortcut.{_SUBMODULE_NAMES[shortcut]}" if shortcut else f"layer.{int(layer) - 1}.{_SUBMODULE_NAMES[kind]}"
        )
        return f"trunk.encoder.stages.{int(stage) - 1}.layers.{block_index}.{submodule}.{suffix}"
    if stem := re.match(r"encoder\.encoder\.(conv|bn)1\.(.*)", name):
        return f"trunk.embedder.embedder.{_SUBMODULE_NAMES[stem[1]]}.{stem[2]}"
    return name.removeprefix("encoder.").replace("projector.model.", "projector.")


def _map_text_key(name: str) -> str | None:
    is_unused = name.startswith(("cls.", "bert.pooler.")) or name.endswith("position_ids")
    return None if is_unused else name.replace("cls_projection_head.", "")


class _ImageNetwork(nn.Module):
    def __init__(self, joint_dimension: int) -> None:
        super().__init__()
        self.trunk = ResNetModel(ResNetConfig())
        self.backbone_to_vit = nn.Conv2d(2048, 256, 1, bias=False)
        self.missing_previous_emb = nn.Parameter(torch.empty(1, 256, 1, 1))
        self.projector = nn.Sequential(
            nn.Conv2d(512, joint_dimension, 1, bias=False),
            nn.BatchNorm2d(joint_dimension),
            nn.ReLU(),
            nn.Conv2d(joint_dimension, joint_dimension, 1),
        )

    def forward(self, rgb: torch.Tensor) -> torch.Tensor:
        static_features = self.backbone_to_vit(
            self.trunk(rgb.contiguous(memory_format=torch.channels_last)).last_hidden_state
        )
        patches: torch.Tensor = self.projector(
            torch.cat([static_features, self.missing_previous_emb.expand_as(static_features)], 1)
        )
        return patches.flatten(2).transpose(1, 2).float()


class _TextNetwork(nn.Module):
    def __init__(self, config: BertConfig, joint_dimension: int) -> None:
        super().__init__()
        self.bert = BertModel(config, add_pooling_layer=False)
        self.dense_to_hidden = nn.Linear(config.hidden_size, joint_dimension)
        self.LayerNorm = nn.LayerNorm(joint_dimension, eps=1e-12)
        self.dense_to_output = nn.Linear(joint_dimension, joint_dimension)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        cls_state = self.bert(input_ids=ids, attention_mask=mask).last_hidden_state[:, 0]
        vectors: torch.Tensor = self.dense_to_output(self.LayerNorm(functional.gelu(self.dense_to_hidden(cls_state))))
        return vectors.float()


class BiovilEncoder(Encoder):
    def __init__(self, source: str) -> None:
        revision = _REVISION if source == NAME else None
        self._config_paths = {
            "config.json": resolve_file(source, "config.json", revision=revision),
            "vocab.txt": resolve_file(source, "vocab.txt", revision=revision),
        }
        self._weight_paths = {
            "model": resolve_file(source, "model.safetensors", "pytorch_model.bin", revision=revision),
            _IMAGE_FILE: resolve_file(source, f"{_IMAGE_FILE}.safetensors", f"{_IMAGE_FILE}.pt", revision=revision),
        }
        config = BertConfig.from_json_file(self._config_paths["config.json"])
        joint_dimension, self._device = getattr(config, "projection_size", 128), select_device()
        self._text_network = load_renamed_tensors(
            lambda: _TextNetwork(config, joint_dimension), self._weight_paths["model"], _map_text_key
        )
        self._image_network = load_renamed_tensors(
            lambda: _ImageNetwork(joint_dimension), self._weight_paths[_IMAGE_FILE], _map_image_key
        )
        self.space = EmbeddingSpace(
            f"biovil-t-{compute_network_digest(self._image_network)}{compute_network_digest(self._text_network)}",
            _GEOMETRY,
            scale=1,
        )
        self._text_network.to(self._device)
        self._image_network.to(self._device).to(memory_format=torch.channels_last)
        self.tokenizer = BertWordPieceTokenizer(str(self._config_paths["vocab.txt"]), lowercase=True)
        # The publisher's code strips final punctuation before it tokenizes.
        self.tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Replace(Regex(r"[!?.]+\z"), ""), self.tokenizer.normalizer]
        )
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(config.max_position_embeddings)

    def enable_half_precision(self) -> None:
        convert_resnet(self._image_network)

    def embed_images(self, pixels: torch.Tensor) -> ImageVectors:
        patches = self._image_network(normalize_to_rgb(pixels, self._image_network, (0, 0, 0), (1, 1, 1)))
        return ImageVectors(functional.normalize(patches.mean(1), dim=-1), functional.normalize(patches, dim=-1))

    def embed_texts(self, texts: Sequence[str]) -> torch.Tensor:
        encodings = self.tokenizer.encode_batch(list(texts))
        ids = torch.tensor([encoding.ids for encoding in encodings], device=self._device)
        return self.embed_tokens(ids, ids.new_tensor([encoding.attention_mask for encoding in encodings]))[0]

    def embed_tokens(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor]:
        return (self._text_network(ids, mask),)

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        for name, path in self._config_paths.items():
            shutil.copyfile(path, directory / name)
        for name, path in self._weight_paths.items():
            tensors = {key: tensor.contiguous().clone() for key, tensor in read_tensors(path).items()}
            save_file(tensors, directory / f"{name}.safetensors")
