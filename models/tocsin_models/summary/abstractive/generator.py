"""Generates a summary from a record's top-scoring passages, and drops sentences that they do not support."""

from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path

import torch

from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.weights import load_weights
from tocsin_models.notes.sentences import split_sentences
from tocsin_models.summary.abstractive.backbone import MAX_SOURCE_WORDS, T5Backbone
from tocsin_models.summary.abstractive.faithfulness import FaithfulnessChecker
from tocsin_models.summary.abstractive.network import EncodedSource, Pointer, get_trailing_bigrams
from tocsin_models.summary.lines import build_generated_line
from tocsin_models.summary.passages import Passage
from tocsin_models.summary.selection import select_passages
from tocsin_models.summary.topics import TopicWeighting
from tocsin_schemas.records import Line

Scores = Mapping[Passage, float]
_TOKENS_PER_WORD = 1.7
_BATCH_SIZE = 16


def shortlist_passages(scores: Scores) -> Scores:
    return {passage: scores[passage] for passage in select_passages(scores, MAX_SOURCE_WORDS)}


def filter_supported_sentences(draft: str, passages: Sequence[Passage], word_budget: int) -> tuple[list[Line], int]:
    """Return the distinct supported sentences of `draft` within `word_budget`, and the count of unsupported ones."""
    checker, lines, dropped_count = FaithfulnessChecker(passages), [], 0
    # Require a final period, because generation may have truncated the last sentence.
    for text in dict.fromkeys(sentence.text for sentence in split_sentences(draft) if sentence.text.endswith(".")):
        if not (sources := checker.find_sources(text)):
            dropped_count += 1
        elif (word_count := len(text.split())) <= word_budget:
            lines.append(build_generated_line(text, sources))
            word_budget -= word_count
    return lines, dropped_count


class SummaryGenerator:
    def __init__(self, backbone: T5Backbone, pointer: Pointer, version: str) -> None:
        self._backbone = backbone
        self._pointer = pointer.to(backbone.device).eval()
        self.version = version

    @classmethod
    def load(cls, path: Path, backbone_source: str) -> "SummaryGenerator":
        weights, backbone = load_weights(path), T5Backbone(backbone_source)
        if weights.config.get("tower") != backbone.digest:
            raise ModelInputError(f"{backbone_source} is not the backbone that {path} was trained on")
        pointer = Pointer(backbone.config.d_model, weights.config["coverage"], weights.config["topics"])
        pointer.load_state_dict(weights.tensors)
        return cls(backbone, pointer, weights.digest)

    @torch.no_grad()
    def _generate_batch(self, records: Sequence[tuple[Scores, TopicWeighting]], word_budget: int) -> list[str]:
        backbone, eos_token_id = self._backbone, self._backbone.config.eos_token_id
        ids, token_features = map(
            backbone.pad_batch, zip(*(backbone.build_input(*record) for record in records), strict=True)
        )
        source = EncodedSource(ids, ids != 0, backbone.encode(ids), token_features)
        output_ids = torch.zeros_like(ids[:, :1])
        coverage = torch.zeros_like(token_features[..., 0])
        cache = None
        max_tokens = int(min(word_budget, MAX_SOURCE_WORDS) * _TOKENS_PER_WORD)
        min_tokens = (source.attention_mask.sum(1) * 0.5).clamp(max=0.8 * max_tokens)
        for step in range(max_tokens):
            decoded = backbone.decode(ids, source.states, output_ids[:, -1:], cache)
            attention, generation_probabilities, _, coverage = self._pointer(
                source, decoded.decoder_hidden_states[-1], get_trailing_bigrams(output_ids)[:, -1:], coverage
            )
            probabilities = (generation_probabilities * decoded.logits[:, 0].softmax(-1)).scatter_add(
                1, ids, (1 - generation_probabilities) * attention[:, 0]
            )
            probabilities[:, eos_token_id] *= step >= min_tokens
            token = torch.where(output_ids[:, -1] == eos_token_id, eos_token_id, probabilities.argmax(-1))
            output_ids, cache = torch.cat([output_ids, token[:, None]], 1), decoded.cache
            if (token == eos_token_id).all():
                break
        return list(backbone.tokenizer.decode_batch(output_ids.tolist()))

    def generate_drafts(self, records: Sequence[tuple[Scores, TopicWeighting]], word_budget: int) -> list[str]:
        """Generate one draft per shortlisted record, without the faithfulness check."""
        return [text for batch in batched(records, _BATCH_SIZE) for text in self._generate_batch(batch, word_budget)]

    def generate_lines(self, scores: Scores, weighting: TopicWeighting, word_budget: int) -> tuple[list[Line], int]:
        if word_budget <= 0 or not (shortlist := shortlist_passages(scores)):
            return [], 0
        return filter_supported_sentences(
            self.generate_drafts([(shortlist, weighting)], word_budget)[0], list(shortlist), word_budget
        )
