"""The report of one data set."""

from collections import Counter
from pathlib import Path

from tocsin.adapters.inference.base import Inference
from tocsin.common.errors import SetupError
from tocsin.config.settings import Settings
from tocsin.tools.alert_evaluation.metrics import AlertMetrics, Row
from tocsin.tools.alert_evaluation.plots import save_plots
from tocsin.tools.alert_evaluation.replay import replay_inputs
from tocsin.tools.alert_evaluation.sources import DataSet


def evaluate_data_set(
    data_set: DataSet, settings: Settings, inference: Inference, plot_directory: Path | None = None
) -> list[Row]:
    stays, outcome_counts = [], Counter[str]()
    for inputs in data_set.batches:
        batch_stays, batch_counts = replay_inputs(inputs, settings, inference)
        stays += batch_stays
        outcome_counts += batch_counts
    if not stays:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in outcome_counts.items()) or "none"
        raise SetupError(f"{data_set.name}: no stay has a measurement (inputs: {counts}); see `tocsin inspect`")
    metrics = AlertMetrics(stays, settings.policy)
    rows = metrics.build_rows()
    rows[0] |= {f"{outcome}_inputs": count for outcome, count in outcome_counts.items()}
    if plot_directory:
        save_plots(plot_directory / f"alerts-{data_set.name}.png", rows, metrics.crisis_outcomes)
    return rows
