"""`tocsin backtest`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer

from tocsin.cli.options import ConfigOption, DatabaseOption, JsonOption, connect_database, load_command_settings
from tocsin.cli.outcome_options import (
    DEFAULT_WINDOW_HOURS,
    DateOption,
    DateOrderOption,
    OutcomeNamesOption,
    OutcomesOption,
    WindowOption,
    load_onsets,
    parse_period,
)
from tocsin.common.clock import HOUR_S


def _format_change(row: dict[str, Any]) -> str:
    if row["change"] == "priority":
        return f"was {row['previous_priority']}"
    return row["change"] if row["shift_minutes"] is None else f"{abs(row['shift_minutes'])} min {row['change']}"


def _print_tables(tables: dict[str, list[dict[str, Any]]], max_rows: int, timezone: ZoneInfo) -> None:
    from tocsin.cli.output import STDOUT, format_priority, print_rows, print_table

    if differences := tables["differences"]:
        # A lost page is the most harmful difference.
        ranked = sorted(differences, key=lambda row: (row["change"] != "lost", row["kind"] != "page"))
        rows = [
            (
                f"{datetime.fromisoformat(row['time']).astimezone(timezone):%Y-%m-%d %H:%M}",
                row["patient"],
                row["condition"],
                format_priority(row["priority"]),
                f"{row['kind']} {_format_change(row)}",
                row["reason"],
            )
            for row in ranked[:max_rows]
        ]
        title = f"{len(rows)} of {len(differences)} differences, lost pages first"
        print_table(("Time", "Patient", "Condition", "Priority", "Change", "Reason"), rows, title)
    for name in ("alerts", "pages", "onsets"):
        print_rows(tables[name], False, name.capitalize())
    STDOUT.print(
        "The current settings reproduce {reproduced_alerts} of the {recorded_alerts} recorded alerts of "
        "{patients} patients, and raise {additional_alerts} others.".format(**tables["summary"][0])
    )
    if not differences:
        STDOUT.print("The candidate changes no alert and no page.")


def run_backtest(
    candidate_path: Annotated[
        Path,
        typer.Argument(
            metavar="CANDIDATE", exists=True, dir_okay=False, help="A TOML file with the settings to change."
        ),
    ],
    since: DateOption = None,
    until: DateOption = None,
    outcomes_path: OutcomesOption = None,
    outcome_names: OutcomeNamesOption = None,
    date_order: DateOrderOption = None,
    window_hours: WindowOption = DEFAULT_WINDOW_HOURS,
    max_rows: Annotated[int, typer.Option("--top", min=0, help="The differences to list. --json has all.")] = 20,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay stored inputs under other settings or models, and list the alerts and pages gained and lost."""
    from tocsin.adapters.inference.factory import create_inference
    from tocsin.adapters.inference.local import LocalInference
    from tocsin.cli.output import STDERR, STDOUT, print_json, track_progress
    from tocsin.tools.backtest.backtest import Backtest
    from tocsin.tools.backtest.candidate import load_candidate
    from tocsin.tools.backtest.comparison import compare_detections, find_differences, summarize_differences
    from tocsin.tools.outcomes import match_onsets

    settings = load_command_settings(config_path, database_url)
    candidate, unused_keys = load_candidate(candidate_path, settings)
    if unused_keys:
        STDERR.print(f"A backtest applies only alert settings and `models`. Not applied: {', '.join(unused_keys)}")
    database, period = connect_database(settings), parse_period(since, until, settings.timezone)
    onsets = load_onsets(outcomes_path, outcome_names, date_order, settings.timezone, candidate.policy, database)
    inference = create_inference(settings)
    # Triton serves only the current models.
    candidate_inference = inference if candidate.models == settings.models else LocalInference(candidate.models)
    backtest = Backtest(database, [(settings, inference), (candidate, candidate_inference)], *period)
    if unpredicted_risks := backtest.replayers[1].list_unpredicted_risks():
        STDERR.print(f"The candidate's model does not predict these risks: {', '.join(unpredicted_risks)}")
    backtest.replay_groups(track_progress(backtest.merge_groups, "Replaying"))
    if purged_count := len(backtest.rescorers[1].purged_image_uids):
        STDERR.print(f"{purged_count} chest X-rays are no longer stored, and keep their scores.")
    current_run, candidate_run = backtest.runs
    differences = find_differences(current_run.occurrences, candidate_run.occurrences)
    matched_onsets, onset_counts = match_onsets(onsets, backtest.surviving_ids, *period)
    tables = {
        "differences": [difference.build_row() for difference in differences],
        "alerts": summarize_differences(current_run, candidate_run, differences, "alert"),
        "pages": summarize_differences(current_run, candidate_run, differences, "page"),
        "onsets": list(compare_detections(current_run, candidate_run, matched_onsets, window_hours * HOUR_S)),
        "outcomes": [onset_counts._asdict()] if outcomes_path else [],
        "summary": [{"patients": len(backtest.merge_groups), **backtest.compare_with_recorded_alerts()}],
    }
    if as_json:
        for table_name, rows in tables.items():
            for row in rows:
                print_json({"table": table_name, **row})
    else:
        _print_tables(tables, max_rows, settings.timezone)
        if outcomes_path:
            STDOUT.print(onset_counts.format_message())
