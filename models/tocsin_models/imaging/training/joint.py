"""Trains the image and text heads jointly, on images and their reports."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from tocsin_models.common.config import ModelSources
from tocsin_models.common.progress import STDERR
from tocsin_models.common.training_loop import TrainingRun, compute_fingerprint
from tocsin_models.common.weights import load_weights
from tocsin_models.imaging.dataset import TableImage
from tocsin_models.imaging.encoders.bundled import HEADS_FILE, BundledEncoder, load_backbones
from tocsin_models.imaging.network import Heads, ImageVectors
from tocsin_models.imaging.training import losses
from tocsin_models.imaging.training.examples import Example, build_examples, select_vocabulary
from tocsin_models.imaging.training.feature_cache import AugmentedView, FeatureCache
from tocsin_models.imaging.training.report_terms import match_terms, select_terms
from tocsin_models.imaging.training.sampling import read_training_images
from tocsin_models.imaging.training.step import LOSS_WEIGHTS, TrainingStep

_BATCH_SIZE = 32
_MAX_VALIDATION_PHRASES = 40
_MIN_VAL_REPORTS = 5
_MAX_REPEATS = 3
_LEARNING_RATE = 1.6e-3
_BACKBONE_LEARNING_RATE = 2e-5
_AVERAGED_EPOCHS = 2


@dataclass(frozen=True)
class TrainingOptions:
    epoch_count: int = 20
    view_count: int = 5
    seed: int = 0
    tune_backbones: bool = False
    max_images: int | None = None


class JointTrainer:
    """Holds the images, their cached features and the backbones, so that several models can share them."""

    def __init__(
        self,
        tables: Sequence[Path],
        directory: Path,
        cache_directory: Path,
        sources: ModelSources,
        options: TrainingOptions,
    ) -> None:
        self._options = options
        self._images = read_training_images(tables, "train", options.max_images, options.seed)
        self._val_images = read_training_images(tables, "val")
        self._image_backbone, self._text_backbone = load_backbones(directory, sources)
        self._views = [
            AugmentedView(self._images, index, self._image_backbone.side_px) for index in range(options.view_count)
        ]
        self._val_view = AugmentedView(self._val_images, 0, self._image_backbone.side_px)
        _, patch_count, feature_count = self._image_backbone(self._val_view.render_batch([0])).shape
        self._shape = (feature_count, round(patch_count**0.5), self._text_backbone.word_embeddings.shape[1])
        self._pca_head = Heads(*self._shape).to(self._image_backbone.device).film
        self._feature_cache = FeatureCache(cache_directory, self._image_backbone, self._pca_head, self._images)
        views = () if options.tune_backbones else (self._val_view, *self._views)
        self._features = {view: self._feature_cache.load_features(view) for view in views}
        self._step = TrainingStep(self._text_backbone)

    def _embed_images(self, heads: Heads, view: AugmentedView, indices: list[int]) -> ImageVectors:
        if view in self._features:
            compressed = torch.from_numpy(self._features[view][indices]).to(self._image_backbone.device).float()
        else:
            compressed = heads.film.compress_features(self._image_backbone(view.render_batch(indices)))
        vectors: ImageVectors = heads.film(compressed)
        return vectors

    @torch.no_grad()
    def _compute_view_logits(
        self, heads: Heads, view: AugmentedView, indices: list[int], phrases: Sequence[str]
    ) -> torch.Tensor:
        encoder = BundledEncoder(heads, self._image_backbone, self._text_backbone)
        directions = encoder.embed_texts(phrases) - encoder.embed_texts([f"no {phrase}" for phrase in phrases])
        embedded = (
            self._embed_images(heads, view, indices[start : start + _BATCH_SIZE])
            for start in range(0, len(indices), _BATCH_SIZE)
        )
        return torch.cat(
            [losses.pool_patch_logits(heads.compute_patch_logits(images, directions)) for images in embedded]
        ).cpu()

    def compute_logits(self, directory: Path, images: Sequence[TableImage], phrases: Sequence[str]) -> NDArray[Any]:
        """Return [images, phrases] logits from the heads in `directory`, which must match the frozen backbones."""
        weights, view = load_weights(directory / HEADS_FILE), AugmentedView(images, 0, self._image_backbone.side_px)
        heads = Heads(**weights.config["shape"]).to(self._image_backbone.device).eval()
        heads.load_state_dict(weights.tensors)
        self._features[view] = self._feature_cache.load_features(view)
        return self._compute_view_logits(heads, view, list(range(len(images))), phrases).numpy()

    def _compute_val_auroc(self, heads: Heads, examples: dict[int, Example]) -> float:
        """Real reports and captions count equally."""
        aurocs = []
        for indices in _group_by_text_kind(examples):
            group = [examples[index] for index in indices]
            phrases = _select_validation_phrases(group, self._step.terms)
            logits = self._compute_view_logits(heads, self._val_view, indices, phrases)
            aurocs.append(losses.compute_mean_auroc(logits, self._step.build_truth(group, phrases)))
        return float(np.mean(aurocs))

    def _compute_identity(self, held_out: Sequence[str]) -> str:
        data = (
            value
            for image in self._images
            for value in (image.encoded_image, image.report, sorted(image.findings or ()), image.boxes)
        )
        return compute_fingerprint(
            self._options, self._image_backbone.digest, self._text_backbone.digest, list(held_out), *data
        )

    def fit_cached(self, cache_directory: Path, held_out: Sequence[str]) -> Path:
        """Return the directory of a model trained without `held_out`, training it unless it is cached."""
        directory = cache_directory / self._compute_identity(held_out)
        if not (directory / "finished").exists():
            self.fit(directory, held_out)
            (directory / "finished").touch()
        return directory

    def fit(self, directory: Path, held_out: Sequence[str] = ()) -> float:
        """Write the weight-averaged heads of the best epoch on `val` to `directory`, and return their mean AUROC."""
        options, backbones = self._options, (self._image_backbone, self._text_backbone)
        examples, val_examples = (
            {index: example for index, example in enumerate(build_examples(images, held_out, options.seed)) if example}
            for images in (self._images, self._val_images)
        )
        self._step.terms = select_terms([example.image.report for example in examples.values() if example.image.report])
        torch.manual_seed(options.seed)
        vocabulary = select_vocabulary(examples.values())
        heads = Heads(*self._shape).to(self._image_backbone.device)
        heads.film.load_state_dict(dict(self._pca_head.named_buffers()), strict=False)
        step_count = len(_sample_batches(examples, random.Random(0)))
        averaged = AveragedModel(
            heads, multi_avg_fn=get_ema_multi_avg_fn(1 - 1 / (_AVERAGED_EPOCHS * step_count))
        ).eval()
        optimizer = torch.optim.AdamW(heads.parameters(), _LEARNING_RATE, weight_decay=0.1, fused=True)
        tuned_networks = torch.nn.ModuleList([backbone.network for backbone in backbones if options.tune_backbones])
        if options.tune_backbones:
            for backbone in backbones:
                backbone.unfreeze()
            optimizer.add_param_group({"params": list(tuned_networks.parameters()), "lr": _BACKBONE_LEARNING_RATE})
        components = {"heads": heads, "averaged": averaged, "towers": tuned_networks}
        run = TrainingRun(
            directory / "checkpoint.pt",
            self._compute_identity(held_out),
            options.seed,
            optimizer=optimizer,
            **components,
        )
        for epoch, rng in run.iterate_epochs(options.epoch_count):
            totals = Counter[str]()
            for indices in _sample_batches(examples, rng):
                view = rng.choice(self._views)
                batch = {index: examples[index] for index in indices}
                batch_losses = self._step.compute_losses(
                    heads, self._embed_images(heads, view, indices), batch, view, rng
                )
                optimizer.zero_grad()
                torch.stack([LOSS_WEIGHTS[name] * loss for name, loss in batch_losses.items()]).sum().backward()
                optimizer.step()
                averaged.update_parameters(heads)
                totals.update({name: float(loss.detach()) / step_count for name, loss in batch_losses.items()})
            assert isinstance(averaged.module, Heads)
            if options.tune_backbones:
                self._text_backbone.clear_cache()
            auroc = self._compute_val_auroc(averaged.module, val_examples)
            summary = ", ".join(f"{name} {total:.3f}" for name, total in totals.items())
            STDERR.print(f"epoch {epoch}: val AUROC {auroc:.4f}; losses: {summary}")
            if run.update_best_metric(auroc):
                encoder = BundledEncoder(averaged.module, *backbones, vocabulary=vocabulary)
                encoder.save(directory) if options.tune_backbones else encoder.save_heads(directory)
        return run.best_metric or 0.0


def _group_by_text_kind(examples: dict[int, Example]) -> list[list[int]]:
    """Separate real reports from captions, since neither is evidence against a phrase that only the other uses."""
    groups = ([index for index, example in examples.items() if example.is_complete is kind] for kind in (False, True))
    return [group for group in groups if group]


def _sample_batches(examples: dict[int, Example], rng: random.Random) -> list[list[int]]:
    """Return one epoch. The smaller kind of text is repeated, up to `_MAX_REPEATS` times, to match the larger."""
    groups, batches = _group_by_text_kind(examples), []
    for group in groups:
        batch_count = max(1, len(group) // _BATCH_SIZE)
        for _ in range(min(max(map(len, groups)) // len(group), _MAX_REPEATS)):
            order = rng.sample(group, len(group))
            batches += [order[start::batch_count] for start in range(batch_count)]
    return rng.sample(batches, len(batches))


def _select_validation_phrases(examples: Sequence[Example], terms: Sequence[str]) -> list[str]:
    """Return the reports' terms, or else the most frequent phrases. Captioned images contribute their labels."""
    report_counts = match_terms([example.image.report or "" for example in examples], terms).sum(0)
    if frequent_terms := [term for term, count in zip(terms, report_counts, strict=True) if count >= _MIN_VAL_REPORTS]:
        return frequent_terms
    counts = Counter(
        phrase
        for example in examples
        for phrase in (sorted(example.image.findings or ()) if example.is_complete else example.affirmed)
    )
    frequent_phrases = [
        phrase for phrase, count in counts.most_common(_MAX_VALIDATION_PHRASES) if count * 30 >= len(examples)
    ]
    return frequent_phrases or [phrase for phrase, _ in counts.most_common(_MAX_VALIDATION_PHRASES)] or ["abnormality"]
