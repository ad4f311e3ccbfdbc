"""The classifier of passages: the text backbone with low-rank adapters, which reads a sentence with marked spans."""

import copy
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import nn

from tocsin_models.common.backbones import TextBackbone
from tocsin_models.common.weights import load_weights, save_weights
from tocsin_models.complications.candidates import Candidate
from tocsin_models.complications.paraphrases import Span
from tocsin_models.complications.rules import LABELS
from tocsin_models.notes.sections import SectionKind

_RANK = 16
_ADAPTER_SCALE = 2.0
_BATCH_SIZE = 8
# A long sentence keeps its first tokens, which introduce a list, and the tokens around the span.
_LEADING_TOKENS, _TOKENS_BEFORE_SPAN, _TOKENS_FROM_SPAN = 12, 20, 24
_SECTION_PREFIXES = {
    SectionKind.CONSENT: "risks: ",
    SectionKind.INSTRUCTIONS: "instructions: ",
    SectionKind.CODE_STATUS: "code status: ",
}


class Passage(NamedTuple):
    token_ids: tuple[int, ...]
    """The condition's name, then the sentence."""
    is_marked: tuple[bool, ...]


class _AdaptedLinear(nn.Module):
    def __init__(self, base: nn.Linear) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, _RANK, bias=False)
        self.up = nn.Linear(_RANK, base.out_features)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.base(inputs) + self.up(self.down(inputs) * _ADAPTER_SCALE)
        return outputs

    def merge_weights(self) -> nn.Linear:
        self.base.weight.data += _ADAPTER_SCALE * self.up.weight.data @ self.down.weight.data
        self.base.bias.data += self.up.bias.data
        return self.base


class PassageClassifier(nn.Module):
    def __init__(self, backbone: TextBackbone) -> None:
        super().__init__()
        self._backbone = backbone
        self._tokenizer = Tokenizer.from_str(backbone.tokenizer.to_str())
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        word_embeddings = backbone.word_embeddings
        self.encoder = copy.deepcopy(backbone.network, {id(word_embeddings): word_embeddings})
        for name, layer in list(self.encoder.named_modules()):
            if isinstance(layer, nn.Linear):
                self.encoder.set_submodule(name, _AdaptedLinear(layer))
        self.marker = nn.Parameter(torch.randn(word_embeddings.shape[1]) * 0.02)
        self.head = nn.Linear(2 * self.encoder.config.hidden_size, len(LABELS))
        self.digest = ""
        self.to(backbone.device)

    @classmethod
    def from_file(cls, path: Path, backbone: TextBackbone) -> Self | None:
        """Return None if the adapters in `path` were trained on another backbone."""
        weights = load_weights(path)
        if weights.config.get("backbone") != backbone.digest:
            return None
        classifier = cls(backbone)
        for name, parameter in classifier.get_trained_parameters().items():
            parameter.data.copy_(weights.tensors[name])
        for name, layer in list(classifier.named_modules()):
            if isinstance(layer, _AdaptedLinear):
                classifier.set_submodule(name, layer.merge_weights())
        classifier.digest = weights.digest
        return classifier.eval()

    def get_trained_parameters(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def save_adapters(self, path: Path) -> None:
        tensors = {name: value.detach().cpu().half() for name, value in self.get_trained_parameters().items()}
        save_weights(path, nn.Module(), {"backbone": self._backbone.digest}, tensors)

    def build_passage(self, candidate: Candidate, focus: Span) -> Passage:
        """Mark every span of `candidate`, and shorten its sentence around `focus`."""
        sentence, spans = candidate.sentence, candidate.term_spans + candidate.hint_spans
        prefix = _SECTION_PREFIXES.get(sentence.kind, "")
        name_ids = self._tokenizer.encode(candidate.condition.replace("_", " ")).ids
        encoding = self._tokenizer.encode(prefix + sentence.text, add_special_tokens=False)
        offsets = [start - len(prefix) for start, _ in encoding.offsets]
        focus_index = sum(offset < focus[0] for offset in offsets)
        tokens = [
            (token_id, any(start <= offset < end for start, end in spans))
            for index, (token_id, offset) in enumerate(zip(encoding.ids, offsets, strict=True))
            if index < _LEADING_TOKENS or -_TOKENS_BEFORE_SPAN <= index - focus_index < _TOKENS_FROM_SPAN
        ]
        return Passage(*zip(*((token_id, False) for token_id in name_ids), *tokens, strict=True))

    def forward(self, passages: Sequence[Passage]) -> torch.Tensor:
        """Return the logits of `LABELS`, as [passages, labels]."""
        token_ids, is_marked, is_token = (
            nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(self.marker.device)
            for rows in (*zip(*passages, strict=True), [[1] * len(passage.token_ids) for passage in passages])
        )
        marks = is_marked.unsqueeze(-1).float()
        embeddings = self._backbone.word_embeddings[token_ids] + marks * self.marker
        hidden = self.encoder(inputs_embeds=embeddings, attention_mask=is_token).last_hidden_state
        span_mean = (hidden * marks).sum(1) / marks.sum(1).clamp(min=1)
        logits: torch.Tensor = self.head(torch.cat([hidden[:, 0], span_mean], 1))
        return logits

    @torch.inference_mode()
    def compute_probabilities(self, passages: Sequence[Passage]) -> NDArray[np.float64]:
        probabilities = np.empty((len(passages), len(LABELS)))
        # Each batch is padded to its longest passage.
        order = sorted(range(len(passages)), key=lambda index: len(passages[index].token_ids))
        for indices in batched(order, _BATCH_SIZE):
            probabilities[list(indices)] = self([passages[index] for index in indices]).softmax(1).cpu().numpy()
        return probabilities
