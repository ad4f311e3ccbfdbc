"""Evaluation of the risk model against NEWS2 or the latest value, at the site's configured thresholds."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tocsin.domain.alerts import news2
from tocsin.domain.policy.rules import RiskRule
from tocsin_models.risk.cohort import Cohort, Head
from tocsin_models.risk.datasets.loader import list_external_tables, read_cohorts
from tocsin_models.risk.datasets.physionet import SEPSIS
from tocsin_models.risk.evaluation.metrics import HeadEvaluator, Row, ScoredCohort
from tocsin_models.risk.labels import OUTCOME_RULES, OutcomeRule
from tocsin_models.risk.predictor import Predictor

_BASELINE_NAME = "NEWS2"


def score_cohorts(
    predictor: Predictor, tables: Sequence[Path], split: str, subgroup: str | None = None
) -> Iterator[tuple[Head, ScoredCohort]]:
    """Yield the predictions on `split` for each table and each head that it labels. `subgroup` is GROUP=VALUE."""
    for cohort in read_cohorts(tables, split, [Head.parse(head.name) for head in predictor.spec.heads], subgroup):
        for head_name, risks in predictor.predict_risks(cohort).items():
            yield Head.parse(head_name), ScoredCohort(cohort, risks)


def _score_latest_value(cohort: Cohort, rule: OutcomeRule) -> ScoredCohort:
    values = rule.direction * cohort.forward_fill(rule.measurement)
    return ScoredCohort(cohort, (values - np.nanmin(values)).astype(float))


def _score_news2(cohort: Cohort) -> ScoredCohort:
    columns = {name: cohort.forward_fill(name) for name in cohort.columns if name in news2.MEASUREMENTS}
    return ScoredCohort(cohort, news2.compute_totals(columns))


def _score_validation(
    predictor: Predictor, tables: Sequence[Path], table_name: str, subgroup: str | None
) -> ScoredCohort | None:
    """Return the sepsis risks on `val`, or None if the table has no such split."""
    if table_name in list_external_tables(tables):
        return None
    cohort = next(cohort for cohort in read_cohorts(tables, "val", [SEPSIS], subgroup) if cohort.name == table_name)
    return ScoredCohort(cohort, predictor.predict_risks(cohort)[str(SEPSIS)])


def _get_configured_threshold(rule: RiskRule | None, head: Head, model_version: str) -> float | None:
    if rule and rule.horizon == head.horizon and rule.made_for in (None, model_version):
        return rule.threshold
    return None


def evaluate_risk_model(
    predictor: Predictor,
    rules: Mapping[str, RiskRule],
    tables: Sequence[Path],
    split: str,
    subgroup: str | None,
    validation_subgroup: str | None,
    plot_directory: Path | None,
) -> Iterator[Row]:
    """Yield each head's metrics, grouped by `measure`. The utility threshold is selected on the `val` split."""
    version, cohort_heads = predictor.version, list(score_cohorts(predictor, tables, split, subgroup))
    for head, scored_cohort in cohort_heads:
        cohort, threshold = scored_cohort.cohort, _get_configured_threshold(rules.get(head.outcome), head, version)
        evaluators = {version: HeadEvaluator(head, scored_cohort)}
        if rule := OUTCOME_RULES.get(head.outcome):
            evaluators["latest value"] = HeadEvaluator(head, _score_latest_value(cohort, rule))
        else:
            evaluators[_BASELINE_NAME] = HeadEvaluator(head, _score_news2(cohort))
        labels = {model: {"table": cohort.name, "head": str(head), "model": model} for model in evaluators}
        for model, evaluator in evaluators.items():
            yield {"measure": "ranking", **labels[model], **evaluator.evaluate_ranking()}
        if head == SEPSIS and (validation := _score_validation(predictor, tables, cohort.name, validation_subgroup)):
            for model, validation_scores in ((version, validation), (_BASELINE_NAME, _score_news2(validation.cohort))):
                yield {"measure": "utility", **labels[model], **evaluators[model].evaluate_utility(validation_scores)}
        if threshold is not None or str(head) in predictor.spec.groups:
            for model, evaluator in evaluators.items():
                for row in evaluator.evaluate_alerts(threshold if model == version else None):
                    yield {"measure": "alerts", **labels[model], **row}
            for row in evaluators[version].evaluate_subgroups():
                yield {"measure": "subgroups", **labels[version], **row}
        if plot_directory:
            # The plots of a further table are named after it.
            is_first = cohort is next(scored.cohort for other_head, scored in cohort_heads if other_head == head)
            name = str(head) if is_first else f"{head}-{cohort.name}"
            evaluators[version].save_plots(plot_directory / f"{name}.png", threshold)
