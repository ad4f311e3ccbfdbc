"""Tunes a DINOv2 backbone on labels and boxes. The heads are then fitted on the result."""

import copy
import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.progress import track
from torch import nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from transformers import Dinov2Model

from tocsin_models.common.backbones import ImageBackbone
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.progress import STDERR
from tocsin_models.common.training_loop import Stateful, TrainingRun, compute_fingerprint
from tocsin_models.imaging.dataset import TableImage
from tocsin_models.imaging.encoders.bundled import get_geometry
from tocsin_models.imaging.preprocessing import build_model_input
from tocsin_models.imaging.training import augmentation, losses
from tocsin_models.imaging.training.targets import (
    Targets,
    build_targets,
    compute_sampling_weights,
    compute_source_log_odds,
    list_labels,
)

_BATCH_SIZE = 64
_FROZEN_BATCH_SIZE = 16
"""A CPU affords few epochs, which need the extra steps."""
_KEPT_PATCH_FRACTION = 0.5
"""With frozen layers, dropping patches halves the cost of a step, and is the only augmentation."""
_LEARNING_RATE = 1.5e-4
_HEAD_LEARNING_RATE = 1e-3
_LAYER_RATE_DECAY = 0.85
_DROP_PATH_RATE = 0.1
_AVERAGED_FRACTION = 0.08
"""The time constant of the weights' moving average, as a fraction of all steps."""
_LOSS_WEIGHTS = {"label": 1.0, "box": 0.5, "retention": 2.0}
_RETENTION_BATCH_FRACTION = 0.25
_LESION_BATCH_FRACTION = 0.06
_LESION_LABELS = ("nodule", "mass")
_MIN_MASS_WIDTH = 0.075
"""3 cm, as a fraction of the image's width."""


@dataclass(frozen=True)
class BackboneOptions:
    epochs: int
    side_px: int
    layer_count: int | None = None
    """Layers after this many are removed. None keeps all."""
    seed: int = 0
    frozen_layer_count: int = 0
    """The first layers' output is then computed once, which rules out augmenting the pixels."""


def _resize_network(original: Any, options: BackboneOptions) -> Any:
    """Return a trainable copy with `layer_count` layers, and position embeddings for `side_px`."""
    config = original.config
    if config.model_type != "dinov2":
        raise ModelInputError(f"--tune-backbone needs a DINOv2 backbone, not one of type {config.model_type}")
    if options.side_px % config.patch_size:
        raise ModelInputError(
            f"--side-px ({options.side_px}) must be a multiple of the patch size ({config.patch_size})"
        )
    layer_count = options.layer_count or config.num_hidden_layers
    if layer_count > config.num_hidden_layers:
        raise ModelInputError(f"--layers ({layer_count}) exceeds the backbone's {config.num_hidden_layers} layers")
    if options.frozen_layer_count >= layer_count:
        raise ModelInputError(f"--frozen-layers ({options.frozen_layer_count}) must be below --layers ({layer_count})")
    sizes = {"num_hidden_layers": layer_count, "image_size": options.side_px, "input_side_px": options.side_px}
    derived_names = ("out_features", "out_indices", "stage_names")
    settings = {name: value for name, value in config.to_dict().items() if name not in derived_names}
    network = Dinov2Model(type(config)(**settings | sizes | {"drop_path_rate": _DROP_PATH_RATE}))
    positions = original.embeddings.interpolate_pos_encoding(
        network.embeddings.position_embeddings, options.side_px, options.side_px
    )
    tensors = original.state_dict() | {"embeddings.position_embeddings": positions}
    network.load_state_dict({name: tensors[name] for name in network.state_dict()})
    return network


def _apply_layer(layer: nn.Module, hidden: torch.Tensor) -> Any:
    return layer(hidden)


class _Classifier(nn.Module):
    """The backbone, with a logit for each patch and label."""

    def __init__(self, untuned_backbone: ImageBackbone, label_count: int, options: BackboneOptions) -> None:
        super().__init__()
        self._untuned_backbone, self._is_on_gpu = untuned_backbone, untuned_backbone.device.type == "cuda"
        self.backbone = _resize_network(untuned_backbone.network, options)
        self._frozen_layer_count = options.frozen_layer_count
        width = self.backbone.config.hidden_size
        self.classify, self.reconstruct = nn.Linear(width, label_count), nn.Linear(width, width)
        nn.init.zeros_(self.classify.weight)
        nn.init.zeros_(self.reconstruct.weight)
        # All layers share one compiled graph, which takes a tenth of the time to build.
        self._apply_layer = torch.compile(_apply_layer, dynamic=False) if self._is_on_gpu else _apply_layer

    def _run_layers(self, network: Any, inputs: torch.Tensor, start: int, stop: int | None = None) -> torch.Tensor:
        """`inputs` are pixels from 0 to 255 if `start` is 0, and otherwise the previous layer's output."""
        apply_layer = self._apply_layer if self.training else _apply_layer
        with torch.autocast("cuda", torch.bfloat16, enabled=self._is_on_gpu):
            hidden: torch.Tensor = (
                inputs.float() if start else network.embeddings(self._untuned_backbone.normalize(inputs))
            )
            for layer in network.encoder.layer[start:stop]:
                hidden = apply_layer(layer, hidden)
        return hidden

    def _compute_features(self, network: Any, inputs: torch.Tensor) -> torch.Tensor:
        hidden = self._run_layers(network, inputs, self._frozen_layer_count)
        features: torch.Tensor = network.layernorm(hidden[:, 1:].float())
        return features

    @torch.no_grad()
    def load_inputs(self, images: Sequence[TableImage]) -> torch.Tensor:
        """Return the uint8 pixels, or with frozen layers their float16 output."""
        pixels = _load_pixels(images, self.backbone.config.image_size, self._untuned_backbone.device)
        if not self._frozen_layer_count:
            return pixels
        self.eval()
        batches = track(pixels.split(_FROZEN_BATCH_SIZE), "Running the frozen layers", console=STDERR, transient=True)
        return torch.cat(
            [self._run_layers(self.backbone, batch, 0, self._frozen_layer_count).half() for batch in batches]
        )

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the [images, labels, patches] logits and the [images, patches, width] features."""
        features = self._compute_features(self.backbone, inputs)
        return self.classify(features).transpose(1, 2), features

    def compute_retention_loss(self, pixels: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        """The untuned features must stay linearly recoverable, since they describe findings that have no label."""
        with torch.no_grad():
            expected = self._compute_features(self._untuned_backbone.network, pixels)
            expected = (expected - expected.mean((0, 1))) / expected.std((0, 1)).clamp_min(1e-3)
        return functional.mse_loss(self.reconstruct(features), expected)

    def build_parameter_groups(self) -> list[dict[str, Any]]:
        """The learning rate decays from the last layer to the first. Only matrices have weight decay."""
        backbone = self.backbone
        stages = [backbone.layernorm, *reversed(backbone.encoder.layer), backbone.embeddings]
        rates = {stage: _LEARNING_RATE * _LAYER_RATE_DECAY**depth for depth, stage in enumerate(stages)}
        groups = defaultdict(list)
        for stage, rate in (rates | dict.fromkeys((self.classify, self.reconstruct), _HEAD_LEARNING_RATE)).items():
            for parameter in stage.parameters():
                groups[rate, 0.05 if parameter.ndim == 2 else 0.0].append(parameter)
        return [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()]


def _pool_logits(patch_logits: torch.Tensor) -> torch.Tensor:
    return patch_logits.logsumexp(-1) - math.log(patch_logits.shape[-1])


def _load_pixels(images: Sequence[TableImage], side_px: int, device: torch.device) -> torch.Tensor:
    geometry = get_geometry(side_px)
    with ThreadPoolExecutor() as pool:
        arrays = list(pool.map(lambda image: build_model_input(image.decode_pixels(), geometry), images))
    return torch.from_numpy(np.stack(arrays)).to(device)


def _add_lesions(images: torch.Tensor, targets: Targets, labels: Sequence[str]) -> Targets:
    """Draw a nodule or a mass on the last images, in place, and return the targets with its label and box."""
    count = round(len(images) * _LESION_BATCH_FRACTION)
    if not count or not set(_LESION_LABELS) <= set(labels):
        return targets
    images[-count:], lesion_boxes = augmentation.add_round_lesions(images[-count:])
    truth, (boxes, box_labels) = targets.truth, (functional.pad(tensor, (0, 0, 0, 1)) for tensor in targets[1:])
    boxes[-count:, -1] = lesion_boxes
    is_mass = lesion_boxes[:, 2] - lesion_boxes[:, 0] >= _MIN_MASS_WIDTH
    for label, is_drawn in zip(_LESION_LABELS, (~is_mass, is_mass), strict=True):
        column = labels.index(label)
        box_labels[-count:, -1, column] = is_drawn
        truth[-count:, column] = torch.where(is_drawn, 1, torch.nan)
    return Targets(truth, boxes, box_labels)


def _compute_supervised_losses(
    patch_logits: torch.Tensor, targets: Targets, source_log_odds: torch.Tensor, box_masks: torch.Tensor
) -> dict[str, torch.Tensor]:
    label_losses = functional.binary_cross_entropy_with_logits(
        _pool_logits(patch_logits) + source_log_odds, targets.truth.nan_to_num(), reduction="none"
    )
    label_masks = targets.box_labels.transpose(1, 2) @ box_masks.float() > 0
    # A label without a box gets a full mask, whose loss is zero.
    label_masks |= ~label_masks.any(-1, keepdim=True)
    return {
        "label": (label_losses * ~targets.truth.isnan()).sum() / len(patch_logits),
        "box": losses.compute_attention_loss(patch_logits.flatten(0, 1), label_masks.flatten(0, 1)) / len(patch_logits),
    }


def _compute_augmented_losses(
    classifier: _Classifier,
    pixels: torch.Tensor,
    targets: Targets,
    source_log_odds: torch.Tensor,
    labels: Sequence[str],
) -> dict[str, torch.Tensor]:
    images = pixels / 255
    targets = _add_lesions(images, targets, labels)
    transforms = augmentation.sample_affine_transforms(images)
    pixels = 255 * augmentation.randomize_appearance(augmentation.warp_images(images, transforms))
    patch_logits, features = classifier(pixels)
    count = math.ceil(len(pixels) * _RETENTION_BATCH_FRACTION)
    retention = classifier.compute_retention_loss(pixels[:count], features[:count])
    box_masks = augmentation.compute_box_masks(targets.boxes, transforms, math.isqrt(patch_logits.shape[-1]))
    return _compute_supervised_losses(patch_logits, targets, source_log_odds, box_masks) | {"retention": retention}


def _compute_cached_losses(
    classifier: _Classifier, activations: torch.Tensor, targets: Targets, source_log_odds: torch.Tensor
) -> dict[str, torch.Tensor]:
    """There is no retention loss, since the heads also read the frozen layers."""
    identity_transforms = torch.eye(2, 3, device=activations.device).expand(len(activations), 2, 3)
    patch_count = activations.shape[1] - 1
    box_masks = augmentation.compute_box_masks(targets.boxes, identity_transforms, math.isqrt(patch_count))
    draws = torch.rand(len(activations), patch_count, device=activations.device)
    kept_patches = draws.topk(math.ceil(patch_count * _KEPT_PATCH_FRACTION)).indices
    # Token 0 is the class token.
    kept_tokens = functional.pad(kept_patches + 1, (1, 0))
    patch_logits, _ = classifier(activations.take_along_dim(kept_tokens[..., None], 1))
    kept_masks = box_masks.take_along_dim(kept_patches[:, None], 2)
    return _compute_supervised_losses(patch_logits, targets, source_log_odds, kept_masks)


@torch.no_grad()
def _compute_val_auroc(classifier: _Classifier, inputs: torch.Tensor, targets: Targets) -> float:
    classifier.eval()
    logits = torch.cat([_pool_logits(classifier(batch)[0]) for batch in inputs.split(_BATCH_SIZE)])
    return losses.compute_mean_auroc(logits, targets.truth)


def tune_backbone(
    images: Sequence[TableImage],
    val_images: Sequence[TableImage],
    source: str,
    directory: Path,
    options: BackboneOptions,
) -> None:
    """Write the averaged weights of the best epoch on `val_images` to `directory`, unless this run already has."""
    untuned_backbone, labels = ImageBackbone(source), list_labels(images)
    if not labels:
        raise ModelInputError("--tune-backbone needs labels, boxes, or a finding that at least 10 reports state")
    targets, val_targets = (build_targets(split, labels, untuned_backbone.device) for split in (images, val_images))
    target_bytes = (tensor.cpu().numpy().tobytes() for tensor in targets)
    identity = compute_fingerprint(
        options, untuned_backbone.digest, *target_bytes, *(image.encoded_image for image in images)
    )
    config_path = directory / "config.json"
    if config_path.exists() and json.loads(config_path.read_bytes()).get("tuning_identity") == identity:
        return

    torch.manual_seed(options.seed)
    classifier = _Classifier(untuned_backbone, len(labels), options).to(untuned_backbone.device)
    inputs, val_inputs = classifier.load_inputs(images), classifier.load_inputs(val_images)
    compute_losses: Callable[..., dict[str, torch.Tensor]] = partial(_compute_augmented_losses, labels=labels)
    batch_size = _BATCH_SIZE
    if options.frozen_layer_count:
        compute_losses, batch_size = _compute_cached_losses, _FROZEN_BATCH_SIZE
    weights = torch.tensor(compute_sampling_weights(images), dtype=torch.float32, device=untuned_backbone.device)
    source_log_odds = compute_source_log_odds(images, targets.truth, weights)
    step_count = math.ceil(len(images) / batch_size)
    optimizer = torch.optim.AdamW(classifier.build_parameter_groups(), fused=True)
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, peak_rates, options.epochs * step_count, pct_start=0.08, cycle_momentum=False
    )
    decay = 1 - 1 / max(1, _AVERAGED_FRACTION * options.epochs * step_count)
    averaged = AveragedModel(classifier, multi_avg_fn=get_ema_multi_avg_fn(decay))
    best_backbone = copy.deepcopy(classifier.backbone)
    components: dict[str, Stateful] = {"classifier": classifier, "averaged": averaged, "best": best_backbone}
    components |= {"optimizer": optimizer, "schedule": schedule}
    run = TrainingRun(directory.with_suffix(".checkpoint"), identity, options.seed, **components)
    for epoch, _ in run.iterate_epochs(options.epochs):
        classifier.train()
        history = []
        for indices in weights.multinomial(step_count * batch_size, replacement=True).split(batch_size):
            batch_losses = compute_losses(
                classifier, inputs[indices], targets.select(indices), source_log_odds[indices]
            )
            weighted = torch.stack([_LOSS_WEIGHTS[name] * loss for name, loss in batch_losses.items()])
            optimizer.zero_grad()
            weighted.sum().backward()
            nn.utils.clip_grad_norm_(classifier.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            averaged.update_parameters(classifier)
            history.append(weighted.detach())
        assert isinstance(averaged.module, _Classifier)
        auroc = _compute_val_auroc(averaged.module, val_inputs, val_targets)
        if run.update_best_metric(auroc):
            best_backbone.load_state_dict(averaged.module.backbone.state_dict())
        means = zip(batch_losses, torch.stack(history).mean(0).tolist(), strict=True)
        summary = ", ".join(f"{name} {mean:.3f}" for name, mean in means)
        STDERR.print(f"backbone epoch {epoch}: val AUROC {auroc:.4f}; losses: {summary}")
    best_backbone.config.tuning_identity = identity
    best_backbone.half().save_pretrained(directory)
