"""`tocsin eval alerts` on the eICU and MIMIC-IV demos with default settings, against the targets for pages."""

from collections.abc import Iterator

from deploy.local.stack import Stack
from tests.benchmarks.rows import DATA_DIRECTORY, Row, compare_with_limit
from tocsin.adapters.inference.local import LocalInference
from tocsin.config.settings import Settings
from tocsin.tools.alert_evaluation import metrics
from tocsin.tools.alert_evaluation.evaluation import evaluate_data_set
from tocsin.tools.alert_evaluation.sources import Selection, read_data_sets


def _evaluate_table(name: str) -> dict[str, metrics.Row]:
    """Return the first row of each measure: that of all crises, and that of the critical priority."""
    settings = Settings()
    (data_set,) = read_data_sets([DATA_DIRECTORY / "icu" / f"{name}.parquet"], Selection(), settings)
    rows = evaluate_data_set(data_set, settings, LocalInference(settings.models))
    return {row["measure"]: row for row in reversed(rows)}


def run_benchmark(_stack: Stack) -> Iterator[Row]:
    rows = _evaluate_table("eicu_demo_hourly")
    yield compare_with_limit("eICU: pages per patient-day", rows["total"]["pages_per_day"], 0.8)
    for label, key, target in (("paged", "paged", 0.95), ("with an alert an hour ahead", "alert_ahead", 0.5)):
        fraction = rows["crises"][key]
        yield Row(f"eICU: crises {label}", fraction, target=target, is_target_met=fraction >= target)
    rows = _evaluate_table("mimic4demo_icustays")
    yield compare_with_limit("MIMIC-IV: pages per patient-day", rows["total"]["pages_per_day"], 1.0)
    yield compare_with_limit("MIMIC-IV: time under a critical alert", rows["by_priority"]["time_under_alert"], 0.1)
