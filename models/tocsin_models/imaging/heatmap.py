"""Heat maps: the smoothed similarity of a phrase to each patch, in the source file's pixel coordinates."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tocsin_models.imaging.embeddings import Embedding, EmbeddingSpace, Query
from tocsin_models.imaging.preprocessing import Frame

_STEPS_PER_PATCH = 9
_OVERLAY_COLOURS = np.array([(120, 30, 140), (230, 70, 40), (255, 230, 90)])


class SimilarityMap(NamedTuple):
    grid: NDArray[np.float32]
    """One value per patch. It spans `frame.region`, in the stored orientation."""
    frame: Frame

    def render_array(self, width: int, height: int, resample: int = Image.Resampling.BILINEAR) -> NDArray[np.float32]:
        """Resample the map over the full image to `width` by `height`. NaN outside the model's input region."""
        scale = np.array([width / self.frame.width, height / self.frame.height] * 2)
        left, top, right, bottom = (round(edge) for edge in self.frame.region * scale)
        resized = Image.fromarray(self.grid).resize((max(1, right - left), max(1, bottom - top)), resample)
        canvas = Image.new("F", (width, height), math.nan)
        canvas.paste(resized, (left, top))
        return np.asarray(canvas)

    @property
    def peak(self) -> tuple[int, int]:
        side = len(self.grid) * _STEPS_PER_PATCH
        row, column = divmod(int(np.nanargmax(self.render_array(side, side, Image.Resampling.BICUBIC))), side)
        return int((column + 0.5) * self.frame.width / side), int((row + 0.5) * self.frame.height / side)

    @property
    def horizontal_position(self) -> float:
        """The peak's position, from 0 at the patient's right to 1 at the patient's left."""
        (x, y), orientation = self.peak, self.frame.orientation
        fraction = y / self.frame.height if orientation.transpose else x / self.frame.width
        return 1 - fraction if orientation.mirror else fraction

    def normalize_values(self) -> "SimilarityMap":
        """Return the map rescaled so that the median patch is 0 and the peak is 1."""
        above_median = self.grid - np.median(self.grid)
        return self._replace(grid=(above_median / max(float(above_median.max()), 1e-9)).clip(0).astype(np.float32))


def compute_similarity_map(embedding: Embedding, query: Query, space: EmbeddingSpace) -> SimilarityMap:
    from scipy.ndimage import gaussian_filter

    # With patch pooling, the map shows the same patch logits that produce the score.
    direction = query.present - query.absent if space.pooling == "patches" else query.present
    similarity = embedding.vectors[1:].astype(np.float32) @ direction
    side = math.isqrt(len(similarity))
    smoothed = gaussian_filter(similarity.reshape(side, side), space.smoothing_patches)
    return SimilarityMap(np.ascontiguousarray(embedding.frame.orientation.undo(smoothed)), embedding.frame)


def render_overlay_layer(similarity_map: SimilarityMap, width: int, height: int) -> Image.Image:
    """Return an RGBA layer to composite over the image."""
    intensity: NDArray[Any] = np.nan_to_num(
        similarity_map.normalize_values().render_array(width, height, Image.Resampling.BICUBIC)
    ).clip(0, 1)
    steps = np.linspace(0, 1, 256)
    channels = [np.interp(steps, (0.4, 0.7, 1), colour) for colour in _OVERLAY_COLOURS.T]
    palette = np.stack([*channels, np.interp(steps, (0.4, 0.8), (0, 120))], axis=1).astype(np.uint8)
    return Image.fromarray(palette[(intensity * 255).astype(np.uint8)])


def render_overlay(image: Image.Image, similarity_map: SimilarityMap) -> Image.Image:
    return Image.alpha_composite(image.convert("RGBA"), render_overlay_layer(similarity_map, *image.size)).convert(
        "RGB"
    )
