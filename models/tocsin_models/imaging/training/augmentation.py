"""Random transforms of a batch of images, on the device that holds it. Values and coordinates are in [0, 1]."""

import math

import torch
from torch.nn import functional

_MAX_ROTATION_RAD = math.radians(12)
_MIN_RESOLUTION_FRACTION = 0.6
_MIN_LESION_RADIUS, _MAX_LESION_RADIUS = 0.012, 0.09
_LESION_SEARCH_CELLS = 32


def _sample_uniform(images: torch.Tensor, low: float, high: float, *shape: int) -> torch.Tensor:
    """Return one sample of `shape` per image. The default shape broadcasts over the pixels."""
    return images.new_empty((len(images), *(shape or (1, 1)))).uniform_(low, high)


def _sample_smooth_noise(images: torch.Tensor, cell_count: int) -> torch.Tensor:
    cells = _sample_uniform(images, -1, 1, 1, cell_count, cell_count)
    return functional.interpolate(cells, images.shape[1:], mode="bilinear")[:, 0]


def sample_affine_transforms(images: torch.Tensor) -> torch.Tensor:
    """Return [images, 2, 3] matrices for `affine_grid`: zoom, aspect ratio, rotation, shift and horizontal flip."""
    scales = (_sample_uniform(images, -0.22, 0.12, 1) + _sample_uniform(images, -0.08, 0.08, 2)).exp()
    scales[:, :1] *= torch.where(_sample_uniform(images, 0, 1, 1) < 0.5, -1, 1)
    angles = _sample_uniform(images, -_MAX_ROTATION_RAD, _MAX_ROTATION_RAD, 1)
    rotations = torch.cat([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(-1, 2, 2)
    return torch.cat([rotations * scales[:, None], _sample_uniform(images, -0.12, 0.12, 2, 1)], 2)


def _build_grid(transforms: torch.Tensor, side: int) -> torch.Tensor:
    return functional.affine_grid(transforms, [len(transforms), 1, side, side], align_corners=False)


def warp_images(images: torch.Tensor, transforms: torch.Tensor) -> torch.Tensor:
    grid = _build_grid(transforms, images.shape[1])
    return functional.grid_sample(images[:, None], grid, mode="bicubic", align_corners=False)[:, 0].clamp(0, 1)


def compute_box_masks(boxes: torch.Tensor, transforms: torch.Tensor, grid_side: int) -> torch.Tensor:
    """Map [images, boxes, 4] to [images, boxes, patches]: the warped patches centred in the box, else the nearest."""
    centres = (_build_grid(transforms, grid_side).flatten(1, 2)[:, None] + 1) / 2
    distances = torch.maximum(boxes[:, :, None, :2] - centres, centres - boxes[:, :, None, 2:]).clamp_min(0).sum(-1)
    return distances == distances.amin(-1, keepdim=True)


def randomize_appearance(images: torch.Tensor) -> torch.Tensor:
    """Vary resolution, sharpness, tone curve and noise, which identify an image's source and not its findings."""
    side = images.shape[1]
    reduced_side = round(side * float(torch.empty(()).uniform_(_MIN_RESOLUTION_FRACTION, 1)))
    reduced = functional.interpolate(images[:, None], reduced_side, mode="bilinear", antialias=True)
    blurred = functional.interpolate(reduced, side, mode="bilinear")[:, 0]
    images = images.lerp(blurred, _sample_uniform(images, -0.7, 1.2).clamp_max(1))
    # Many detectors amplify local contrast, which is an unsharp mask with a wide kernel.
    local_mean = functional.interpolate(functional.avg_pool2d(images[:, None], 12), side, mode="bilinear")[:, 0]
    images = images.lerp(local_mean, _sample_uniform(images, -0.8, 0.8).clamp_max(0))
    images = images.clamp(0, 1) ** (_sample_uniform(images, -0.45, 0.45) + 0.15 * _sample_smooth_noise(images, 3)).exp()
    images = (images - 0.5) * _sample_uniform(images, 0.85, 1.12) + _sample_uniform(images, 0.45, 0.53)
    return (images + torch.randn_like(images) * _sample_uniform(images, -0.01, 0.015).clamp_min(0)).clamp(0, 1)


def add_round_lesions(images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Project one irregular sphere onto a lung of each image. Return the images and their [images, 4] boxes."""
    cell_count, side = _LESION_SEARCH_CELLS, images.shape[1]
    # The lungs are the darkest part of this window, which excludes the air beside the patient.
    top, bottom, left, right = (round(cell_count * edge) for edge in (0.18, 0.7, 0.18, 0.82))
    window = functional.adaptive_avg_pool2d(images, cell_count)[:, top:bottom, left:right].flatten(1)
    is_dark = window <= window.quantile(0.45, dim=1, keepdim=True)
    cells = (torch.rand_like(window) * is_dark).argmax(1)
    centres = torch.stack([cells % (right - left) + left, cells // (right - left) + top], 1)
    centres = (centres + _sample_uniform(images, 0, 1, 2)) / cell_count
    radius = _sample_uniform(images, math.log(_MIN_LESION_RADIUS), math.log(_MAX_LESION_RADIUS), 1).exp()
    radii = radius * _sample_uniform(images, -0.2, 0.2, 2).exp()

    axis = (torch.arange(side, device=images.device) + 0.5) / side
    x, y = ((axis - centres[..., None]) / radii[..., None]).unbind(1)
    outline = 1 + 0.25 * _sample_smooth_noise(images, 20) + 0.12 * _sample_smooth_noise(images, 60)
    thickness = (1 - (x[:, None] ** 2 + y[:, :, None] ** 2) * outline).clamp_min(0) ** _sample_uniform(images, 0.5, 1.3)
    attenuation = (0.12 + 5 * radius[..., None]) * _sample_uniform(images, 0.6, 1.3) * thickness
    return images + attenuation * (0.95 - images).clamp_min(0), torch.cat([centres - radii, centres + radii], 1)
