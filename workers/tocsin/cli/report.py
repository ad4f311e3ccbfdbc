"""`tocsin report`."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.options import ConfigOption, DatabaseOption, JsonOption, create_context, load_command_settings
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

_DEFAULT_OUTPUT_PATH = Path("tocsin-report.html")


def write_site_report(
    output_path: Annotated[
        Path, typer.Option("--out", dir_okay=False, help="The HTML file to write.")
    ] = _DEFAULT_OUTPUT_PATH,
    outcomes_path: OutcomesOption = None,
    outcome_names: OutcomeNamesOption = None,
    date_order: DateOrderOption = None,
    since: DateOption = None,
    until: DateOption = None,
    window_hours: WindowOption = DEFAULT_WINDOW_HOURS,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a go-live validation report: alert and page rates, PPV, sensitivity, lead time and threshold curves."""
    from tocsin.cli.output import STDOUT, print_json
    from tocsin.tools.site_report.dataset import load_dataset
    from tocsin.tools.site_report.metrics import compute_tables
    from tocsin.tools.site_report.model_comparison import compare_image_models, compare_risk_models
    from tocsin.tools.site_report.rendering import render_report

    settings = load_command_settings(config_path, database_url)
    context = create_context(settings)
    database, policy, timezone = context.database, context.settings.policy, settings.timezone
    onsets = load_onsets(outcomes_path, outcome_names, date_order, timezone, policy, database)
    period = parse_period(since, until, timezone)
    dataset = load_dataset(database, policy.findings, onsets, *period)
    tables = compute_tables(dataset, policy, timezone, window_hours)
    tables["models"] = [
        *compare_risk_models(dataset, settings, window_hours),
        *compare_image_models(database, settings, *period),
    ]
    html = render_report(dataset, tables, window_hours, timezone, has_outcomes=bool(outcomes_path))
    output_path.write_text(html, encoding="utf-8")
    if as_json:
        for table_name, rows in tables.items():
            for row in rows:
                print_json({"table": table_name, **row})
        if outcomes_path:
            print_json({"table": "outcomes", **dataset.onset_counts._asdict()})
    else:
        patient_days, page_count = tables["conditions"][0]["patient_days"], tables["pages"][0]["pages"]
        STDOUT.print(
            f"Wrote {output_path}: {len(dataset.alerts)} alerts and {page_count} pages "
            f"in {patient_days:g} patient-days."
        )
        if outcomes_path:
            STDOUT.print(dataset.onset_counts.format_message())
