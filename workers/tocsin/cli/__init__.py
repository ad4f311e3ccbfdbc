"""The `tocsin` command. Commands import their dependencies when they run, which keeps `--help` fast."""

import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from tocsin.cli import (
    alert_evaluation,
    audit,
    backtest,
    complications,
    datasets,
    demo,
    groups,
    images,
    imaging_models,
    inspect_and_risk,
    literature,
    models,
    notes,
    operations,
    pipeline,
    report,
    reprocess,
    risk_models,
    simulation,
    summary_models,
    tokens,
)
from tocsin.cli.options import GLOBAL_OPTIONS, ConfigOption

__all__ = ["alert_evaluation", "app", "complications", "imaging_models", "main", "risk_models", "summary_models"]

app = typer.Typer(
    help="Streaming clinical decision support. Not a cleared medical device.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "feed": demo.send_simulated_feed,
    "run": pipeline.run_worker,
    "send": pipeline.send_inputs,
    "ingest": pipeline.ingest_inputs,
    "reprocess": reprocess.reprocess_messages,
    "inspect": inspect_and_risk.inspect_inputs,
    "patients": operations.list_patients,
    "risk": inspect_and_risk.show_hourly_risks,
    "score": images.score_images,
    "ground": images.ground_phrase,
    "diagnose": notes.rank_diagnoses,
    "summarize": notes.summarize_notes,
    "simulate": simulation.simulate_worklist,
    "report": report.write_site_report,
    "backtest": backtest.run_backtest,
    "doctor": operations.check_deployment,
}
for command_name, command in _COMMANDS.items():
    app.command(command_name)(command)
for group in (
    audit.audit_group,
    operations.quarantine_group,
    operations.dead_letters_group,
    operations.outbox_group,
    operations.database_group,
    tokens.token_group,
    images.images_group,
    literature.index_group,
    datasets.dataset_group,
    groups.train_group,
    groups.evaluate_group,
    groups.calibrate_group,
    groups.export_group,
    models.models_group,
):
    app.add_typer(group, no_args_is_help=True)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("tocsin"))
        raise typer.Exit


@app.callback()
def _store_global_options(
    config_path: ConfigOption = None,
    _version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    GLOBAL_OPTIONS["config"] = config_path


def main() -> None:
    # Imports and batches allocate many objects and few reference cycles, so frequent garbage collection wastes CPU.
    gc.set_threshold(200_000)
    os.umask(0o077)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="tocsin")
    except Exception as error:
        from tocsin.common.errors import SetupError
        from tocsin.common.logging import format_error
        from tocsin_models.common.errors import ModelInputError

        if isinstance(error, BrokenPipeError):
            os._exit(1)
        is_file_error = isinstance(error, ModelInputError) or (
            isinstance(error, OSError) and error.filename is not None
        )
        # A traceback would print the exception message, which may contain PHI.
        print(f"tocsin: {error if is_file_error else format_error(error)}", file=sys.stderr)
        sys.exit(2 if is_file_error or isinstance(error, SetupError) else 1)
