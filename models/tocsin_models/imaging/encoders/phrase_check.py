"""Refuses the phrases that a model from `tocsin train imaging` cannot assess, and names the nearest that it can."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tocsin_models.imaging.embeddings import Refusal
from tocsin_models.imaging.language.captions import get_known_labels, select_topics
from tocsin_models.imaging.language.negation import strip_negation
from tocsin_models.imaging.language.vocabulary import MISLEADING_WORDINGS, PhraseMatcher, Vocabulary

_NEAREST_COUNT = 3
_SAME_TEXT_COSINE = 0.995


class PhraseCheck:
    def __init__(
        self,
        vocabulary: Vocabulary | None,
        term_embeddings: NDArray[np.float32],
        embed_sentences: Callable[[Sequence[str]], NDArray[np.float32]],
    ) -> None:
        """A weights file of release 0.1.0 has no `vocabulary`, only `term_embeddings` from `embed_sentences`."""
        self._term_embeddings, self._embed_sentences = term_embeddings, embed_sentences
        self._matcher = PhraseMatcher(vocabulary or self._recover_vocabulary())

    def _select_embedded_terms(self, phrases: Sequence[str]) -> set[str]:
        phrases = [phrase for phrase in phrases if not any(wording in phrase for wording in MISLEADING_WORDINGS)]
        if not phrases or not len(self._term_embeddings):
            return set()
        cosines = (self._embed_sentences(phrases) @ self._term_embeddings.T).max(1).tolist()
        return {phrase for phrase, cosine in zip(phrases, cosines, strict=True) if cosine >= _SAME_TEXT_COSINE}

    def _recover_vocabulary(self) -> Vocabulary:
        topics = select_topics(get_known_labels(), MISLEADING_WORDINGS)
        names = self._select_embedded_terms([topic.wordings[0] for topic in topics])
        return Vocabulary({topic.wordings[0]: list(topic.wordings) for topic in topics if topic.wordings[0] in names})

    @cached_property
    def _known_phrase_embeddings(self) -> NDArray[np.float32]:
        return self._embed_sentences(list(self._matcher.findings_by_phrase))

    def _find_nearest(self, phrase: str) -> list[str]:
        if not (findings_by_phrase := self._matcher.findings_by_phrase):
            return []
        cosines = self._known_phrase_embeddings @ self._embed_sentences([phrase])[0]
        findings = list(findings_by_phrase.values())
        return list(dict.fromkeys(findings[index] for index in (-cosines).argsort().tolist()))[:_NEAREST_COUNT]

    def find_refusals(self, texts: Sequence[str]) -> list[Refusal]:
        reasons = {text: reason for text in texts if (reason := self._matcher.get_refusal_reason(text))}
        phrases = {text: strip_negation(text) or text for text in reasons}
        known_phrases = self._select_embedded_terms(list(phrases.values()))
        return [
            Refusal(text, reasons[text], self._find_nearest(phrase))
            for text, phrase in phrases.items()
            if phrase not in known_phrases
        ]
