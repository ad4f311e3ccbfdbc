"""The note encoder: a hierarchical path over sentences, plus a linear path over the TF-IDF of words and bigrams."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from tocsin_models.risk.note_layers import concatenate_neighbours, normalize_groups, pool_groups
from tocsin_models.risk.note_tokens import TERM_BUCKET_COUNT, WORD_BUCKET_COUNT, NoteBatch, Tokens
from tocsin_models.risk.word_vectors import WORD_VECTOR_SIZE, pretrain_terms

NOTE_EMBEDDING_SIZE = 32
REPLICATION_WEIGHT = 3.0
_SENTENCE_EMBEDDING_SIZE = 128
_PASSAGE_EMBEDDING_SIZE = 32
_WORD_DROPOUT_RATE = 0.3
_SENTENCE_DROPOUT_RATE = 0.2
# Multiplies the linear path's effective learning rate, so that it converges as early as the hierarchical path.
_COEFFICIENT_SCALE = 5.0


class NoteEncoder(nn.Module):
    """Attribute names are tensor keys in the weights file. Call `pretrain` before training."""

    term_weights: torch.Tensor
    word_vectors: torch.Tensor
    head_directions: torch.Tensor
    base_logits: torch.Tensor

    def __init__(self, head_count: int) -> None:
        super().__init__()
        self.register_buffer("term_weights", torch.zeros(TERM_BUCKET_COUNT))
        # The vectors are frozen, which prevents memorizing the few positive cases by their rare words.
        self.register_buffer("word_vectors", torch.zeros(WORD_BUCKET_COUNT, WORD_VECTOR_SIZE, dtype=torch.float16))
        # Each head's logit is a fixed direction of the embedding, along which both paths can be averaged.
        self.register_buffer("head_directions", nn.init.orthogonal_(torch.empty(head_count, NOTE_EMBEDDING_SIZE)))
        self.register_buffer("base_logits", torch.zeros(head_count))
        self.to_sentence = nn.Linear(WORD_VECTOR_SIZE, _SENTENCE_EMBEDDING_SIZE)
        self.over_sentences = nn.Linear(3 * _SENTENCE_EMBEDDING_SIZE, _PASSAGE_EMBEDDING_SIZE)
        self.to_note = nn.Linear(2 * _PASSAGE_EMBEDDING_SIZE, NOTE_EMBEDDING_SIZE)
        self.from_sentence = nn.Linear(_SENTENCE_EMBEDDING_SIZE, head_count)
        self.coefficients = nn.Parameter(torch.zeros(TERM_BUCKET_COUNT, head_count))
        self.intercepts = nn.Parameter(torch.zeros(head_count))
        self._l2_penalty = 0.0

    def pretrain(self, notes_by_patient: Sequence[Sequence[Tokens]], base_rates: torch.Tensor) -> None:
        """Fit the term weights and word vectors to the training notes, and start each head at its base rate."""
        self.term_weights[:], self.word_vectors[:] = pretrain_terms(notes_by_patient)
        self.base_logits[:] = base_rates.nan_to_num().logit(1e-3)
        # A standard normal prior on each coefficient. A patient's notes are not independent samples.
        self._l2_penalty = _COEFFICIENT_SCALE**2 / (2 * len(notes_by_patient))

    def _embed_sentences(self, batch: NoteBatch) -> torch.Tensor:
        weights = functional.dropout(self.term_weights[batch.words], _WORD_DROPOUT_RATE, self.training)
        buckets, indices = batch.words.unique(return_inverse=True)
        word_counts = batch.sentence_indices.bincount()
        sums = functional.embedding_bag(
            indices,
            self.word_vectors.index_select(0, buckets).float(),
            word_counts.cumsum(0) - word_counts,
            mode="sum",
            per_sample_weights=normalize_groups(weights, batch.sentence_indices),
        )
        return functional.dropout(self.to_sentence(sums).relu(), _SENTENCE_DROPOUT_RATE, self.training)

    def _compute_linear_logits(self, batch: NoteBatch) -> torch.Tensor:
        counts = batch.count_terms().tocoo()
        note_indices, terms = torch.from_numpy(counts.row).long(), torch.from_numpy(counts.col).long()
        weights = (1 + torch.from_numpy(counts.data).log()) * self.term_weights[terms]
        # Words and bigrams are normalized separately, because the rarer bigrams would dominate a common norm.
        weights = normalize_groups(weights, 2 * note_indices + (terms >= WORD_BUCKET_COUNT))
        products = self.coefficients.index_select(0, terms) * weights[:, None]
        return _COEFFICIENT_SCALE * self.intercepts.expand(counts.shape[0], -1).index_add(0, note_indices, products)

    def _embed_notes(self, sentences: torch.Tensor, note_indices: torch.Tensor) -> torch.Tensor:
        passages = self.over_sentences(concatenate_neighbours(sentences, note_indices)).tanh()
        pooled = [pool_groups(passages, note_indices, "amax"), pool_groups(passages, note_indices, "mean")]
        embeddings: torch.Tensor = self.to_note(torch.hstack(pooled))
        return embeddings

    def forward(self, notes: Sequence[Tokens]) -> torch.Tensor:
        """Return [notes, NOTE_EMBEDDING_SIZE] embeddings. In evaluation mode, they hold both paths' mean logits."""
        batch = NoteBatch.from_notes(notes)
        embeddings = self._embed_notes(self._embed_sentences(batch), batch.note_indices)
        if self.training:
            # The linear path fits its training notes much better than new ones, so a consumer would overweight it.
            return embeddings
        logit_differences = self._compute_linear_logits(batch) - self.compute_scores(embeddings)
        return embeddings + logit_differences / 2 @ self.head_directions

    def compute_scores(self, embeddings: torch.Tensor) -> torch.Tensor:
        """Return [notes, heads] uncalibrated scores."""
        return embeddings @ self.head_directions.T

    def compute_loss(
        self, notes: Sequence[Tokens], labels: torch.Tensor, replication_weight: float = REPLICATION_WEIGHT
    ) -> torch.Tensor:
        """Return the loss for [notes, heads] `labels`.

        Each path has its own loss, so that they form an ensemble. So does each sentence (target replication).
        """
        batch = NoteBatch.from_notes(notes)
        sentences, note_indices = self._embed_sentences(batch), batch.note_indices
        path_logits = (
            self.compute_scores(self._embed_notes(sentences, note_indices)),
            self._compute_linear_logits(batch),
        )
        sentence_losses = compute_masked_loss(self.base_logits + self.from_sentence(sentences), labels[note_indices])
        losses = replication_weight * pool_groups(sentence_losses, note_indices, "mean")
        for logits in path_logits:
            losses = losses + compute_masked_loss(self.base_logits + logits, labels)
        return losses.sum(1).mean() + self._l2_penalty * self.coefficients.square().sum()


def compute_masked_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the element-wise binary cross-entropy, which is 0 where the label is NaN."""
    return functional.binary_cross_entropy_with_logits(logits, labels.nan_to_num(), reduction="none") * ~labels.isnan()
