"""Tokenization of notes into hash buckets, which keeps a site's words out of the weights."""

import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from tocsin_models.notes.sentences import split_sentences

WORD_BUCKET_COUNT = 2**15
TERM_BUCKET_COUNT = 2**18
"""A term is a word or a bigram. The word buckets come first."""
_WORD = re.compile(r"[^\W\d_]+|\d")
_SENTENCE_END_TOKEN = 0
_BIGRAM_HASH_MULTIPLIER = 1_000_003

Tokens = NDArray[np.int32]
"""Each word's hash bucket, with an end token after every sentence."""


def tokenize_note(text: str) -> Tokens:
    buckets = []
    for sentence in split_sentences(text):
        if words := _WORD.findall(sentence.text.lower()):
            buckets += [1 + zlib.crc32(word.encode()) % (WORD_BUCKET_COUNT - 1) for word in words]
            buckets.append(_SENTENCE_END_TOKEN)
    return np.array(buckets or [1, _SENTENCE_END_TOKEN], np.int32)


class NoteBatch(NamedTuple):
    """The concatenated words of several notes, so that no computation is spent on padding."""

    words: torch.Tensor
    sentence_indices: torch.Tensor
    """For each word, the index of its sentence."""
    note_indices: torch.Tensor
    """For each sentence, the index of its note."""

    @classmethod
    def from_notes(cls, notes: Sequence[Tokens]) -> "NoteBatch":
        tokens = torch.from_numpy(np.concatenate(notes)).long()
        is_sentence_end = tokens == _SENTENCE_END_TOKEN
        sentence_counts = torch.tensor([np.count_nonzero(note == _SENTENCE_END_TOKEN) for note in notes])
        return cls(
            tokens[~is_sentence_end],
            is_sentence_end.cumsum(0)[~is_sentence_end],
            torch.arange(len(notes)).repeat_interleave(sentence_counts),
        )

    def count_terms(self) -> sparse.csr_array:
        """Return the [notes, TERM_BUCKET_COUNT] counts of words, and of bigrams within a sentence."""
        words, sentence_indices = self.words.numpy(), self.sentence_indices.numpy()
        is_bigram = sentence_indices[1:] == sentence_indices[:-1]
        bigram_hashes = (words[:-1] * _BIGRAM_HASH_MULTIPLIER + words[1:])[is_bigram]
        terms = np.r_[words, WORD_BUCKET_COUNT + bigram_hashes % (TERM_BUCKET_COUNT - WORD_BUCKET_COUNT)]
        rows = self.note_indices.numpy()[np.r_[sentence_indices, sentence_indices[1:][is_bigram]]]
        keys, counts = np.unique(rows * TERM_BUCKET_COUNT + terms, return_counts=True)
        shape = (int(self.note_indices[-1]) + 1, TERM_BUCKET_COUNT)
        return sparse.csr_array((counts.astype(np.float32), np.divmod(keys, TERM_BUCKET_COUNT)), shape)
