"""The plots of one data set: pages by condition, warning before crises, and time under alert."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from tocsin.tools.alert_evaluation.metrics import LEAD_WINDOW_HOURS, CrisisOutcome, Row
from tocsin_models.common.plots import create_subplots

_PRIORITY_COLORS = {"critical": "#b2182b", "high": "#ef8a62", "medium": "#e6c229", "low": "#999999"}
_MAX_BAR_COUNT = 14


def _draw_bars(axes: Any, rows: Sequence[Row], labels: Sequence[str], metric: str) -> None:
    positions = range(len(rows))
    axes.barh(positions, [row[metric] for row in rows], color=[_PRIORITY_COLORS[row["priority"]] for row in rows])
    for position, row in enumerate(rows):
        axes.plot(row[f"{metric}_interval"], [position, position], color="black", linewidth=1)
    axes.set_yticks(positions, labels, fontsize=8, parse_math=False)
    axes.invert_yaxis()


def _draw_leads(axes: Any, outcomes: Sequence[CrisisOutcome]) -> None:
    hours = np.arange(LEAD_WINDOW_HOURS + 1)
    for label, leads in (
        ("alert open", [outcome.alert_lead_hours for outcome in outcomes]),
        ("paged", [outcome.page_lead_hours for outcome in outcomes]),
    ):
        axes.plot(hours, np.greater_equal.outer(leads, hours).sum(0) / max(len(leads), 1), marker=".", label=label)
    axes.set(title=f"Warning of {len(outcomes)} crises", xlabel="Hours before the first value past the limit")
    axes.set(xlim=(LEAD_WINDOW_HOURS, 0), ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)


def save_plots(path: Path, rows: Sequence[Row], outcomes: Sequence[CrisisOutcome]) -> None:
    timed_rows = [row for row in rows if "pages_per_day" in row]
    condition_rows = [row for row in timed_rows if row["measure"] == "by_condition" and row["pages"]][:_MAX_BAR_COUNT]
    priority_rows = [row for row in timed_rows if row["measure"] == "by_priority"]
    with create_subplots(path, 3, size_inches=4.4) as (page_axes, lead_axes, time_axes):
        labels = [f"{row['condition']} ({row['priority']})" for row in condition_rows]
        _draw_bars(page_axes, condition_rows, labels, "pages_per_day")
        page_axes.set(title="Pages", xlabel="Per patient-day")
        _draw_leads(lead_axes, outcomes)
        _draw_bars(time_axes, priority_rows, [row["priority"] for row in priority_rows], "time_under_alert")
        time_axes.set(title="Time under an alert", xlabel="Of patient time", xlim=(0, 1))
        time_axes.xaxis.set_major_formatter(PercentFormatter(1))
