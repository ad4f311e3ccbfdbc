"""The interface of an image and text encoder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import torch

from tocsin_models.imaging.embeddings import EmbeddingSpace, Refusal
from tocsin_models.imaging.network import ImageVectors


class Encoder(Protocol):
    space: EmbeddingSpace

    def find_refusals(self, texts: Sequence[str]) -> list[Refusal]:
        """Return a refusal for each text that the model cannot assess. A published model lists no vocabulary."""
        return []

    def enable_half_precision(self) -> None:
        """Convert the image network to half precision."""

    def embed_images(self, pixels: torch.Tensor) -> ImageVectors:
        """Map uint8 [images, side, side] to unit vectors."""

    def embed_texts(self, texts: Sequence[str]) -> torch.Tensor:
        """Return one vector per text, normalized only if the publisher normalizes before averaging prompts."""

    def save(self, directory: Path) -> None:
        """Write the model to `directory` with safetensors weights, so that it loads offline."""
