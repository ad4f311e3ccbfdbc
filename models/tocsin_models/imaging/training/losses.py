"""The losses of joint training. Truth is 1, 0, or NaN where a report leaves it open."""

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import functional

_MASKED_SHARE = 0.15
_CONTRAST_SCALE = 5.0


def pool(patch_logits: torch.Tensor) -> torch.Tensor:
    """[films, phrases, patches] to [films, phrases], as `space.logits_of` does."""
    return (patch_logits * patch_logits.softmax(-1)).sum(-1)


def _one_way(logits: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    matches = truth.nan_to_num()
    log_shares = logits.masked_fill(truth.isnan(), -1e4).log_softmax(1)
    counts = matches.sum(1)
    return -((log_shares * matches).sum(1) / counts.clamp_min(1)).sum() / (counts > 0).sum().clamp_min(1)


def symmetric_contrast(logits: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Rows pick their columns and columns their rows. Several may match, as two normal films' reports do."""
    return (_one_way(logits, truth) + _one_way(logits.T, truth.T)) / 2


def matching(first: torch.Tensor, second: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    return symmetric_contrast(first @ second.T * _CONTRAST_SCALE, truth)


def pair_choice(logits: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """The softmax over "X" and "no X" has to choose the one that the report says."""
    known = ~truth.isnan()
    return functional.binary_cross_entropy_with_logits(
        logits[known], truth[known], reduction="sum"
    ) / known.sum().clamp_min(1)


def attention_within(patch_logits: torch.Tensor, cover: torch.Tensor) -> torch.Tensor:
    """Summed over pairs [pairs, patches]: the pool has to look at the covered patches."""
    return (patch_logits.logsumexp(1) - patch_logits.masked_fill(~cover, -1e4).logsumexp(1)).sum()


def compute_mean_auroc(logits: torch.Tensor, truth: torch.Tensor) -> float:
    """Average over the columns of [images, phrases] that have both classes. Return 0.5 if none has."""
    areas = [
        roc_auc_score(expected[~expected.isnan()], scores[~expected.isnan()])
        for expected, scores in zip(truth.cpu().T, logits.cpu().T, strict=True)
        if (expected == 0).any() and (expected == 1).any()
    ]
    return float(np.mean(areas)) if areas else 0.5


def hide_tokens(ids: torch.Tensor, mask: torch.Tensor, mask_id: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The ids with some hidden, and which: at least one in each text, and never its opening or closing token."""
    is_word = mask & mask.roll(-1, 1)
    is_word[:, 0] = is_word[:, -1] = False
    draws = torch.rand(ids.shape).to(ids.device).masked_fill(~is_word, 2)
    hidden = is_word & ((draws < _MASKED_SHARE) | (draws == draws.min(1, keepdim=True).values))
    return ids.masked_fill(hidden, mask_id), hidden


def word_loss(logits: torch.Tensor, words: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(logits, words, reduction="sum") / max(len(words), 1)
