"""The frozen T5 backbone of the pointer network."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch.nn.utils.rnn import pad_sequence
from transformers import T5ForConditionalGeneration

from tocsin_models.common.hub import load_pretrained, resolve_file
from tocsin_models.common.weights import compute_network_digest, select_device
from tocsin_models.summary.passages import Passage
from tocsin_models.summary.selection import format_passage
from tocsin_models.summary.topics import TopicWeighting

MAX_SOURCE_WORDS = 220
_MAX_SOURCE_TOKENS = 512


class T5Backbone:
    def __init__(self, source: str) -> None:
        network = load_pretrained(T5ForConditionalGeneration, source)
        self.digest = compute_network_digest(network)
        self.device = select_device()
        self.config = network.config
        self.network = network.to(self.device).requires_grad_(False)
        self.tokenizer = Tokenizer.from_file(str(resolve_file(source, "tokenizer.json")))

    def tokenize_text(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(" ".join(text.split()), add_special_tokens=False).ids)

    def build_input(
        self, scores: Mapping[Passage, float], weighting: TopicWeighting
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the source token ids, and the features of each token."""
        segments = [(self.tokenize_text("summarize:"), (0.0, 0.0, 0.0))]
        for passage, score in scores.items():
            topic_weight = weighting.compute_weight(passage)
            features = (np.log(topic_weight or 1), topic_weight == 0, np.log(10 * score / (topic_weight or 1) + 0.1))
            segments.append((self.tokenize_text(format_passage(passage)), features))
        ids = [token for segment_ids, _ in segments for token in segment_ids][: _MAX_SOURCE_TOKENS - 1]
        token_features = [features for segment_ids, features in segments for _ in segment_ids][: len(ids)]
        return torch.tensor([*ids, self.config.eos_token_id]), torch.tensor(
            [*token_features, segments[0][1]], dtype=torch.float32
        )

    def pad_batch(self, rows: Sequence[torch.Tensor]) -> torch.Tensor:
        return pad_sequence(list(rows), batch_first=True).to(self.device)

    def encode(self, ids: torch.Tensor) -> torch.Tensor:
        states: torch.Tensor = self.network.encoder(input_ids=ids, attention_mask=ids != 0).last_hidden_state
        return states

    def decode(self, ids: torch.Tensor, encoded: torch.Tensor, output_ids: torch.Tensor, cache: Any = None) -> Any:
        return self.network(
            encoder_outputs=(encoded,),
            attention_mask=ids != 0,
            decoder_input_ids=output_ids,
            cache=cache,
            use_cache=True,
            output_hidden_states=True,
        )
