"""The period and the outcomes file, which `report`, `backtest` and `export risk` share."""

import math
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from tocsin_models.common.spreadsheet_times import DateOrder

if TYPE_CHECKING:
    from tocsin.domain.policy.model import Policy
    from tocsin.store.database import Database
    from tocsin.tools.outcomes import Onset

DateOption = Annotated[
    datetime | None, typer.Option(formats=["%Y-%m-%d"], help="A date, taken as 00:00 in the site's time zone.")
]
OutcomesOption = Annotated[
    Path | None,
    typer.Option("--outcomes", metavar="CSV", help="Ground truth, with the columns patient, condition and onset."),
]
OutcomeNamesOption = Annotated[
    list[str] | None,
    typer.Option("--outcome", metavar="NAME", help="Repeatable. A condition in the CSV that no alert is named for."),
]
DateOrderOption = Annotated[
    DateOrder | None, typer.Option(help="How to read an onset such as 5/4/2026 13:30 in the outcomes file.")
]
WindowOption = Annotated[
    float, typer.Option(min=0, help="The maximum time between an onset and an alert that matches it.")
]
DEFAULT_WINDOW_HOURS = 12


def parse_period(since: datetime | None, until: datetime | None, timezone: ZoneInfo) -> tuple[float, float]:
    if since and until and since >= until:
        raise typer.BadParameter("--until must be later than --since")
    return (
        since.replace(tzinfo=timezone).timestamp() if since else -math.inf,
        until.replace(tzinfo=timezone).timestamp() if until else math.inf,
    )


def load_onsets(
    path: Path | None,
    outcome_names: list[str] | None,
    date_order: DateOrder | None,
    timezone: ZoneInfo,
    policy: "Policy",
    database: "Database",
) -> list["Onset"]:
    """The file may name the conditions of `policy`, those that have alerted earlier, and `outcome_names`."""
    from tocsin.domain.alerts.conditions import list_conditions
    from tocsin.store.site_report import load_alerted_conditions
    from tocsin.tools.outcomes import read_onsets
    from tocsin_models.common.csv_header import normalize_name

    if path is None:
        return []
    with database.read() as transaction:
        conditions = list_conditions(policy) | load_alerted_conditions(transaction)
    return list(read_onsets(path, timezone, conditions | set(map(normalize_name, outcome_names or ())), date_order))
