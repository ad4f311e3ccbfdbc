"""Phrase grounding metrics: heat maps against radiologists' boxes, and against the side or zone in a phrase."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tocsin_models.common import bootstrap
from tocsin_models.common.bootstrap import summarize_metrics
from tocsin_models.common.plots import create_subplots
from tocsin_models.imaging.client import ImageClient
from tocsin_models.imaging.dataset import TableImage
from tocsin_models.imaging.embeddings import Prompts
from tocsin_models.imaging.evaluation.sample import Row, Sample, build_refusal_rows
from tocsin_models.imaging.heatmap import SimilarityMap, render_overlay
from tocsin_models.imaging.language.locations import Area
from tocsin_models.imaging.preprocessing import build_display_image

_GRID_SIDE = 96
_IOU_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9)
_LOCATION_SAMPLE_SIZE = 150
_LOCALIZED_TERMS = ("effusion", "pneumothorax", "consolidation", "opacity", "mass", "nodule")
# The first template occurs in training. The second is held out.
_LOCATION_TEMPLATES = ("{place} {thing}", "{thing} involving the {place} half of the thorax")


def _build_mask(areas: Sequence[Area]) -> NDArray[np.bool_]:
    centres = (np.arange(_GRID_SIDE) + 0.5) / _GRID_SIDE
    mask = np.zeros((_GRID_SIDE, _GRID_SIDE), bool)
    for left, top, right, bottom in areas:
        mask |= np.outer((top <= centres) & (centres <= bottom), (left <= centres) & (centres <= right))
    return mask


def _group_boxes(images: Sequence[TableImage]) -> dict[str, dict[int, list[Area]]]:
    boxes_by_phrase: dict[str, dict[int, list[Area]]] = defaultdict(lambda: defaultdict(list))
    for index, image in enumerate(images):
        for phrase, area in image.boxes:
            boxes_by_phrase[phrase][index].append(area)
    return dict(sorted(boxes_by_phrase.items()))


def _get_relative_peak(similarity_map: SimilarityMap) -> tuple[float, float]:
    x, y = similarity_map.peak
    return x / similarity_map.frame.width, y / similarity_map.frame.height


def _compute_box_metrics(
    similarity_map: SimilarityMap, areas: Sequence[Area], baseline_point: tuple[float, float]
) -> tuple[float, ...]:
    values, box_mask = similarity_map.render_array(_GRID_SIDE, _GRID_SIDE), _build_mask(areas)
    inside_values, outside_values = (values[mask & np.isfinite(values)] for mask in (box_mask, ~box_mask))
    contrast = (
        (inside_values.mean() - outside_values.mean()) / np.sqrt(inside_values.var() + outside_values.var() + 1e-12)
        if inside_values.size
        else 0
    )
    normalized = (values - np.nanmin(values)) / (np.nanmax(values) - np.nanmin(values) + 1e-9)
    mean_iou = np.mean(
        [
            ((normalized >= threshold) & box_mask).sum() / max(1, ((normalized >= threshold) | box_mask).sum())
            for threshold in _IOU_THRESHOLDS
        ]
    )
    is_peak_inside, is_baseline_inside = (
        any(area.contains_point(*point) for area in areas)
        for point in (_get_relative_peak(similarity_map), baseline_point)
    )
    return is_peak_inside, is_baseline_inside, float(contrast), float(mean_iou)


def evaluate_boxes(sample: Sample, client: ImageClient) -> Iterator[Row]:
    """Yield metrics per phrase. `fixed_guess` is the best constant baseline: the point that most boxes cover."""
    boxes_by_phrase = _group_boxes(sample.images)
    prompts = client.embed_prompts({phrase: Prompts.from_phrases(phrase) for phrase in boxes_by_phrase})
    results: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    yield from build_refusal_rows(prompts)
    for phrase in prompts.queries:
        areas_by_image = boxes_by_phrase[phrase]
        row, column = divmod(
            int(np.sum([_build_mask(areas) for areas in areas_by_image.values()], 0).argmax()), _GRID_SIDE
        )
        for index, areas in areas_by_image.items():
            similarity_map = prompts.compute_similarity_map(sample.embedded_images[index].embedding, phrase)
            results[phrase].append(
                (
                    index,
                    *_compute_box_metrics(
                        similarity_map, areas, ((column + 0.5) / _GRID_SIDE, (row + 0.5) / _GRID_SIDE)
                    ),
                )
            )
    pooled_results = (
        {"all": [result for phrase_results in results.values() for result in phrase_results]} if results else {}
    )
    for phrase, phrase_results in (results | pooled_results).items():
        indices, *columns = np.array(phrase_results).T
        weights = sample.weights[:, indices.astype(int)]
        means = (bootstrap.compute_mean(column, weights) for column in columns)
        metrics = dict(zip(("peak_in_box", "fixed_guess", "cnr", "mean_iou"), means, strict=True))
        yield {"measure": "map", "finding": phrase, "boxes": len(phrase_results), **summarize_metrics(**metrics)}


def _is_peak_in_location(location: str, peak: tuple[float, float], image: TableImage) -> bool:
    """Compare `peak` with the centre of the lung boxes, or with the image's centre if there are none."""
    edges = np.array(image.lungs or [Area(0, 0, 1, 1)])
    centre_x, centre_y = (edges[:, :2].min(0) + edges[:, 2:].max(0)) / 2
    x, y = peak
    return bool({"left": x > centre_x, "right": x < centre_x, "upper": y < centre_y, "lower": y > centre_y}[location])


def evaluate_locations(sample: Sample, client: ImageClient) -> Iterator[Row]:
    indices = list(range(0, len(sample.images), -(-len(sample.images) // _LOCATION_SAMPLE_SIZE)))
    for kind, locations in (("side", ("left", "right")), ("zone", ("upper", "lower"))):
        for template in _LOCATION_TEMPLATES:
            locations_by_phrase = {
                template.format(place=location, thing=term): location
                for location in locations
                for term in _LOCALIZED_TERMS
            }
            prompts = client.embed_prompts({phrase: Prompts.from_phrases(phrase) for phrase in locations_by_phrase})
            if not prompts.queries:
                continue
            hit_rates = [
                np.mean(
                    [
                        _is_peak_in_location(
                            location,
                            _get_relative_peak(
                                prompts.compute_similarity_map(sample.embedded_images[index].embedding, phrase)
                            ),
                            sample.images[index],
                        )
                        for phrase, location in locations_by_phrase.items()
                        if phrase in prompts.queries
                    ]
                )
                for index in indices
            ]
            mean_hit_rate = bootstrap.compute_mean(np.array(hit_rates), sample.weights[:, indices])
            yield {
                "measure": "place",
                "named": kind,
                "wording": template,
                "films": len(indices),
                **summarize_metrics(peak_there=mean_hit_rate),
            }


def plot_heat_maps(path: Path, sample: Sample, client: ImageClient) -> None:
    """Plot the first two images with boxes for each finding, regardless of the map's accuracy."""
    boxes_by_phrase = _group_boxes(sample.images)
    prompts = client.embed_prompts({phrase: Prompts.from_phrases(phrase) for phrase in boxes_by_phrase})
    cases = [(phrase, *case) for phrase in prompts.queries for case in list(boxes_by_phrase[phrase].items())[:2]]
    if not cases:
        return
    with create_subplots(path, len(cases)) as axes:
        for panel, (phrase, index, areas) in zip(axes, cases, strict=True):
            similarity_map = prompts.compute_similarity_map(sample.embedded_images[index].embedding, phrase)
            panel.imshow(
                render_overlay(build_display_image(sample.images[index].decode_pixels()), similarity_map),
                extent=(0, 1, 1, 0),
            )
            for left, top, right, bottom in areas:
                panel.plot([left, right, right, left, left], [top, top, bottom, bottom, top], "c")
            panel.plot(*_get_relative_peak(similarity_map), "w+", markersize=12)
            panel.set_title(phrase)
            panel.set_axis_off()
