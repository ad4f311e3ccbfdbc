"""Plots for evaluation reports, rendered without a display."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


@contextmanager
def create_subplots(
    path: Path, subplot_count: int, column_count: int = 4, size_inches: float = 3.2
) -> Iterator[list[Any]]:
    """Yield `subplot_count` axes, and save the figure to `path` on exit."""
    column_count = max(1, min(subplot_count, column_count))
    row_count = max(1, -(-subplot_count // column_count))
    figure = Figure((size_inches * column_count + 0.4, size_inches * row_count), layout="constrained")
    axes = list(figure.subplots(row_count, column_count, squeeze=False).flat)
    for subplot in axes:
        subplot.spines[["top", "right"]].set_visible(False)
    for unused_subplot in axes[subplot_count:]:
        unused_subplot.set_axis_off()
    yield axes[:subplot_count]
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
