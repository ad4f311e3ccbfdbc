"""Client for the image model, local or remote. Converts its output tensors to queries and embeddings."""

from collections.abc import Callable, Mapping, Sequence
from itertools import batched
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from tocsin_models.imaging.embeddings import (
    Embedding,
    EmbeddingSpace,
    Prompts,
    Query,
    Refusal,
    compute_logits,
    compute_unit_mean,
)
from tocsin_models.imaging.heatmap import SimilarityMap, compute_similarity_map
from tocsin_models.imaging.input_check_result import InputCheckResult
from tocsin_models.imaging.preprocessing import PreparedImage
from tocsin_schemas.tensors import MAX_REQUEST_ROWS, PHRASE_BYTES, Tensors, pack_rows, unpack_rows


class PromptEmbeddings(NamedTuple):
    space: EmbeddingSpace
    queries: dict[str, Query]
    """Omits each name that has no prompt that the model can assess."""
    refusals: dict[str, Refusal]
    """For each omitted name, the refusal of its first prompt."""
    ignored_prompts: dict[str, list[Refusal]]
    """For a name in `queries`, the prompts that were left out of it."""

    def compute_logits(self, embedding: Embedding) -> dict[str, float]:
        return dict(
            zip(self.queries, compute_logits(embedding, list(self.queries.values()), self.space).tolist(), strict=True)
        )

    def compute_similarity_map(self, embedding: Embedding, name: str) -> SimilarityMap:
        return compute_similarity_map(embedding, self.queries[name], self.space)


class EmbeddedImage(NamedTuple):
    embedding: Embedding
    input_check: InputCheckResult


class ImageClient:
    def __init__(
        self, call_model: Callable[[Tensors], Tensors], create_replaced_error: Callable[[], Exception] = RuntimeError
    ) -> None:
        """`create_replaced_error` builds the exception for a response from another model than the expected one."""
        self._model, self._create_replaced_error = call_model, create_replaced_error

    def _call_model(self, inputs: Tensors, expected_space: EmbeddingSpace | None) -> tuple[EmbeddingSpace, Tensors]:
        outputs = self._model(inputs)
        space = msgspec.json.decode(unpack_rows(outputs["space"])[0], type=EmbeddingSpace)
        if expected_space not in (None, space):
            raise self._create_replaced_error()
        return space, outputs

    def _embed_texts(self, texts: Sequence[str]) -> tuple[EmbeddingSpace, Tensors, dict[str, Refusal]]:
        phrases = {text: text.encode(errors="replace") for text in texts}
        refusals = {
            text: Refusal(text, f"it is longer than {PHRASE_BYTES} bytes", [])
            for text, phrase in phrases.items()
            if len(phrase) > PHRASE_BYTES
        }
        space, vectors = None, Tensors()
        for batch in batched(list(phrases) or [""], MAX_REQUEST_ROWS):
            rows = pack_rows([b"" if text in refusals else phrases.get(text, b"") for text in batch], PHRASE_BYTES)
            space, outputs = self._call_model({"phrase": rows}, space)
            vectors.update(zip(batch, outputs["prompt"], strict=True))
            for text, encoded in zip(batch, unpack_rows(outputs["refusal"]), strict=True):
                if refusal := msgspec.json.decode(encoded, type=Refusal | None):
                    refusals.setdefault(text, replace(refusal, phrase=text))
        assert space
        return space, vectors, refusals

    def embed_prompts(self, prompts: Mapping[str, Prompts]) -> PromptEmbeddings:
        """Embed `prompts`. The result's `space` identifies the served model and its input geometry."""
        texts = sorted({text for prompt_set in prompts.values() for text in (*prompt_set.present, *prompt_set.absent)})
        space, vectors, refusals = self._embed_texts(texts)
        result = PromptEmbeddings(space, {}, {}, {})
        for name, (present, absent, is_negated) in prompts.items():
            refused = [refusals[text] for text in present if text in refusals]
            if len(refused) == len(present):
                result.refusals[name] = refused[0]
                continue
            if refused:
                result.ignored_prompts[name] = refused
            excluded_texts = {f"no {refusal.phrase}" for refusal in refused}
            result.queries[name] = Query(
                compute_unit_mean(np.stack([vectors[text] for text in present if text not in refusals])),
                compute_unit_mean(
                    np.stack(
                        [vectors[text] for text in [text for text in absent if text not in excluded_texts] or absent]
                    )
                ),
                is_negated,
            )
        return result

    def embed_images(self, images: Sequence[PreparedImage], space: EmbeddingSpace) -> list[EmbeddedImage]:
        results = []
        for batch in batched(images, MAX_REQUEST_ROWS):
            inputs: Tensors = {
                "pixels": np.stack([image.pixels for image in batch]),
                "thumbnails": np.stack([image.thumbnail for image in batch]),
            }
            _, outputs = self._call_model(inputs, space)
            rows = zip(batch, outputs["pooled"], outputs["patches"], outputs["verdict"], strict=True)
            results += [
                EmbeddedImage(Embedding.from_quantized(pooled, patches, image.frame), InputCheckResult(verdict))
                for image, pooled, patches, (verdict,) in rows
            ]
        return results
