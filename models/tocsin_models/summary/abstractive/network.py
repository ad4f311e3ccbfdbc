"""The pointer network: per decoder step, copy attention over the source, and a gate between copying and T5."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

TOKEN_FEATURE_COUNT = 3
"""Per source token, from its sentence: log topic weight, whether that weight is 0, and log importance."""
_ATTENTION_SIZE = 96


class EncodedSource(NamedTuple):
    ids: torch.Tensor
    attention_mask: torch.Tensor
    states: torch.Tensor
    token_features: torch.Tensor


class Pointer(nn.Module):
    """The names of submodules with parameters are tensor keys in the weights file, so they must not be renamed."""

    def __init__(self, hidden_size: int, coverage: bool, topics: bool) -> None:
        super().__init__()
        self.has_coverage, self.has_topics = coverage, topics
        self.layer_norm, self.dropout = nn.LayerNorm(hidden_size, elementwise_affine=False), nn.Dropout(0.2)
        self.keys = nn.Linear(hidden_size, _ATTENTION_SIZE)
        self.queries = nn.Linear(hidden_size, _ATTENTION_SIZE)
        self.values = nn.Linear(hidden_size + TOKEN_FEATURE_COUNT, 1)
        # Per-step weights of the attention biases: continuing the last one or two tokens, token features, and coverage.
        self.minds = nn.Linear(hidden_size, 2 + TOKEN_FEATURE_COUNT + 1)
        self.gate = nn.Linear(hidden_size, 1)
        self.by_sureness = nn.Linear(3, 1)
        with torch.no_grad():
            self.minds.weight.zero_()
            self.minds.bias.copy_(torch.tensor([3, 3, *[0] * TOKEN_FEATURE_COUNT, -1]))

    def forward(
        self, source: EncodedSource, states: torch.Tensor, output_ids: torch.Tensor, coverage: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        """Attend over `source` for [texts, steps] decoder `states`. `output_ids` has each step's last two tokens.

        Returns per step the attention, the probability of generating instead of copying, and the coverage loss; and
        then the updated coverage.
        """
        encoded, states = self.dropout(self.layer_norm(source.states)), self.dropout(self.layer_norm(states))
        token_features = source.token_features * torch.tensor([self.has_topics] * 2 + [True], device=states.device)
        bias_weights = self.minds(states)
        follows_last_token, follows_second_last_token = (
            output_ids[..., -offset, None] == source.ids.roll(offset, 1)[:, None] for offset in (1, 2)
        )
        scores = (
            self.queries(states) @ self.keys(encoded).mT / _ATTENTION_SIZE**0.5
            + bias_weights[..., 2:-1] @ token_features.mT
        )
        scores = (
            scores
            + bias_weights[..., :1] * follows_last_token
            + bias_weights[..., 1:2] * (follows_last_token & follows_second_last_token)
        )
        step_attention, previous_coverage = [], []
        for score, coverage_weight in zip(
            scores.masked_fill(~source.attention_mask[:, None], -1e4).unbind(1),
            bias_weights[..., -1:].unbind(1),
            strict=True,
        ):
            previous_coverage.append(coverage)
            step_attention.append((score + coverage_weight * coverage if self.has_coverage else score).softmax(-1))
            coverage = coverage + step_attention[-1]
        attention = torch.stack(step_attention, 1)
        coverage_loss = torch.minimum(attention, torch.stack(previous_coverage, 1)).sum(-1) * self.has_coverage
        confidence = torch.stack([attention.amax(-1), (attention * follows_last_token).sum(-1), coverage_loss], -1)
        gate = (
            self.gate(states)
            + attention @ self.values(torch.cat([encoded, token_features], -1))
            + self.by_sureness(4 * confidence)
        )
        return attention, gate[..., 0].sigmoid(), coverage_loss, coverage


def get_trailing_bigrams(output_ids: torch.Tensor) -> torch.Tensor:
    return functional.pad(output_ids, (1, 0)).unfold(1, 2, 1)
