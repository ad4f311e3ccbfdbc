"""Fixed augmentations (crop and gamma) of each image, and a disk cache of the frozen backbone's features."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from rich.progress import track

from tocsin_models.common.backbones import ImageBackbone
from tocsin_models.common.progress import STDERR
from tocsin_models.common.training_loop import compute_fingerprint
from tocsin_models.imaging.dataset import TableImage
from tocsin_models.imaging.encoders.bundled import get_geometry
from tocsin_models.imaging.language.locations import Area
from tocsin_models.imaging.network import ImageHead
from tocsin_models.imaging.preprocessing import build_model_input

_BATCH_SIZE = 32
_DECODER_THREADS = 8
_MILD_VIEW_COUNT = 3
_PCA_SAMPLE_SIZE = 200


class AugmentedView:
    """View 0 is the unaugmented image. Later views scale and shift it, so that sides are learned from anatomy."""

    def __init__(self, images: Sequence[TableImage], index: int, side_px: int) -> None:
        generator = np.random.default_rng(index)
        margin_range = (0, 0) if index == 0 else (0, 0.1) if index < _MILD_VIEW_COUNT else (-0.25, 0.12)
        margins = generator.uniform(margin_range[0], margin_range[1], (len(images), 4))
        self.images = images
        self.index = index
        self._geometry = get_geometry(side_px)
        self.crops = np.hstack([margins[:, :2], 1 - margins[:, 2:]])
        self._gammas = np.exp(generator.uniform(-0.35, 0.35, len(images)) if index else np.zeros(len(images)))

    def _render_image(self, index: int) -> NDArray[np.uint8]:
        pixels = self.images[index].decode_pixels()
        left, top, right, bottom = (self.crops[index] * np.tile(pixels.shape[::-1], 2)).astype(int).tolist()
        cropped = np.asarray(Image.fromarray(pixels).crop((left, top, right, bottom)))
        return build_model_input(cropped ** self._gammas[index], self._geometry)

    def render_batch(self, indices: Sequence[int]) -> torch.Tensor:
        with ThreadPoolExecutor(_DECODER_THREADS) as pool:
            return torch.from_numpy(np.stack(list(pool.map(self._render_image, indices))))

    def compute_patch_masks(self, indices: Sequence[int], areas: Sequence[Area], side: int) -> torch.Tensor:
        """Return [pairs, patches] masks of the patches centred in each area, or else of the nearest patch."""
        crops, edges = self.crops[list(indices)], np.array(areas).reshape(-1, 4)
        steps = (np.arange(side) + 0.5) / side
        axis_masks = []
        for axis in (1, 0):
            centres = crops[:, axis, None] + steps * (crops[:, axis + 2] - crops[:, axis])[:, None]
            low, high = edges[:, axis, None], edges[:, axis + 2, None]
            distance = np.maximum(low - centres, centres - high).clip(0)
            axis_masks.append(distance == distance.min(1, keepdims=True))
        return torch.from_numpy(axis_masks[0][:, :, None] & axis_masks[1][:, None, :]).flatten(1)


class FeatureCache:
    """Memory-mapped features, so that the dataset need not fit in memory."""

    def __init__(self, directory: Path, backbone: ImageBackbone, head: ImageHead, images: Sequence[TableImage]) -> None:
        """Fit the PCA of `head` on `images`, or load the one that the cache was written with."""
        self._backbone, self._head = backbone, head
        self._directory = directory / compute_fingerprint(
            backbone.digest, get_geometry(backbone.side_px), *(image.encoded_image for image in images)
        )
        self._directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        components_path = self._directory / "components.npz"
        if not components_path.exists():
            sample_indices = range(0, len(images), max(1, len(images) // _PCA_SAMPLE_SIZE))
            view = AugmentedView(images, 0, backbone.side_px)
            starts = range(0, len(sample_indices), _BATCH_SIZE)
            head.fit_components(
                torch.cat(
                    [backbone(view.render_batch(sample_indices[start : start + _BATCH_SIZE])) for start in starts]
                )
            )
            np.savez(components_path, centre=head.centre.cpu().numpy(), components=head.components.cpu().numpy())
        with np.load(components_path) as arrays:
            head.load_state_dict({name: torch.from_numpy(arrays[name]) for name in arrays.files}, strict=False)

    def get_path(self, view: AugmentedView) -> Path:
        return (
            self._directory / f"{compute_fingerprint(*(image.encoded_image for image in view.images))}-{view.index}.npy"
        )

    def load_features(self, view: AugmentedView) -> NDArray[Any]:
        path, head = self.get_path(view), self._head
        if not path.exists():
            temporary_path, image_count = path.with_suffix(".partial"), len(view.images)
            shape = (image_count, head.side**2, head.components.shape[1])
            output = np.lib.format.open_memmap(temporary_path, "w+", np.float16, shape)
            for start in track(
                range(0, image_count, _BATCH_SIZE), f"Embedding view {view.index}", console=STDERR, transient=True
            ):
                pixels = view.render_batch(range(start, min(start + _BATCH_SIZE, image_count)))
                output[start : start + _BATCH_SIZE] = (
                    head.compress_features(self._backbone(pixels)).half().cpu().numpy()
                )
            output.flush()
            temporary_path.replace(path)
        features: NDArray[Any] = np.load(path, mmap_mode="r")
        return features
