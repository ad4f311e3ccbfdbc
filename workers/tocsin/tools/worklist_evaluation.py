"""Input and summary of the worklist simulation: model scores on labelled chest X-rays, and means over runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from tocsin.adapters.inference.imaging import FindingScorer
from tocsin.common.errors import SetupError
from tocsin.domain.policy.rules import Finding
from tocsin.tools.worklist_simulation import MIN_WAIT_MINUTES, LabelledImage
from tocsin_models.imaging.client import ImageClient
from tocsin_models.imaging.dataset import read_images
from tocsin_models.imaging.evaluation.sample import Sample


def find_image_table(data_path: Path, split: str) -> Path:
    """Return `data_path` if it is a file, or else the NIH table of `split` under it. Raises SetupError."""
    file_name = f"nih_{split}.parquet"
    for path in (data_path, data_path / file_name, data_path / "imaging" / file_name):
        if path.is_file():
            return path
    raise SetupError(f"--data must be a table of labelled chest X-rays, or a directory containing imaging/{file_name}")


def score_images(
    table_path: Path, split: str, client: ImageClient, rules: Mapping[str, Finding]
) -> list[LabelledImage]:
    scorer, sample = FindingScorer(client, rules), Sample.from_images(read_images([table_path], split), client)
    images = []
    for table_image, (embedding, input_check) in zip(sample.images, sample.embedded_images, strict=True):
        scores = None if input_check.rejection_reason else scorer.compute_scores(embedding)
        positive_findings = [name for name, score in (scores or {}).items() if score >= scorer.get_threshold(name)]
        images.append(LabelledImage(table_image.findings or frozenset(), scores, positive_findings))
    return images


def average_runs(run_metrics: Sequence[Sequence[dict[str, Any]]]) -> list[dict[str, Any]]:
    """Return one row for each reading order, with each metric's mean over the runs."""
    return [
        {name: value if name == "order" else mean(row[name] for row in rows) for name, value in rows[0].items()}
        for rows in zip(*run_metrics, strict=True)
    ]


def compare_with_fifo(rows: Sequence[dict[str, Any]], resampled_wait_ratios: Sequence[float]) -> dict[str, Any]:
    """`rows` are in the order of `worklist_simulation.READING_ORDERS`. The interval is of 95%."""
    fifo, ranked, _ = rows
    speedup = fifo["pneumothorax_wait_minutes"] / max(ranked["pneumothorax_wait_minutes"], MIN_WAIT_MINUTES)
    max_wait_ratio = ranked["longest_wait_minutes"] / max(fifo["longest_wait_minutes"], MIN_WAIT_MINUTES)
    interval = np.quantile(speedup / np.array(resampled_wait_ratios), (0.025, 0.975)).tolist()
    return {
        "pneumothorax_speedup": speedup,
        "pneumothorax_speedup_interval": interval,
        "longest_wait_ratio": max_wait_ratio,
    }
