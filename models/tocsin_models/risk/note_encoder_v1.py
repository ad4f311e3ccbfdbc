"""Inference with version 1 of the note encoder, for weights files that contain it. It is no longer trained."""

from collections.abc import Sequence

import torch
from torch import nn

from tocsin_models.risk.note_encoder import NOTE_EMBEDDING_SIZE
from tocsin_models.risk.note_layers import concatenate_neighbours, pool_groups
from tocsin_models.risk.note_tokens import WORD_BUCKET_COUNT, NoteBatch, Tokens

_WORD_EMBEDDING_SIZE = 32
_SENTENCE_EMBEDDING_SIZE = 64


class NoteEncoderV1(nn.Module):
    """A convolution over each sentence's words, then one over the sentences. Attribute names are tensor keys."""

    def __init__(self, head_count: int) -> None:
        super().__init__()
        self.words = nn.Embedding(WORD_BUCKET_COUNT, _WORD_EMBEDDING_SIZE)
        self.over_words = nn.Linear(3 * _WORD_EMBEDDING_SIZE, _SENTENCE_EMBEDDING_SIZE)
        self.over_sentences = nn.Linear(3 * _SENTENCE_EMBEDDING_SIZE, NOTE_EMBEDDING_SIZE)
        # Only training used these two layers, but the files contain their tensors.
        self.from_sentence = nn.Linear(_SENTENCE_EMBEDDING_SIZE, head_count)
        self.from_note = nn.Linear(NOTE_EMBEDDING_SIZE, head_count)

    def forward(self, notes: Sequence[Tokens]) -> torch.Tensor:
        words, sentence_indices, note_indices = NoteBatch.from_notes(notes)
        trigrams = self.over_words(concatenate_neighbours(self.words(words), sentence_indices))
        sentences = pool_groups(trigrams, sentence_indices, "amax").tanh()
        passages = self.over_sentences(concatenate_neighbours(sentences, note_indices))
        return pool_groups(passages, note_indices, "amax").tanh()
