"""Classification metrics on labelled images: by finding, view, source and paraphrase, and against priors."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

from tocsin_models.common import bootstrap
from tocsin_models.common.bootstrap import Floats, summarize_metrics
from tocsin_models.common.plots import create_subplots
from tocsin_models.imaging.client import ImageClient
from tocsin_models.imaging.embeddings import Prompts
from tocsin_models.imaging.evaluation.sample import Labels, Row, Sample, build_refusal_rows
from tocsin_models.imaging.prior_comparison import FindingScore, classify_changes

_MIN_CLASS_COUNT = 3
_VIEWS = ("AP", "PA")


class ScoredFinding(NamedTuple):
    labels: Labels
    scores: Floats
    threshold: float


def is_measurable(labels: Labels) -> bool:
    return int(np.bincount(labels.truth[labels.is_labelled], minlength=2).min()) >= _MIN_CLASS_COUNT


def evaluate_findings(sample: Sample, findings: Mapping[str, ScoredFinding]) -> Iterator[Row]:
    """Yield metrics overall and per view and source, since both correlate with the labels and can be shortcuts."""
    views = np.array([image.view for image in sample.images])
    sources = np.array([image.source_side_px or 0 for image in sample.images])
    subsets: list[tuple[Row, NDArray[np.bool_]]] = [
        *(({"measure": "finding", "view": view}, views == view) for view in _VIEWS),
        *(
            ({"measure": "source", "source_pixels": side_px}, sources == side_px)
            for side_px in np.unique(sources).tolist()
        ),
    ]
    proper_subsets = [(subset, mask) for subset, mask in subsets if 0 < mask.sum() < len(mask)]
    for subset, mask in [({"measure": "finding", "view": "all"}, np.ones(len(views), bool)), *proper_subsets]:
        aurocs = []
        for finding, ((truth, is_labelled), scores, threshold) in findings.items():
            if not is_measurable(Labels(truth, is_labelled & mask)):
                continue
            weights = sample.weights * (is_labelled & mask)
            aurocs.append(bootstrap.compute_auroc(truth, scores, weights))
            metrics = summarize_metrics(
                auroc=aurocs[-1], **bootstrap.compute_classification_metrics(truth, scores >= threshold, weights)
            )
            counts = {"films": int((is_labelled & mask).sum()), "positives": int((truth & mask).sum())}
            yield {**subset, "finding": finding, **counts, **metrics}
        if len(aurocs) > 1:
            yield {**subset, "finding": "mean", **summarize_metrics(auroc=np.mean(aurocs, 0))}


def evaluate_paraphrases(sample: Sample, client: ImageClient, wordings: Mapping[str, list[str]]) -> Iterator[Row]:
    labels = {
        finding: finding_labels for finding in wordings if is_measurable(finding_labels := sample.get_labels(finding))
    }
    prompts = client.embed_prompts(
        {text: Prompts.from_phrases(text) for name in labels for text in (name, *wordings[name])}
    )
    yield from (row for row in build_refusal_rows(prompts) if row["finding"] not in labels)
    logits, aurocs, drops = sample.compute_logits(prompts), [], []
    for finding, (truth, is_labelled) in labels.items():
        if finding not in logits:
            continue
        baseline_auroc = bootstrap.compute_auroc(truth, logits[finding], sample.weights * is_labelled)
        for wording in filter(logits.__contains__, wordings[finding]):
            aurocs.append(bootstrap.compute_auroc(truth, logits[wording], sample.weights * is_labelled))
            drops.append(baseline_auroc - aurocs[-1])
            yield {
                "measure": "wording",
                "finding": finding,
                "wording": wording,
                **summarize_metrics(auroc=aurocs[-1], drop=drops[-1]),
            }
    if aurocs:
        yield {
            "measure": "wording",
            "finding": "mean",
            **summarize_metrics(auroc=np.mean(aurocs, 0), drop=np.mean(drops, 0)),
        }


def evaluate_changes(sample: Sample, findings: Mapping[str, ScoredFinding]) -> Iterator[Row]:
    """Count predicted changes by label transition, over each patient's consecutive images in order of id."""
    indices_by_patient = defaultdict(list)
    for index, image in sorted(enumerate(sample.images), key=lambda pair: pair[1].name):
        indices_by_patient[image.patient].append(index)
    transition_names = {(False, True): "appeared", (True, True): "stayed", (True, False): "went"}
    counts_by_transition: dict[str, Counter[str]] = {name: Counter() for name in transition_names.values()}
    for (truth, is_labelled), scores, threshold in findings.values():
        for pair in (list(pair) for indices in indices_by_patient.values() for pair in pairwise(indices)):
            if is_labelled[pair].all() and (transition := transition_names.get(tuple(truth[pair].tolist()))):
                _, change = classify_changes(FindingScore(score, score >= threshold) for score in scores[pair])
                counts_by_transition[transition][change or "unseen"] += 1
    for transition, change_counts in counts_by_transition.items():
        if change_counts:
            counts = {change: change_counts[change] for change in ("new", "worse", "stable", "better", "unseen")}
            yield {"measure": "change", "label": transition, "pairs": change_counts.total(), **counts}


def plot_roc_curves(path: Path, sample: Sample, findings: Mapping[str, ScoredFinding]) -> None:
    views = np.array([image.view for image in sample.images])
    with create_subplots(path, len(findings)) as axes:
        for panel, (finding, ((truth, is_labelled), scores, threshold)) in zip(axes, findings.items(), strict=True):
            for view, mask in {"all": is_labelled, **{view: is_labelled & (views == view) for view in _VIEWS}}.items():
                if is_measurable(Labels(truth, mask)):
                    panel.plot(*roc_curve(truth[mask], scores[mask])[:2], label=view, lw=2 if view == "all" else 1)
            is_positive = scores >= threshold
            panel.plot(is_positive[is_labelled & ~truth].mean(), is_positive[truth].mean(), "ko", label="threshold")
            panel.set(title=finding, xlabel="1 - specificity", ylabel="sensitivity")
            panel.legend(frameon=False, loc="lower right")
