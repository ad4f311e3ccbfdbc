"""Adapts the text backbone to radiology reports: new vocabulary, masked tokens and section matching."""

import json
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from tokenizers import Tokenizer
from torch import nn

from tocsin_models.common.backbones import TextBackbone
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.parquet import read_split
from tocsin_models.common.progress import STDERR
from tocsin_models.common.training_loop import TrainingRun, compute_fingerprint
from tocsin_models.imaging.language.reports import split_sections, split_sentence_texts
from tocsin_models.imaging.training import losses

_BATCH_SIZE = 32
_MASKED_TEXTS = 16
_MIN_WORD_COUNT = 5
_MAX_NEW_WORDS = 3000
_MATCHING_SCALE = 20


class Report(NamedTuple):
    findings: str
    impression: str


def read_reports(tables: Sequence[Path], split: str) -> list[Report]:
    """Read the columns `findings` and `impression`, or else the sections of the column `report`."""
    reports = []
    for table in tables:
        rows = read_split(table, split, [])
        columns = [name for name in ("report", *Report._fields) if name in rows.column_names]
        for row in rows.select(columns).to_pylist():
            sections = split_sections(row["report"]) if row.get("report") else row
            reports.append(Report(*((sections.get(name) or "").strip() for name in Report._fields)))
    if sum(all(report) for report in reports) < 2:
        raise ModelInputError(f"the split {split} needs at least 2 reports with both findings and an impression")
    return [report for report in reports if any(report)]


def add_vocabulary(backbone: TextBackbone, texts: Sequence[str]) -> list[str]:
    """Add a token for each frequent word that the tokenizer splits, initialized to the mean of its subwords."""
    tokenizer_config = json.loads(backbone.tokenizer.to_str())
    if tokenizer_config["model"]["type"] != "WordPiece":
        raise ModelInputError("text adaptation needs a backbone with a WordPiece vocabulary, such as a BERT")
    vocabulary = tokenizer_config["model"]["vocab"]
    counts = Counter(word for text in texts for word in re.findall(r"\b[a-z]{4,}\b", text.lower()))
    frequent_words = (
        word for word, count in counts.most_common() if count >= _MIN_WORD_COUNT and word not in vocabulary
    )
    words = list(frequent_words)[:_MAX_NEW_WORDS]
    subword_ids = [backbone.tokenizer.encode(word, add_special_tokens=False).ids for word in words]
    first_new_id = len(backbone.word_embeddings)
    backbone.network.resize_token_embeddings(first_new_id + len(words), mean_resizing=False)
    with torch.no_grad():
        for token_id, (word, ids) in enumerate(zip(words, subword_ids, strict=True), first_new_id):
            vocabulary[word] = token_id
            backbone.word_embeddings[token_id] = backbone.word_embeddings[ids].mean(0)
    backbone.set_tokenizer(Tokenizer.from_str(json.dumps(tokenizer_config)))
    return words


def _shuffle_sentences(text: str, rng: random.Random) -> str:
    sentences = split_sentence_texts(text)
    return " ".join(rng.sample(sentences, len(sentences)))


def _split_batches(reports: Sequence[Report]) -> Iterator[Sequence[Report]]:
    return (reports[start : start + _BATCH_SIZE] for start in range(0, len(reports), _BATCH_SIZE))


class _Adapter:
    def __init__(self, backbone: TextBackbone) -> None:
        self.backbone = backbone
        width = backbone.word_embeddings.shape[1]
        self.predict_word = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width)).to(backbone.device)

    def predict_masked_tokens(self, texts: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
        ids, mask = self.backbone.tokenize(texts)
        masked_ids, is_masked = losses.mask_tokens(ids, mask, self.backbone.mask_id)
        return self.predict_word(
            self.backbone.compute_hidden_states(masked_ids, mask)[is_masked]
        ) @ self.backbone.word_embeddings.T, ids[is_masked]

    def match_sections(self, pairs: Sequence[Report]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits of each findings section against each impression, and the matrix of true matches."""
        findings, impressions = (self.backbone.embed_texts(texts) for texts in zip(*pairs, strict=True))
        impression_sentences = [sorted(split_sentence_texts(pair.impression.lower())) for pair in pairs]
        return findings @ impressions.T * _MATCHING_SCALE, findings.new_tensor(
            [[first == second for second in impression_sentences] for first in impression_sentences]
        )

    @torch.no_grad()
    def compute_metrics(self, reports: Sequence[Report]) -> dict[str, float]:
        torch.manual_seed(0)
        predictions = [
            self.predict_masked_tokens([" ".join(report) for report in batch]) for batch in _split_batches(reports)
        ]
        matches = [
            self.match_sections(batch) for batch in _split_batches([report for report in reports if all(report)])
        ]
        is_token_correct = torch.cat([logits.argmax(1) == truth for logits, truth in predictions])
        is_match_correct = torch.cat([truth.gather(1, logits.argmax(1, keepdim=True)) for logits, truth in matches])
        return {
            "masked_word_accuracy": float(is_token_correct.float().mean()),
            "matching_accuracy": float(is_match_correct.mean()),
        }


def adapt_text_backbone(
    tables: Sequence[Path], source: str, output_directory: Path, epoch_count: int, seed: int
) -> dict[str, float]:
    """Write the adapted backbone to `output_directory` in Hugging Face format, and return its metrics on `val`."""
    reports, val_reports = read_reports(tables, "train"), read_reports(tables, "val")
    torch.manual_seed(seed)
    backbone = TextBackbone(source)
    backbone.unfreeze()
    adapter = _Adapter(backbone)
    metrics = {"matching_accuracy_before": adapter.compute_metrics(val_reports)["matching_accuracy"]}
    metrics["new_words"] = len(add_vocabulary(backbone, [text for report in reports for text in report]))
    groups = [{"params": backbone.network.parameters()}, {"params": adapter.predict_word.parameters(), "lr": 2e-3}]
    optimizer = torch.optim.AdamW(groups, 1e-4, fused=True)
    identity = compute_fingerprint(backbone.digest, epoch_count, seed, reports)
    components = {"tower": backbone.network, "head": adapter.predict_word}
    for epoch, rng in TrainingRun(
        output_directory / "checkpoint.pt", identity, seed, optimizer=optimizer, **components
    ).iterate_epochs(epoch_count):
        for batch in _split_batches(rng.sample(reports, len(reports))):
            shuffled = [Report(*(_shuffle_sentences(text, rng) for text in report)) for report in batch]
            loss = losses.compute_masked_token_loss(
                *adapter.predict_masked_tokens([" ".join(report) for report in shuffled[:_MASKED_TEXTS]])
            )
            if pairs := [report for report in shuffled if all(report)]:
                loss = loss + losses.compute_contrastive_loss(*adapter.match_sections(pairs))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        metrics |= adapter.compute_metrics(val_reports)
        STDERR.print(f"text epoch {epoch}: " + ", ".join(f"{name} {value:.3g}" for name, value in metrics.items()))
    backbone.save(output_directory)
    return metrics
