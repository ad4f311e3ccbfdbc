"""Command groups that several modules register commands in."""

import typer

train_group = typer.Typer(name="train", help="Train a model. docs/training.md describes the table formats.")
evaluate_group = typer.Typer(name="eval", help="Evaluate the configured model on one split of a table.")
calibrate_group = typer.Typer(name="calibrate", help="Calibrate probabilities and alert thresholds on a site's data.")
export_group = typer.Typer(
    name="export", help="Export a site's data for training and calibration. The output contains PHI."
)
