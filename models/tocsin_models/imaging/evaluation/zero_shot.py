"""Zero-shot evaluation: each finding is held out of training in turn, and then scored."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tocsin_models.common import bootstrap
from tocsin_models.common.bootstrap import summarize_metrics
from tocsin_models.common.config import ModelSources
from tocsin_models.imaging.dataset import read_images
from tocsin_models.imaging.encoders.bundled import BundledEncoder
from tocsin_models.imaging.evaluation.sample import Row, Sample
from tocsin_models.imaging.training.joint import JointTrainer, TrainingOptions


def evaluate_held_out_findings(
    tables: Sequence[Path],
    split: str,
    findings: Sequence[str],
    cache_directory: Path,
    sources: ModelSources,
    options: TrainingOptions,
) -> Iterator[Row]:
    """Yield each finding's AUROC, with that of the prompt "abnormality" on the same model as a baseline.

    The AUROC is measured even if `score` would refuse the finding with that model, which `refused` says.
    """
    sample = Sample(read_images(tables, split), [])
    training = JointTrainer(tables, cache_directory / "unseen", cache_directory, sources, options)
    aurocs = []
    for finding in findings:
        model_directory = training.fit_cached(cache_directory / "unseen", held_out=[finding])
        truth, is_labelled = sample.get_labels(finding)
        logits = training.compute_logits(model_directory, sample.images, [finding, "abnormality"])
        aurocs.append([bootstrap.compute_auroc(truth, column, sample.weights * is_labelled) for column in logits.T])
        finding_auroc, baseline_auroc = aurocs[-1]
        yield {
            "measure": "unseen",
            "finding": finding,
            "refused": bool(BundledEncoder.load(model_directory, sources).find_refusals([finding])),
            **summarize_metrics(auroc=finding_auroc, any_abnormality=baseline_auroc),
        }
    finding_auroc, baseline_auroc = np.mean(aurocs, 0)
    yield {
        "measure": "unseen",
        "finding": "mean",
        **summarize_metrics(auroc=finding_auroc, any_abnormality=baseline_auroc),
    }
