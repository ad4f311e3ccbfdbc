"""`tocsin eval alerts`."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.groups import evaluate_group
from tocsin.cli.options import ConfigOption, JsonOption, PlotDirectoryOption, load_command_settings


@evaluate_group.command("alerts")
def evaluate_alerts(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...", help="Tables of ICU stays, MIMIC-IV's icustays table, HL7 files, or their directories."
        ),
    ],
    split: Annotated[
        str | None, typer.Option(help="A value of the split column. Default: test, and every stay of MIMIC-IV.")
    ] = None,
    max_stay_count: Annotated[
        int | None, typer.Option("--stays", min=1, help="Replay a fixed random sample of this many stays.")
    ] = None,
    unit: Annotated[
        str | None, typer.Option(help="The unit that a table's stays are admitted to. Default: ICU, or MIMIC-IV's own.")
    ] = None,
    plot_directory: PlotDirectoryOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay stays through the pipeline, and report pages, crises caught, lead time and time under alert."""
    from rich.progress import track

    from tocsin.adapters.inference.local import LocalInference
    from tocsin.cli.output import STDERR, print_measures
    from tocsin.tools.alert_evaluation.evaluation import evaluate_data_set
    from tocsin.tools.alert_evaluation.sources import Selection, read_data_sets

    settings = load_command_settings(config_path)
    inference = LocalInference(settings.models)
    for data_set in read_data_sets(paths, Selection(split, max_stay_count, unit), settings):
        batches = track(
            data_set.batches,
            "Replaying",
            data_set.batch_count,
            console=STDERR,
            transient=True,
            disable=not STDERR.is_terminal,
        )
        rows = evaluate_data_set(data_set._replace(batches=batches), settings, inference, plot_directory)
        print_measures(rows, as_json, data=data_set.name)
