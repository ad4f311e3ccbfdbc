"""Labels and boxes as tensors for backbone tuning, and sampling weights that favour the rare ones."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tocsin_models.imaging.dataset import TableImage
from tocsin_models.imaging.training.report_terms import match_terms, select_terms

_RARE_FRACTION_THRESHOLD = 0.2
_MAX_SAMPLING_WEIGHT = 6.0


class Targets(NamedTuple):
    truth: torch.Tensor
    """[images, labels]: 1, 0, or NaN where it is unknown."""
    boxes: torch.Tensor
    """[images, boxes, 4], padded to the largest box count."""
    box_labels: torch.Tensor
    """[images, boxes, labels], one-hot. All zeros for padding."""

    def select(self, indices: torch.Tensor) -> "Targets":
        return Targets(*(tensor[indices] for tensor in self))


def _get_unlabelled_reports(images: Sequence[TableImage]) -> dict[int, str]:
    return {index: image.report for index, image in enumerate(images) if image.report and image.findings is None}


def _list_annotated_labels(images: Sequence[TableImage]) -> set[str]:
    return {label for image in images for label in (*(image.findings or ()), *image.boxed_findings)}


def list_labels(images: Sequence[TableImage]) -> list[str]:
    """Return the labels and the boxes' labels, with the frequent terms of the reports that have no labels."""
    return sorted(_list_annotated_labels(images).union(select_terms(list(_get_unlabelled_reports(images).values()))))


def _get_truth(image: TableImage, label: str, is_box_only: bool) -> float:
    if label in image.boxed_findings:
        return 1
    if image.findings is None:
        return math.nan
    if label in image.findings:
        return math.nan if image.is_read_as_normal else 1
    if image.is_read_as_normal:
        return 0
    # An abnormal image may have a finding that the label column never lists, without a box for it.
    return math.nan if image.has_conflicting_labels or (is_box_only and image.findings) else 0


def build_targets(images: Sequence[TableImage], labels: Sequence[str], device: torch.device) -> Targets:
    listed_labels = {label for image in images for label in image.findings or ()}
    truth = np.array([[_get_truth(image, label, label not in listed_labels) for label in labels] for image in images])
    truth = truth.astype(float)
    if reports := _get_unlabelled_reports(images):
        # A label set that lacks "scoliosis" is no evidence against it.
        truth[:, ~np.isin(labels, list(_list_annotated_labels(images)))] = math.nan
        truth[list(reports)] = np.fmax(truth[list(reports)], match_terms(list(reports.values()), labels))
    max_box_count = max(1, *(len(image.boxes) for image in images))
    boxes = np.zeros((len(images), max_box_count, 4))
    box_labels = np.zeros((len(images), max_box_count, len(labels)))
    for image_index, image in enumerate(images):
        for box_index, box in enumerate(image.boxes):
            boxes[image_index, box_index] = box.area
            box_labels[image_index, box_index] = [label == box.phrase for label in labels]
    return Targets(*(torch.tensor(values, dtype=torch.float32, device=device) for values in (truth, boxes, box_labels)))


def compute_sampling_weights(images: Sequence[TableImage]) -> NDArray[np.float64]:
    """Repeat-factor sampling (Gupta et al., LVIS, 2019), by each image's rarest label or box. The sum is 1."""
    categories = [
        [("box", label) for label in image.boxed_findings]
        + [("label", label) for label in image.findings or () if not image.has_conflicting_labels]
        for image in images
    ]
    counts = Counter(category for image_categories in categories for category in image_categories)
    rarest_counts = np.array([min((counts[category] for category in row), default=len(images)) for row in categories])
    weights = np.sqrt(_RARE_FRACTION_THRESHOLD * len(images) / rarest_counts).clip(1, _MAX_SAMPLING_WEIGHT)
    return np.asarray(weights / weights.sum())


def compute_source_log_odds(images: Sequence[TableImage], truth: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Return [images, labels]: each label's log odds among the sampled images of the same source.

    With these added to the logits, recognizing an image's source no longer lowers the loss.
    """
    sources = torch.tensor([image.source_side_px or 0 for image in images], device=truth.device)
    log_odds = torch.zeros_like(truth)
    for source in sources.unique():
        is_member = sources == source
        counts = weights * is_member * len(images)
        log_odds[is_member] = ((counts @ (truth == 1).float() + 1) / (counts @ (truth == 0).float() + 1)).log()
    return log_odds
