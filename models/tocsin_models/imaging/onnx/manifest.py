"""The files of an exported image model."""

from pathlib import Path

from msgspec import Struct

from tocsin_models.imaging.embeddings import EmbeddingSpace
from tocsin_models.imaging.language.vocabulary import Vocabulary

TOKENIZER_FILE = "tokenizer.json"


class Manifest(Struct):
    space: EmbeddingSpace
    vocabulary: Vocabulary | None = None
    term_embeddings: list[list[float]] = []
    """See `PhraseCheck`. A model with neither these nor a vocabulary refuses no phrase."""


def get_graph_path(directory: Path, name: str) -> Path:
    """`name` is `image` or `text`."""
    return directory / f"{name}.onnx"
