"""Evaluation of the configured findings on a table of labelled images."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tocsin.domain.policy.rules import Finding
from tocsin_models.common.errors import ModelInputError
from tocsin_models.imaging.client import ImageClient
from tocsin_models.imaging.dataset import normalize_label, read_images
from tocsin_models.imaging.evaluation import findings, grounding
from tocsin_models.imaging.evaluation.sample import Row, Sample, build_refusal_rows, load_paraphrases


class EvaluatedFinding(NamedTuple):
    rule: Finding
    label: str
    """The finding's name in the table."""


def parse_findings(arguments: Iterable[str] | None, rules: Mapping[str, Finding]) -> dict[str, EvaluatedFinding]:
    """Parse `arguments` of the form NAME or NAME=LABEL. The default is every finding in `rules`."""
    parts = (argument.partition("=") for argument in arguments or rules)
    return {
        name: EvaluatedFinding(rules.get(name, Finding()), normalize_label(label or name)) for name, _, label in parts
    }


def evaluate_table(
    table: Path,
    split: str,
    client: ImageClient,
    evaluated_findings: Mapping[str, EvaluatedFinding],
    label_column: str | None,
    plot_directory: Path | None,
) -> Iterator[Row]:
    """Yield the metrics of the frontal images in `split`, and the rejection count of the lateral ones."""
    images = read_images([table], split, label_column)
    frontals, laterals = ([image for image in images if image.is_lateral is flag] for flag in (False, True))
    if not frontals:
        raise ModelInputError(f"{table} has no frontal image in the split {split}")
    sample = Sample.from_images(frontals, client)
    prompts = client.embed_prompts({name: rule.build_prompts(name) for name, (rule, _) in evaluated_findings.items()})
    model_version, scored_findings = prompts.space.version, {}
    for name, logits in sample.compute_logits(prompts).items():
        rule, label = evaluated_findings[name]
        if findings.is_measurable(labels := sample.get_labels(label, rule.prompts)):
            threshold = rule.get_threshold(name, model_version)
            scores = threshold.compute_probabilities(logits)
            scored_findings[name] = findings.ScoredFinding(labels, scores, threshold.threshold)
    yield {"measure": "gate", "model_version": model_version, **sample.count_rejections()}
    if laterals:
        yield {"measure": "lateral_views", **Sample.from_images(laterals, client).count_rejections()}
    yield from build_refusal_rows(prompts)
    yield from findings.evaluate_findings(sample, scored_findings)
    yield from findings.evaluate_paraphrases(sample, client, load_paraphrases(split))
    yield from findings.evaluate_changes(sample, scored_findings)
    yield from grounding.evaluate_boxes(sample, client)
    yield from grounding.evaluate_locations(sample, client)
    if plot_directory:
        findings.plot_roc_curves(plot_directory / f"{table.stem}-roc.png", sample, scored_findings)
        grounding.plot_heat_maps(plot_directory / f"{table.stem}-maps.png", sample, client)
