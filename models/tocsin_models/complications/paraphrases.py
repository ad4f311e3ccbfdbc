"""Finds the phrases whose embedding is close to a site's own term, such as "perforated bowel"."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch.nn.functional import normalize

from tocsin_models.common.backbones import TextBackbone, TextTensorCache
from tocsin_models.notes.sentences import extract_phrases

Span = tuple[int, int]
Prompt = tuple[str, str, float]
"""A condition, one of its terms, and the minimum cosine similarity of a match."""

_MAX_ENCODED_PHRASES = 32
_MIN_STATIC_SIMILARITY = 0.45


class ParaphraseMatcher:
    """Encoding every phrase of a note takes seconds, so mean word vectors select the few that are encoded."""

    def __init__(self, backbone: TextBackbone) -> None:
        self._backbone = backbone
        self._word_vectors = TextTensorCache(self._sum_token_vectors, 50_000)

    def _sum_token_vectors(self, words: list[str]) -> torch.Tensor:
        ids, mask = self._backbone.tokenize(words)
        # Exclude the first and the last token, which are the same in every text.
        is_content = mask & mask.roll(-1, 1)
        is_content[:, [0, -1]] = False
        return (self._backbone.word_embeddings[ids] * is_content.unsqueeze(-1)).sum(1)

    def _compute_static_vectors(self, phrases: Sequence[str]) -> torch.Tensor:
        words = [phrase.split() for phrase in phrases]
        word_indices = {word: index for index, word in enumerate(dict.fromkeys(" ".join(phrases).split()))}
        vectors = torch.stack(self._word_vectors(list(word_indices))).cpu()
        indices = torch.tensor([word_indices[word] for phrase in words for word in phrase])
        offsets = torch.tensor(np.cumsum([0, *map(len, words[:-1])]))
        return normalize(torch.nn.functional.embedding_bag(indices, vectors, offsets, mode="sum"), dim=-1)

    def find_matches(self, texts: Sequence[str], prompts: Sequence[Prompt]) -> Iterator[tuple[int, str, Span]]:
        """Yield the index in `texts`, the condition and the span of each match, the most similar first."""
        occurrences: dict[str, list[tuple[int, Span]]] = {}
        for index, text in enumerate(texts):
            for phrase in extract_phrases(text):
                occurrences.setdefault(phrase.text, []).append((index, (phrase.start, phrase.end)))
        if not occurrences:
            return
        phrases, terms = list(occurrences), [term for _, term, _ in prompts]
        closeness = (self._compute_static_vectors(phrases) @ self._compute_static_vectors(terms).T).amax(1)
        values, indices = closeness.topk(min(len(phrases), _MAX_ENCODED_PHRASES))
        if not (phrases := [phrases[index] for index in indices[values >= _MIN_STATIC_SIMILARITY]]):
            return
        # Round before comparing, so that a phrase identical to a term reaches a threshold of 1.
        similarity = (self._backbone(phrases) @ self._backbone(terms).T).cpu().numpy().astype(float).round(3)
        matches = np.argwhere(similarity >= [threshold for *_, threshold in prompts])
        for row, column in sorted(matches.tolist(), key=lambda match: -similarity[*match]):
            yield from ((index, prompts[column][0], span) for index, span in occurrences[phrases[row]])
