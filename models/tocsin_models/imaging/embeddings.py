"""Computes scores from embeddings, for every model. Needs neither the image nor torch."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tocsin_models.imaging.language.negation import strip_negation
from tocsin_models.imaging.preprocessing import Frame, Geometry


class EmbeddingSpace(Struct, frozen=True):
    version: str
    geometry: Geometry
    scale: float
    """The factor applied to similarities before the softmax."""
    pooling: Literal["whole", "patches"] = "whole"
    """Whether the prompt pair is compared with the pooled image vector or with each patch vector."""
    smoothing_patches: float = 1.5


class Prompts(NamedTuple):
    present: tuple[str, ...]
    absent: tuple[str, ...]
    is_negated: bool = False
    """True if the original prompts assert that the finding is absent."""

    @classmethod
    def from_phrases(cls, *phrases: str, absent: Sequence[str] = ()) -> "Prompts":
        """Normalize `phrases`. Without `absent`, each phrase "X" is paired with "no X"."""
        texts = [" ".join(phrase.lower().split()).rstrip(".!?") or phrase for phrase in phrases]
        if absent:
            return cls(tuple(texts), tuple(" ".join(text.lower().split()) for text in absent))
        denied_findings = tuple(filter(None, map(strip_negation, texts)))
        is_negated = len(denied_findings) == len(texts)
        present = denied_findings if is_negated else tuple(texts)
        return cls(present, tuple(f"no {text}" for text in present), is_negated)


class Query(NamedTuple):
    present: NDArray[np.float32]
    absent: NDArray[np.float32]
    is_negated: bool = False


class Refusal(Struct, frozen=True):
    """Why the model cannot assess a phrase."""

    phrase: str
    reason: str
    nearest: list[str]
    """Findings that it can assess, the most similar first."""

    def format_message(self) -> str:
        suggestion = f"; the nearest known findings are {', '.join(self.nearest)}" if self.nearest else ""
        return f'"{self.phrase}" cannot be assessed: {self.reason}{suggestion}'


def compute_unit_mean(vectors: NDArray[Any]) -> NDArray[np.float32]:
    mean = vectors.mean(0)
    return np.asarray(mean / np.linalg.norm(mean), dtype=np.float32)


class _PackedEmbedding(Struct, array_like=True):
    frame: Frame
    dimension: int
    vectors: bytes
    """float16: the pooled vector, and in an embedding of release 0.1.0 also the patch vectors."""
    quantized_patches: bytes = b""


class Embedding(NamedTuple):
    """One image's vectors. The model returns the patches in the stored precision, so storing changes no score."""

    vectors: NDArray[np.float16]
    """Row 0 is the pooled vector, and the other rows are the patch vectors."""
    frame: Frame
    quantized_patches: bytes = b""
    """The patch vectors as the model returned them, in int8. They need no scale, because each has unit length."""

    @classmethod
    def from_quantized(cls, pooled: NDArray[Any], patches: NDArray[np.int8], frame: Frame) -> "Embedding":
        values = patches.astype(np.float32)
        values /= np.sqrt(np.einsum("ij,ij->i", values, values))[:, None]
        return cls(np.vstack([pooled, values], dtype=np.float16), frame, patches.tobytes())

    def pack(self) -> bytes:
        vectors = (self.vectors[:1] if self.quantized_patches else self.vectors).astype("<f2")
        packed = _PackedEmbedding(self.frame, vectors.shape[1], vectors.tobytes(), self.quantized_patches)
        return msgspec.msgpack.encode(packed)

    @classmethod
    def unpack(cls, packed: bytes) -> "Embedding":
        stored = msgspec.msgpack.decode(packed, type=_PackedEmbedding)
        vectors = np.frombuffer(stored.vectors, "<f2").reshape(-1, stored.dimension)
        if not stored.quantized_patches:
            return cls(vectors, stored.frame)
        patches = np.frombuffer(stored.quantized_patches, np.int8).reshape(-1, stored.dimension)
        return cls.from_quantized(vectors, patches, stored.frame)


def compute_logits(embedding: Embedding, queries: Sequence[Query], space: EmbeddingSpace) -> NDArray[np.float64]:
    """Return each prompt pair's logit. Softmax pooling over the patches lets a small finding dominate."""
    if not queries:
        return np.empty(0)
    vectors = embedding.vectors[1:] if space.pooling == "patches" else embedding.vectors[:1]
    directions = np.stack([query.present - query.absent for query in queries], axis=1)
    patch_logits = (vectors.astype(np.float32) @ directions).astype(np.float64) * space.scale
    weights = np.exp(patch_logits - patch_logits.max(0))
    pooled = (patch_logits * weights).sum(0) / weights.sum(0)
    return np.asarray(np.where([query.is_negated for query in queries], -pooled, pooled))


def compute_sigmoid(logits: Any) -> Any:
    return 0.5 + 0.5 * np.tanh(np.divide(logits, 2))
