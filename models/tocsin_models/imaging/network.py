"""The trained heads, which project image patches and text into a joint embedding space."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

_COMPONENT_COUNT = 384
_WIDTH = 192
_JOINT_DIMENSION = 128


class ImageVectors(NamedTuple):
    pooled: torch.Tensor
    patches: torch.Tensor


def _drop_channels(values: torch.Tensor, probability: float, is_training: bool) -> torch.Tensor:
    """Drop the same channels from every patch, because neighbouring patches are redundant."""
    return values * functional.dropout(torch.ones_like(values[:, :1]), probability) if is_training else values


class ImageHead(nn.Module):
    centre: torch.Tensor
    components: torch.Tensor

    def __init__(self, feature_count: int, side: int) -> None:
        super().__init__()
        self.side = side
        self.register_buffer("centre", torch.zeros(feature_count))
        self.register_buffer("components", torch.zeros(feature_count, min(feature_count, _COMPONENT_COUNT)))
        self.reduce = nn.Linear(self.components.shape[1], _WIDTH)
        self.position = nn.Parameter(torch.zeros(side * side, _WIDTH))
        self.neighbours = nn.Conv2d(_WIDTH, _WIDTH, kernel_size=3, padding=1, groups=_WIDTH)
        self.whole_film = nn.Linear(_WIDTH, _WIDTH)
        self.project = nn.Linear(_WIDTH, _JOINT_DIMENSION)

    def fit_components(self, features: torch.Tensor) -> None:
        """Fit a PCA of the backbone's features, which cuts the cache size and the multiplications to a third."""
        rows = features.flatten(0, 1)
        centre, std = rows.mean(0), rows.std(0).clamp_min(1e-6)
        variances, eigenvectors = torch.linalg.eigh(torch.cov(((rows - centre) / std).T))
        component_count = self.components.shape[1]
        self.centre.copy_(centre)
        self.components.copy_(
            eigenvectors.flip(1)[:, :component_count] / std[:, None] / variances[-component_count:].mean().sqrt()
        )

    def compress_features(self, features: torch.Tensor) -> torch.Tensor:
        return (features - self.centre) @ self.components

    def forward(self, compressed: torch.Tensor) -> ImageVectors:
        hidden = functional.gelu(self.reduce(_drop_channels(compressed, 0.25, self.training)) + self.position)
        grid = hidden.unflatten(1, (self.side, self.side)).permute(0, 3, 1, 2)
        hidden = hidden + self.neighbours(grid).permute(0, 2, 3, 1).flatten(1, 2)
        hidden = hidden + self.whole_film(hidden.mean(1, keepdim=True))
        patches = self.project(_drop_channels(hidden, 0.3, self.training))
        return ImageVectors(functional.normalize(patches.mean(1), dim=-1), functional.normalize(patches, dim=-1))


class TextHead(nn.Module):
    """One attention layer over the backbone's tokens learns what mean pooling loses: negation, side and zone."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.reduce = nn.Sequential(nn.LayerNorm(feature_count), nn.Linear(feature_count, _WIDTH))
        self.attend = nn.TransformerEncoderLayer(_WIDTH, 4, _WIDTH * 2, 0.0, "gelu", batch_first=True, norm_first=True)
        self.project = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _JOINT_DIMENSION))
        self.predict_word = nn.Sequential(nn.Linear(_WIDTH, feature_count), nn.GELU(), nn.LayerNorm(feature_count))

    def encode_tokens(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        reduced = self.reduce(_drop_channels(states, 0.1, self.training))
        tokens: torch.Tensor = self.attend(reduced, src_key_padding_mask=~mask)
        return tokens

    def forward(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        mean = (self.encode_tokens(states, mask) * mask.unsqueeze(-1)).sum(1) / mask.sum(1, keepdim=True)
        return functional.normalize(self.project(mean), dim=-1)


class Heads(nn.Module):
    familiar: torch.Tensor
    """The text backbone's embedding of each term of training, in a weights file of release 0.1.0. Otherwise empty."""

    def __init__(self, film_features: int, side: int, text_features: int, things: int = 0) -> None:
        super().__init__()
        self.shape = {"film_features": film_features, "side": side, "text_features": text_features, "things": things}
        self.register_buffer("familiar", torch.zeros(things, text_features))
        self.film = ImageHead(film_features, side)
        self.text = TextHead(text_features)
        self.log_scale = nn.Parameter(torch.tensor(2.3))

    def compute_patch_logits(self, images: ImageVectors, directions: torch.Tensor) -> torch.Tensor:
        """Return [images, phrases, patches] logits."""
        return directions * self.log_scale.exp() @ images.patches.transpose(1, 2)
