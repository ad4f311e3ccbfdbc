"""Trains the pointer network. T5 is frozen, so its hidden states are computed once per pair and cached."""

import random
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from rich.progress import track
from safetensors.torch import load_file, save_file

from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.progress import STDERR
from tocsin_models.common.training_loop import TrainingRun, compute_fingerprint
from tocsin_models.common.weights import save_weights
from tocsin_models.summary.abstractive.backbone import T5Backbone
from tocsin_models.summary.abstractive.generator import Scores, shortlist_passages
from tocsin_models.summary.abstractive.network import EncodedSource, Pointer, get_trailing_bigrams
from tocsin_models.summary.dataset import SummaryPair
from tocsin_models.summary.passages import split_passages
from tocsin_models.summary.salience import SalienceModel
from tocsin_models.summary.selection import compute_importance
from tocsin_models.summary.topics import TOPICS, Topic, TopicWeighting
from tocsin_schemas.records import Note

_BATCH_SIZE = 8
_MAX_TARGET_TOKENS = 160
_HOLDOUT_STRIDE = 10
_TOPICS = {name: Topic(words) for name, words in TOPICS.items()}


@dataclass(frozen=True)
class Options:
    coverage: bool = True
    topics: bool = True
    epochs: int = 6
    seed: int = 0


def select_source_passages(text: str, salience: SalienceModel) -> Scores:
    return shortlist_passages(
        compute_importance(split_passages([Note(name="", text=text)])[0], salience, is_incremental=False)
    )


def _infer_topic_weighting(scores: Scores, summary: str, rng: random.Random) -> TopicWeighting:
    """Infer topic weights that match `summary`. Each is randomly left at 1, the default that most requests use."""
    source = [word for passage in scores for word in passage.words]
    target = re.findall(r"[^\W_]+", summary.lower())
    topic_fractions = {
        name: (topic.count_matches(source) / len(source), topic.count_matches(target) / max(1, len(target)))
        for name, topic in _TOPICS.items()
    }
    return TopicWeighting(
        {
            name: min(4, summary_fraction / source_fraction)
            for name, (source_fraction, summary_fraction) in topic_fractions.items()
            if source_fraction and rng.random() < (0.4 if summary_fraction else 0.8)
        }
    )


@torch.no_grad()
def _cache_backbone_states(
    backbone: T5Backbone, ids: torch.Tensor, targets: torch.Tensor, cache_directory: Path
) -> Path:
    path = (
        cache_directory / f"summary-{compute_fingerprint(backbone.digest, ids.tolist(), targets.tolist())}.safetensors"
    )
    if not path.exists():
        encoded = backbone.encode(ids)
        decoded = backbone.decode(ids, encoded, torch.nn.functional.pad(targets, (1, -1)))
        states = {
            "encoded": encoded.half(),
            "decoded": decoded.decoder_hidden_states[-1].half(),
            "chances": decoded.logits.softmax(-1).gather(2, targets[..., None])[..., 0],
        }
        save_file(states | {"ids": ids, "targets": targets}, temporary_path := path.with_suffix(".partial"))
        temporary_path.replace(path)
    return path


def _build_batches(
    pairs: Sequence[SummaryPair], salience: SalienceModel, backbone: T5Backbone, cache_directory: Path, seed: int
) -> list[tuple[Path, torch.Tensor]]:
    rng, examples = random.Random(seed), []
    for pair in pairs:
        if scores := select_source_passages(pair.text, salience):
            weighting = _infer_topic_weighting(scores, pair.summary, rng)
            ids, token_features = backbone.build_input(
                {passage: score * (weighting.compute_weight(passage) or 1) for passage, score in scores.items()},
                weighting,
            )
            target_ids = [*backbone.tokenize_text(pair.summary), backbone.config.eos_token_id][:_MAX_TARGET_TOKENS]
            examples.append((ids, token_features, torch.tensor(target_ids)))
    examples.sort(key=lambda example: (len(example[2]) // 24, len(example[0])))
    cache_directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    batches = []
    for start in track(range(0, len(examples), _BATCH_SIZE), "Reading", console=STDERR, transient=True):
        ids, token_features, targets = map(backbone.pad_batch, zip(*examples[start : start + _BATCH_SIZE], strict=True))
        batches.append((_cache_backbone_states(backbone, ids, targets, cache_directory), token_features))
    return batches


def _compute_losses(pointer: Pointer, path: Path, token_features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the mean negative log likelihood and the mean coverage loss per target token."""
    batch = load_file(path, str(token_features.device))
    ids, targets = batch["ids"], batch["targets"]
    source = EncodedSource(ids, ids != 0, batch["encoded"].float(), token_features)
    output_ids = get_trailing_bigrams(torch.nn.functional.pad(targets, (1, -1)))
    attention, generation_probabilities, coverage_loss, _ = pointer(
        source, batch["decoded"].float(), output_ids, torch.zeros_like(token_features[..., 0])
    )
    copy_probabilities = (attention * (targets[..., None] == ids[:, None])).sum(-1)
    token_losses = -(
        generation_probabilities * batch["chances"] + (1 - generation_probabilities) * copy_probabilities + 1e-9
    ).log()
    return token_losses[targets != 0].mean(), coverage_loss[targets != 0].mean()


def train_pointer(
    pairs: Sequence[SummaryPair],
    salience: SalienceModel,
    backbone_source: str,
    cache_directory: Path,
    output_path: Path,
    options: Options,
) -> dict[str, float]:
    """Train the pointer network and write it to `output_path`. 10% of the batches are held out to select the epoch."""
    backbone = T5Backbone(backbone_source)
    batches = _build_batches(pairs, salience, backbone, cache_directory, options.seed)
    holdout_batches = batches[::_HOLDOUT_STRIDE]
    train_batches = [batch for index, batch in enumerate(batches) if index % _HOLDOUT_STRIDE]
    if not train_batches:
        raise ModelInputError(f"training needs more than {_BATCH_SIZE} texts with their summaries")
    torch.manual_seed(options.seed)
    pointer = Pointer(backbone.config.d_model, options.coverage, options.topics).to(backbone.device)
    optimizer = torch.optim.AdamW(pointer.parameters(), 4e-4, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, options.epochs * len(train_batches))
    run_fingerprint = compute_fingerprint(options, *(path.name for path, _ in batches))
    run = TrainingRun(
        output_path.with_suffix(".checkpoint"),
        run_fingerprint,
        options.seed,
        pointer=pointer,
        optimizer=optimizer,
        schedule=schedule,
    )
    for epoch, rng in run.iterate_epochs(options.epochs):
        for batch in rng.sample(train_batches, len(train_batches)):
            optimizer.zero_grad()
            likelihood_loss, coverage_loss = _compute_losses(pointer.train(), *batch)
            (likelihood_loss + coverage_loss).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            holdout_losses = [float(_compute_losses(pointer.eval(), *batch)[0]) for batch in holdout_batches]
        loss = sum(holdout_losses) / len(holdout_losses)
        STDERR.print(f"epoch {epoch}: held-out loss {loss:.4f}")
        if run.update_best_metric(-loss):
            save_weights(output_path, pointer, asdict(options) | {"tower": backbone.digest})
    backbone_probabilities = [
        batch["chances"][batch["targets"] != 0] for batch in (load_file(path) for path, _ in holdout_batches)
    ]
    return {
        "held_out_loss": -(run.best_metric or 0),
        "tower_alone": sum(float(-(probabilities + 1e-9).log().mean()) for probabilities in backbone_probabilities)
        / len(holdout_batches),
    }
