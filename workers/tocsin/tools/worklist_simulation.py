"""Queueing simulation of a radiology reading room: Poisson arrivals, read in FIFO or worklist order."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tocsin.common.errors import SetupError
from tocsin.domain.policy.model import Policy
from tocsin.domain.worklist import compute_urgency, get_tier, sort_studies
from tocsin_schemas.events import Tier

READING_ORDERS = ("first in, first out", "Tocsin", "perfect model")
MIN_WAIT_MINUTES = 1e-9
"""The floor of a wait that is a divisor."""
_RESAMPLE_STUDY_COUNT = 20_000
_TARGET_FINDING = "pneumothorax"


@dataclass(frozen=True)
class SimulationParameters:
    study_count: int
    reader_count: int
    utilization: float
    read_minutes: float
    pneumothorax_fraction: float
    normal_fraction: float
    stat_fraction: float
    """STAT orders are independent of the findings, and come first in every reading order."""


class LabelledImage(NamedTuple):
    true_findings: frozenset[str]
    scores: Mapping[str, float] | None
    """None if the input check rejected the image."""
    positive_findings: Sequence[str]


class _QueuedStudy(NamedTuple):
    arrived: float
    tier: Tier
    urgency: float | None
    study_index: int


def compute_wait_times(
    arrival_times: Sequence[float],
    read_durations: Sequence[float],
    priorities: Sequence[tuple[Tier, float | None]],
    reader_count: int,
    max_wait: float,
) -> NDArray[np.float64]:
    """Return each study's wait until its reading starts. Reading is non-preemptive."""
    reader_free_times, queue, wait_times, next_index = (
        [0.0] * reader_count,
        list[_QueuedStudy](),
        np.empty(len(arrival_times)),
        0,
    )
    for _ in arrival_times:
        now = heapq.heappop(reader_free_times)
        now = max(now, queue[-1].arrived if queue else arrival_times[next_index])
        while next_index < len(arrival_times) and arrival_times[next_index] <= now:
            queue.append(_QueuedStudy(arrival_times[next_index], *priorities[next_index], next_index))
            next_index += 1
        study = queue[0] if len(queue) == 1 else sort_studies(queue, now - max_wait)[0]
        queue.remove(study)
        wait_times[study.study_index] = now - study.arrived
        heapq.heappush(reader_free_times, now + read_durations[study.study_index])
    return wait_times


def _classify_images(images: Sequence[LabelledImage]) -> NDArray[np.int64]:
    """0 is a pneumothorax, 1 is normal, and 2 is any other finding."""
    return np.array(
        [0 if _TARGET_FINDING in image.true_findings else 2 if image.true_findings else 1 for image in images]
    )


def _compute_sampling_probabilities(
    images: Sequence[LabelledImage], parameters: SimulationParameters
) -> NDArray[np.float64]:
    classes = _classify_images(images)
    class_fractions, class_counts = (
        np.array(
            [
                parameters.pneumothorax_fraction,
                parameters.normal_fraction,
                1 - parameters.pneumothorax_fraction - parameters.normal_fraction,
            ]
        ),
        np.bincount(classes, minlength=3),
    )
    if class_fractions[2] < 0:
        raise SetupError(
            f"--pneumothorax ({parameters.pneumothorax_fraction}) plus --normal ({parameters.normal_fraction}) "
            "must not exceed 1"
        )
    if not class_counts.all():
        raise SetupError(
            "--data must include a chest X-ray with a pneumothorax, a normal one, and one with another finding"
        )
    return np.asarray(class_fractions[classes] / class_counts[classes])


def simulate_reading(
    images: Sequence[LabelledImage],
    parameters: SimulationParameters,
    policy: Policy,
    seed: int,
    orders: Sequence[str] = READING_ORDERS,
) -> tuple[dict[str, NDArray[np.float64]], NDArray[np.bool_]]:
    """Return each reading order's waits in minutes, and a pneumothorax mask. All orders get the same arrivals."""
    rng = np.random.default_rng(seed)
    image_indexes = rng.choice(
        len(images), parameters.study_count, p=_compute_sampling_probabilities(images, parameters)
    ).tolist()
    arrival_times = (
        rng.exponential(
            parameters.read_minutes / parameters.reader_count / parameters.utilization, parameters.study_count
        )
        .cumsum()
        .tolist()
    )
    read_durations = rng.exponential(parameters.read_minutes, parameters.study_count).tolist()
    is_stat = (rng.random(parameters.study_count) < parameters.stat_fraction).tolist()
    oracle_images = [
        LabelledImage(
            image.true_findings,
            dict.fromkeys(image.true_findings, 1.0),
            [*(image.true_findings & policy.findings.keys())],
        )
        for image in images
    ]
    unscored_images = [LabelledImage(image.true_findings, None, []) for image in images]
    images_by_order, waits_by_order = (
        dict(zip(READING_ORDERS, (unscored_images, images, oracle_images), strict=True)),
        {},
    )
    for order in orders:
        priorities = [
            [
                (
                    get_tier(order_priority, image.positive_findings, policy),
                    None if image.scores is None else compute_urgency(image.scores, order_priority, 0, policy),
                )
                for order_priority in ("", "stat")
            ]
            for image in images_by_order[order]
        ]
        waits_by_order[order] = compute_wait_times(
            arrival_times,
            read_durations,
            [priorities[index][has_stat_order] for index, has_stat_order in zip(image_indexes, is_stat, strict=True)],
            parameters.reader_count,
            policy.worklist.longest_wait_minutes,
        )
    return waits_by_order, np.array([_TARGET_FINDING in image.true_findings for image in images])[image_indexes]


def iterate_resampled_wait_ratios(
    images: Sequence[LabelledImage], parameters: SimulationParameters, policy: Policy
) -> Iterator[float]:
    """Yield the pneumothorax wait of each bootstrap resample of `images`, over that of `images` themselves.

    Images are resampled within their class. Every run has the same arrivals and classes, so only the images differ.
    """
    parameters = replace(parameters, study_count=min(parameters.study_count, _RESAMPLE_STUDY_COUNT))
    classes, rng, order = _classify_images(images), np.random.default_rng(0), READING_ORDERS[1]

    def compute_mean_wait(sample: Sequence[LabelledImage]) -> float:
        (metrics,) = compute_wait_metrics(*simulate_reading(sample, parameters, policy, 0, [order]))
        return max(float(metrics["pneumothorax_wait_minutes"]), MIN_WAIT_MINUTES)

    baseline_wait, class_members = compute_mean_wait(images), [np.flatnonzero(classes == index) for index in range(3)]
    while True:
        yield compute_mean_wait([images[rng.choice(class_members[index])] for index in classes]) / baseline_wait


def compute_wait_metrics(
    waits_by_order: Mapping[str, NDArray[np.float64]], is_pneumothorax: NDArray[np.bool_]
) -> list[dict[str, Any]]:
    return [
        {
            "order": order,
            "pneumothorax_wait_minutes": float(wait_times[is_pneumothorax].mean()) if is_pneumothorax.any() else 0.0,
            "mean_wait_minutes": float(wait_times.mean()),
            "longest_wait_minutes": float(wait_times.max()),
        }
        for order, wait_times in waits_by_order.items()
    ]


def plot_wait_times(
    path: Path, waits_by_order: Mapping[str, NDArray[np.float64]], is_pneumothorax: NDArray[np.bool_]
) -> None:
    from tocsin_models.common.plots import create_subplots

    with create_subplots(path, 2, size_inches=4.2) as axes:
        for panel, (title, mask) in zip(
            axes, {"pneumothorax": is_pneumothorax, "every study": np.ones_like(is_pneumothorax)}.items(), strict=True
        ):
            for (order, wait_times), style in zip(waits_by_order.items(), (":", "-", "--"), strict=True):
                panel.ecdf(wait_times[mask], complementary=True, label=order, linestyle=style)
            panel.set(title=title, xlabel="minutes until reading starts", ylabel="fraction still waiting", yscale="log")
            panel.legend(frameon=False)
