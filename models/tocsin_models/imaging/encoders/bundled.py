"""The bundled model, and any that `tocsin train imaging` wrote: two backbones, each with a head."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import msgspec
import torch
from tokenizers import Tokenizer

from tocsin_models.common.backbones import ImageBackbone, TextBackbone, pool_states
from tocsin_models.common.config import ModelSources
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.half_precision import convert_transformer
from tocsin_models.common.weights import load_weights, save_weights
from tocsin_models.imaging.embeddings import EmbeddingSpace, Refusal
from tocsin_models.imaging.encoders.phrase_check import PhraseCheck
from tocsin_models.imaging.language.vocabulary import Vocabulary
from tocsin_models.imaging.network import Heads, ImageVectors
from tocsin_models.imaging.preprocessing import Geometry

HEADS_FILE = "heads.safetensors"
_SMOOTHING_PATCHES = 0.5


def get_geometry(side_px: int) -> Geometry:
    return Geometry(side_px, stretch_first=False)


def load_backbones(directory: Path, sources: ModelSources) -> tuple[ImageBackbone, TextBackbone]:
    """Load each backbone from `directory` if training changed it, and otherwise from `sources`."""
    image_directory, text_directory = directory / "image_tower", directory / "text_tower"
    return (
        ImageBackbone(str(image_directory) if image_directory.is_dir() else sources.image_tower),
        TextBackbone(str(text_directory) if text_directory.is_dir() else sources.text_tower),
    )


class BundledEncoder:
    def __init__(
        self,
        heads: Heads,
        image_backbone: ImageBackbone,
        text_backbone: TextBackbone,
        digest: str = "training",
        vocabulary: Vocabulary | None = None,
    ) -> None:
        """`vocabulary` is None for a weights file of release 0.1.0, which has `heads.familiar` instead."""
        self.vocabulary = vocabulary
        self.heads, self.image_backbone, self.text_backbone = heads, image_backbone, text_backbone
        scale = float(heads.log_scale.detach().exp())
        self.space = EmbeddingSpace(
            f"film-{digest}", get_geometry(image_backbone.side_px), scale, "patches", _SMOOTHING_PATCHES
        )

    @classmethod
    def load(cls, directory: Path, sources: ModelSources) -> "BundledEncoder":
        weights = load_weights(directory / HEADS_FILE)
        image_backbone, text_backbone = load_backbones(directory, sources)
        if weights.config["towers"] != [image_backbone.digest, text_backbone.digest]:
            raise ModelInputError(
                "models.image_tower or models.text_tower is not the backbone that the heads were trained on"
            )
        heads = Heads(**weights.config["shape"])
        heads.load_state_dict(weights.tensors)
        vocabulary = msgspec.convert(weights.config.get("vocabulary"), Vocabulary | None)
        return cls(heads.to(image_backbone.device).eval(), image_backbone, text_backbone, weights.digest, vocabulary)

    def enable_half_precision(self) -> None:
        convert_transformer(self.image_backbone.network)

    def embed_images(self, pixels: torch.Tensor) -> ImageVectors:
        vectors: ImageVectors = self.heads.film(self.heads.film.compress_features(self.image_backbone(pixels)))
        return vectors

    def embed_texts(self, texts: Sequence[str]) -> torch.Tensor:
        return self.embed_tokens(*self.text_backbone.tokenize(texts))[0]

    @property
    def tokenizer(self) -> Tokenizer:
        return self.text_backbone.tokenizer

    def embed_tokens(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the vectors in the joint space, and the backbone's sentence embeddings."""
        states = self.text_backbone.compute_hidden_states(ids, mask)
        return self.heads.text(states, mask), pool_states(states, mask)

    @cached_property
    def _phrase_check(self) -> PhraseCheck:
        return PhraseCheck(
            self.vocabulary, self.heads.familiar.cpu().numpy(), lambda texts: self.text_backbone(texts).cpu().numpy()
        )

    def find_refusals(self, texts: Sequence[str]) -> list[Refusal]:
        return self._phrase_check.find_refusals(texts)

    def save_heads(self, directory: Path) -> None:
        digests = [self.image_backbone.digest, self.text_backbone.digest]
        config = {"shape": self.heads.shape, "towers": digests, "vocabulary": msgspec.to_builtins(self.vocabulary)}
        save_weights(directory / HEADS_FILE, self.heads, config)

    def save(self, directory: Path) -> None:
        self.image_backbone.save(directory / "image_tower")
        self.text_backbone.save(directory / "text_tower")
        self.save_heads(directory)
