"""Trains the input check on chest X-rays only. Negative examples are synthesized from them and from noise."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from tocsin_models.common.progress import STDERR
from tocsin_models.common.training_loop import TrainingRun, compute_fingerprint
from tocsin_models.common.weights import save_weights
from tocsin_models.imaging.dataset import read_images
from tocsin_models.imaging.input_check import NON_CHEST_CLASS, InputCheckNetwork, apply_pose
from tocsin_models.imaging.preprocessing import Geometry, build_model_input, build_thumbnail
from tocsin_schemas.tensors import THUMBNAIL_PX

_SOURCE_GEOMETRY = Geometry(THUMBNAIL_PX * 3 // 2, stretch_first=False)
_IMAGES_PER_POSE = 6
_NEGATIVES_PER_KIND = 6
_LATERALS_PER_BATCH = 16
_STEPS_PER_EPOCH = 100


def _sample_uniform(low: float, high: float, *shape: int) -> torch.Tensor:
    return torch.empty(shape).uniform_(low, high)


def _sample_smooth_noise(count: int, cell_count: int, channels: int = 1) -> torch.Tensor:
    return functional.interpolate(torch.randn(count, channels, cell_count, cell_count), THUMBNAIL_PX, mode="bilinear")


def _warp_images(
    images: torch.Tensor, scales: torch.Tensor, shifts: torch.Tensor, max_angle_rad: float, warp_strength: float
) -> torch.Tensor:
    count = len(images)
    angles = _sample_uniform(-max_angle_rad, max_angle_rad, count)
    rotation = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(count, 2, 2)
    affine = torch.cat([rotation * scales[:, None], shifts[..., None]], 2)
    grid = functional.affine_grid(affine, [count, 1, THUMBNAIL_PX, THUMBNAIL_PX], align_corners=False)
    grid = grid + warp_strength * _sample_smooth_noise(count, 4, 2).permute(0, 2, 3, 1)
    background = (torch.rand(count, 1, 1, 1) < 0.2) * torch.rand(count, 1, 1, 1).sqrt()
    return (functional.grid_sample(images[:, None] - background, grid, align_corners=False) + background)[:, 0]


def _randomize_exposure(images: torch.Tensor) -> torch.Tensor:
    """Apply a random gamma, noise, and a bright region that imitates an opaque lung or a device."""
    count = len(images)
    opacity = (_sample_smooth_noise(count, 5)[:, 0] - 0.5).clamp(0, 0.7) * (torch.rand(count, 1, 1) < 0.4)
    gamma_corrected = images.clamp(0, 1) ** _sample_uniform(-0.8, 0.8, count, 1, 1).exp()
    return torch.lerp(gamma_corrected, torch.full_like(gamma_corrected, 0.9), opacity) + 0.03 * torch.rand(
        count, 1, 1
    ) * torch.randn_like(gamma_corrected)


def _augment_chests(images: torch.Tensor) -> torch.Tensor:
    count = len(images)
    scales = _sample_uniform(-0.2, 0.4, count, 1).exp() * _sample_uniform(-0.18, 0.18, count, 2).exp()
    shifts = _sample_uniform(-1, 1, count, 2) * (0.1 + 0.6 * (scales - 1).clamp_min(0))
    return _randomize_exposure(_warp_images(images, scales, shifts, 0.22, 0.03))


def _synthesize_laterals(frontals: torch.Tensor) -> torch.Tensor:
    """Imitate a lateral view: one wide lung field, the spine at the back, bright shoulders, and air on both sides."""
    count = len(frontals)
    superimposed = torch.lerp(frontals, frontals.flip(-1), _sample_uniform(0, 1, count, 1, 1))
    scales = torch.cat([_sample_uniform(0.42, 0.75, count, 1), _sample_uniform(0.85, 1.25, count, 1)], 1)
    shifts = torch.cat([_sample_uniform(0.28, 0.5, count, 1), _sample_uniform(-0.15, 0.15, count, 1)], 1)
    images = _warp_images(superimposed, scales, shifts, 0.2, 0.05)
    x = torch.linspace(-1, 1, THUMBNAIL_PX)
    y = x[:, None]
    shoulders = ((_sample_uniform(-0.95, -0.4, count, 1, 1) - y) * 6 + _sample_smooth_noise(count, 4)[:, 0]).sigmoid()
    images = images.lerp(_sample_uniform(0.6, 1, count, 1, 1), shoulders * _sample_uniform(0.2, 1, count, 1, 1))
    # The mediastinum and the other lung lie behind the spine, so it is darker than in a frontal view.
    images = images * (1 - _sample_uniform(0, 0.45, count, 1, 1) * ((-0.3 - x) * 6).sigmoid() * (1 - y.abs()))
    back = _sample_uniform(-1.15, -0.6, count, 1, 1) + _sample_uniform(0, 0.35, count, 1, 1) * (y - 0.1) ** 2
    front = _sample_uniform(0.6, 1.15, count, 1, 1) - _sample_uniform(0, 0.7, count, 1, 1) * y.clamp_max(0) ** 2
    images = images * (torch.minimum(x - back, front - x) * _sample_uniform(6, 25, count, 1, 1)).sigmoid()
    return torch.where(torch.rand(count, 1, 1) < 0.5, images, images.flip(-1))


def _synthesize_negatives(images: torch.Tensor) -> torch.Tensor:
    count = len(images)
    zoomed = _warp_images(
        images, _sample_uniform(0.1, 0.35, count, 2), _sample_uniform(-0.9, 0.9, count, 2), math.pi, 0.03
    )
    sides = torch.tensor([0.48, 0.0]) * torch.randn(count, 1).sign()
    one_lung = _warp_images(images, torch.tensor([0.48, 1.0]) * _sample_uniform(0.8, 1.1, count, 2), sides, 0.2, 0.03)
    scrambled = _warp_images(
        images, _sample_uniform(0.7, 1.5, count, 2), _sample_uniform(-0.6, 0.6, count, 2), math.pi, 0.7
    )
    cell_count = int(torch.randint(2, 9, ()))
    noise = sum(
        _sample_smooth_noise(count, cell_count * 2**octave)[:, 0] * torch.rand(count, 1, 1) ** octave
        for octave in range(4)
    )
    shapes = (_sample_smooth_noise(count, cell_count)[:, 0] * 8).sigmoid() * (0.5 + 0.5 * zoomed)
    # Imitate a limb, a skull or a CT slice: a bright, often symmetric shape on a dark background.
    texture = torch.where(torch.rand(count, 1, 1) < 0.5, zoomed, (_sample_smooth_noise(count, 10)[:, 0]).sigmoid())
    texture = torch.where(torch.rand(count, 1, 1) < 0.5, texture, (texture + texture.flip(-1)) / 2)
    axis = torch.linspace(-1, 1, THUMBNAIL_PX)
    outline = (axis[:, None] / _sample_uniform(0.6, 3, count, 1, 1)) ** 2 + (
        axis / _sample_uniform(0.15, 1, count, 1, 1)
    ) ** 2
    body = (0.3 + 0.7 * texture) * ((1 - outline) * _sample_uniform(1, 10, count, 1, 1)).clamp(0, 1)
    return _randomize_exposure(
        torch.cat([zoomed, one_lung, scrambled, torch.sigmoid(torch.as_tensor(noise)), shapes, body])
    )


def _sample_batch(pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    def sample_images(count: int) -> torch.Tensor:
        return pixels[torch.randint(len(pixels), (count,))] / 255

    chests = _augment_chests(sample_images(NON_CHEST_CLASS * _IMAGES_PER_POSE)).split(_IMAGES_PER_POSE)
    negatives = torch.cat(
        [
            _synthesize_negatives(sample_images(_NEGATIVES_PER_KIND)),
            _randomize_exposure(_synthesize_laterals(sample_images(_LATERALS_PER_BATCH))),
        ]
    )
    images = [
        apply_pose(pose_images.flip(-1) if pose % 2 else pose_images, pose // 8, pose // 2 % 4)
        for pose, pose_images in enumerate(chests)
    ]
    images += [apply_pose(negative[None], *divmod(int(torch.randint(8, ())), 4)) for negative in negatives]
    classes = torch.arange(NON_CHEST_CLASS).repeat_interleave(_IMAGES_PER_POSE)
    return torch.cat(images), torch.cat([classes, torch.full((len(negatives),), NON_CHEST_CLASS)])


def train_input_check(tables: Sequence[Path], output_path: Path, epoch_count: int, seed: int) -> float:
    """Write the last epoch to `output_path`, and return the fraction of `val` images that it accepts."""
    train_images = read_images(tables, "train")
    pixels = torch.from_numpy(
        np.stack([build_model_input(image.decode_pixels(), _SOURCE_GEOMETRY) for image in train_images])
    )
    thumbnails = torch.from_numpy(
        np.stack([build_thumbnail(image.decode_pixels()) for image in read_images(tables, "val")])
    )
    torch.manual_seed(seed)
    network = InputCheckNetwork()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, epoch_count * _STEPS_PER_EPOCH, pct_start=0.1)
    identity = compute_fingerprint(epoch_count, seed, *(image.encoded_image for image in train_images))
    run = TrainingRun(
        output_path.with_suffix(".checkpoint"), identity, seed, gate=network, optimizer=optimizer, schedule=schedule
    )
    accepted_fraction = 0.0
    for epoch, _ in run.iterate_epochs(epoch_count):
        network.train()
        for _ in range(_STEPS_PER_EPOCH):
            inputs, classes = _sample_batch(pixels)
            optimizer.zero_grad()
            functional.cross_entropy(network(inputs), classes).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            results = [result for batch in thumbnails.split(64) for result in network.eval().classify_thumbnails(batch)]
        accepted_fraction = sum(result.rejection_reason is None for result in results) / len(results)
        STDERR.print(f"epoch {epoch}: {accepted_fraction:.1%} of the val images are accepted")
        save_weights(output_path, network, {})
    return accepted_fraction
