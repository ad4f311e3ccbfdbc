"""`tocsin inspect` and `tocsin risk`, which read files and do not use the database."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from tocsin.cli.options import ConfigOption, JsonOption, PathsArgument, load_command_settings


def inspect_inputs(
    paths: PathsArgument,
    only_unmapped: Annotated[
        bool, typer.Option("--unmapped", help="Show only the codes that gave no value, by frequency.")
    ] = False,
    draft_path: Annotated[
        Path | None,
        typer.Option("--draft", metavar="CSV", help="Write a draft code map with a suggestion for each unmapped code."),
    ] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show how HL7 v2, FHIR and DICOM files are parsed, and which codes are unmapped."""
    from tocsin.cli.inspect_output import print_inspection
    from tocsin.common.files import find_files
    from tocsin.config.senders import SenderRegistry

    print_inspection(
        find_files(paths), SenderRegistry(load_command_settings(config_path)), only_unmapped, draft_path, as_json
    )


def _format_risk(row: dict[str, Any], outcome: str, horizon: str) -> str:
    from tocsin.cli.output import format_percent

    detail = row["details"].get(f"{outcome}.{horizon}", {})
    trend = "" if detail.get("trend") in (None, "steady") else f" {detail['trend']}"
    return format_percent(row["risks"][outcome][horizon]) + "*" * bool(detail.get("beyond_training")) + trend


def _print_risk_table(rows: Sequence[dict[str, Any]]) -> None:
    from tocsin.cli.output import print_table
    from tocsin_models.risk.cohort import Head
    from tocsin_models.risk.labels import select_alerting_head

    # One horizon of each outcome fits a terminal.
    heads = [
        select_alerting_head(Head(outcome, horizon) for horizon in risks) for outcome, risks in rows[0]["risks"].items()
    ]
    table_rows = [
        (
            row["time"][:16].replace("T", " "),
            *(_format_risk(row, *head) for head in heads),
            row["status"].replace("_", " "),
        )
        for row in rows
    ]
    headings = ("Hour ending (UTC)", *(" ".join(head).replace("_", " ") for head in heads), "Status")
    print_table(headings, table_rows, rows[0]["patient"])
    if any(detail["beyond_training"] for row in rows for detail in row["details"].values()):
        print("* The length of stay exceeds the longest in this risk's training data.")


def show_hourly_risks(paths: PathsArgument, config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Compute each patient's hourly risk scores from HL7 v2 and FHIR files. --json has every horizon."""
    from itertools import groupby

    from tocsin.adapters.inference.factory import create_inference
    from tocsin.cli.output import STDERR, print_json
    from tocsin.common.files import find_files
    from tocsin.config.senders import SenderRegistry
    from tocsin.pipeline.intake.files import read_inputs
    from tocsin.tools.risk_scoring import compute_risk_rows

    files, settings = find_files(paths), load_command_settings(config_path)
    parsed_inputs = list(read_inputs(files, SenderRegistry(settings)))
    for parsed_input in parsed_inputs:
        if parsed_input.outcome == "quarantined":
            STDERR.print(f"{parsed_input.origin.location}: not parsed: {parsed_input.reason}")
    ignore_reasons = (parsed_input.reason for parsed_input in parsed_inputs if parsed_input.outcome == "ignored")
    for reason, input_count in Counter(ignore_reasons).items():
        STDERR.print(f"{input_count} ignored: {reason}")
    rows = compute_risk_rows(parsed_inputs, create_inference(settings))
    for _, patient_rows in groupby(rows, key=lambda row: row["patient"]):
        if as_json:
            for row in patient_rows:
                print_json(row)
        else:
            _print_risk_table(list(patient_rows))
