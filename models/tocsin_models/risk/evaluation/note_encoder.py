"""Evaluates the note encoder on case reports, since no open data set has both ICU notes and outcomes.

The label is rule-based: the report states that its patient died. To prevent label leakage, the input excludes every
sentence about death or survival, all text after the first statement of the death, and the last quarter of the report.
"""

import copy
import random
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from tocsin_models.common import bootstrap
from tocsin_models.common.parquet import read_table
from tocsin_models.common.progress import STDERR
from tocsin_models.notes.sentences import split_sentences
from tocsin_models.risk.note_encoder import REPLICATION_WEIGHT, NoteEncoder
from tocsin_models.risk.note_tokens import Tokens, tokenize_note

_DEATH_STATEMENT = re.compile(
    r"\b(?:patient|he|she|man|woman|child|infant|baby|boy|girl)\b[^.]{0,80}\b(?:died|expired|passed away|succumbed)"
    r"|\b(?:pronounced|declared) dead",
    re.IGNORECASE,
)
_RELATIVE = re.compile(
    r"\b(?:mother|father|brother|sister|son|daughter|uncle|aunt|sibling|grand\w+|husband|wife|family)\b", re.IGNORECASE
)
_LABEL_LEAKAGE = re.compile(
    r"\b(?:die[ds]?|dying|dead|death\w*|deceased|demise|expired|passed away|succumb\w*|fatal|lethal|autops\w+"
    r"|post-?mortem|surviv\w*|alive|hospice|palliat\w+|comfort (?:care|measures)|discharg\w+|follow-?up)\b",
    re.IGNORECASE,
)
_MAX_SENTENCES = 16
_BATCH_SIZE = 64
_SPLITS = ("train",) * 14 + ("val",) * 3 + ("test",) * 3


class Cases(NamedTuple):
    texts: list[str]
    labels: list[bool]


def extract_case(text: str) -> tuple[str, bool] | None:
    """Return the opening sentences and the label, or None if fewer than 3 sentences remain."""
    sentences = [sentence.text for sentence in split_sentences(text)]
    death_index = next(
        (
            index
            for index, sentence in enumerate(sentences)
            if _DEATH_STATEMENT.search(sentence) and not _RELATIVE.search(sentence)
        ),
        None,
    )
    end = min(_MAX_SENTENCES, len(sentences) * 3 // 4, len(sentences) if death_index is None else death_index)
    input_sentences = [sentence for sentence in sentences[:end] if not _LABEL_LEAKAGE.search(sentence)]
    return (" ".join(input_sentences), death_index is not None) if len(input_sentences) >= 3 else None


def _read_cases(table: Path) -> dict[str, Cases]:
    cases = {split: Cases([], []) for split in _SPLITS}
    for row in read_table(table, ["doc_id", "text"]).select(["doc_id", "text"]).to_pylist():
        if case := extract_case(row["text"] or ""):
            texts, labels = cases[_SPLITS[zlib.crc32(str(row["doc_id"]).encode()) % len(_SPLITS)]]
            texts.append(case[0])
            labels.append(case[1])
    return cases


def _run_bag_of_words(cases: dict[str, Cases], split: str) -> Any:
    vectorizer = TfidfVectorizer(min_df=2, sublinear_tf=True)
    train_features = vectorizer.fit_transform(cases["train"].texts)
    val_features = vectorizer.transform(cases["val"].texts)
    classifiers = (
        LogisticRegression(C=inverse_regularization, max_iter=300).fit(train_features, cases["train"].labels)
        for inverse_regularization in (0.3, 1, 3)
    )
    best_classifier = max(
        classifiers,
        key=lambda classifier: roc_auc_score(cases["val"].labels, classifier.decision_function(val_features)),
    )
    return best_classifier.decision_function(vectorizer.transform(cases[split].texts))


@torch.no_grad()
def _score_notes(encoder: NoteEncoder, notes: Sequence[Tokens]) -> Any:
    batches = (notes[start : start + _BATCH_SIZE] for start in range(0, len(notes), _BATCH_SIZE))
    return torch.cat([encoder.compute_scores(encoder(batch))[:, 0] for batch in batches]).numpy()


def _run_encoder(
    pretrained: NoteEncoder,
    cases: dict[str, Cases],
    tokens: dict[str, list[Tokens]],
    split: str,
    replication_weight: float,
    epochs: int,
    seed: int,
) -> Any:
    torch.manual_seed(seed)
    encoder = copy.deepcopy(pretrained)
    rng = random.Random(seed)
    labels = torch.tensor(cases["train"].labels).float()[:, None]
    # The optimizer and the weight averaging are those of the risk network.
    steps_per_epoch = -(-len(labels) // _BATCH_SIZE)
    averaged = AveragedModel(encoder, multi_avg_fn=get_ema_multi_avg_fn(1 - 1 / steps_per_epoch)).eval()
    assert isinstance(averaged.module, NoteEncoder)
    optimizer = torch.optim.AdamW(encoder.parameters(), 2e-3, weight_decay=0.2, fused=True)
    best_auroc = 0.0
    scores = None
    for epoch in range(1, epochs + 1):
        order = rng.sample(range(len(labels)), len(labels))
        for batch in (order[start : start + _BATCH_SIZE] for start in range(0, len(order), _BATCH_SIZE)):
            notes = [tokens["train"][index] for index in batch]
            optimizer.zero_grad()
            encoder.compute_loss(notes, labels[batch], replication_weight).backward()
            optimizer.step()
            averaged.update_parameters(encoder)
        auroc = roc_auc_score(cases["val"].labels, _score_notes(averaged.module, tokens["val"]))
        STDERR.print(f"replication {replication_weight:g}, epoch {epoch}: val AUROC {auroc:.4f}")
        if auroc > best_auroc:
            best_auroc, scores = auroc, _score_notes(averaged.module, tokens[split])
    return scores


def evaluate_note_encoder(table: Path, split: str, epochs: int, seed: int) -> Iterator[dict[str, Any]]:
    cases = _read_cases(table)
    tokens = {name: [tokenize_note(text) for text in split_cases.texts] for name, split_cases in cases.items()}
    labels = np.array(cases[split].labels)
    weights = bootstrap.compute_bootstrap_weights(range(len(labels)))
    torch.manual_seed(seed)
    encoder = NoteEncoder(1)
    encoder.pretrain([[note] for note in tokens["train"]], torch.tensor(cases["train"].labels).float().mean()[None])
    scores = {
        "bag of words": _run_bag_of_words(cases, split),
        "encoder": _run_encoder(encoder, cases, tokens, split, 0, epochs, seed),
        "encoder with target replication": _run_encoder(
            encoder, cases, tokens, split, REPLICATION_WEIGHT, epochs, seed
        ),
    }
    aurocs = {model: bootstrap.compute_auroc(labels, model_scores, weights) for model, model_scores in scores.items()}
    for model, auroc in aurocs.items():
        # All models share the resamples, so the interval of the difference is paired.
        difference = {} if model == "bag of words" else {"auroc_difference": auroc - aurocs["bag of words"]}
        metrics = bootstrap.summarize_metrics(auroc=auroc, **difference)
        yield {"measure": "notes", "model": model, "reports": len(labels), "deaths": int(labels.sum()), **metrics}
