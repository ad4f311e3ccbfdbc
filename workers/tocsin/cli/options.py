"""Options that several commands share, and the objects built from them."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from tocsin.config.settings import Settings
    from tocsin.pipeline.context import PipelineContext
    from tocsin.store.database import Database

ConfigOption = Annotated[
    Path | None, typer.Option("--config", help="The configuration file (TOML). Default: $TOCSIN_CONFIG.")
]
DatabaseOption = Annotated[
    str | None, typer.Option("--db", metavar="URL", help="A SQLAlchemy database URL. Default: the database setting.")
]
CandidateOption = Annotated[bool, typer.Option("--candidate", help="Use the candidate model instead of the live one.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON Lines to stdout.")]
PathsArgument = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="Files, or directories read in name order.")
]
SplitOption = Annotated[str, typer.Option(help="The dataset split: a value of the split column.")]
EpochsOption = Annotated[int, typer.Option(min=1, help="The number of training epochs.")]
PlotDirectoryOption = Annotated[
    Path | None, typer.Option("--plots", file_okay=False, metavar="DIR", help="The output directory for plots.")
]

GLOBAL_OPTIONS: dict[str, Path | None] = {}
"""Options given before the command name. `--config` is accepted both before and after it."""


def get_config_path(config_path: Path | None) -> Path | None:
    """Return the settings file of a command whose own `--config` is `config_path`."""
    import os

    environment_path = os.environ.get("TOCSIN_CONFIG")
    return config_path or GLOBAL_OPTIONS.get("config") or (Path(environment_path) if environment_path else None)


def load_command_settings(config_path: Path | None, database_url: str | None = None) -> "Settings":
    """Configure logging and load the settings. `database_url` overrides the `database` setting."""
    from pydantic import SecretStr

    from tocsin.common.logging import configure_logging
    from tocsin.config.settings import load_settings

    configure_logging()
    settings = load_settings(get_config_path(config_path))
    return settings if database_url is None else settings.model_copy(update={"database": SecretStr(database_url)})


def connect_database(settings: "Settings", *, create: bool = False) -> "Database":
    """Open the configured database. It is closed at process exit."""
    import atexit

    from tocsin.store.schema_version import open_database

    database = open_database(settings.database.get_secret_value(), create=create)
    atexit.register(database.close)
    return database


def create_configured_context(settings: "Settings") -> "PipelineContext":
    from tocsin.adapters.inference.factory import create_inference
    from tocsin.pipeline.context import PipelineContext

    return PipelineContext.from_settings(settings, connect_database(settings), create_inference(settings))


def create_context(settings: "Settings") -> "PipelineContext":
    """Return the context that a worker has: with the models and thresholds of any promotion."""
    from tocsin.pipeline.promotions import apply_promotions

    return apply_promotions(create_configured_context(settings))


def parse_named_numbers(
    option: str, values: list[str] | None, names: Collection[str], upper_bound: float
) -> dict[str, float]:
    """Parse the NAME=NUMBER values of a repeatable option. Raises SetupError for an unknown name or invalid number."""
    import re

    from tocsin.common.errors import SetupError

    matches = [re.fullmatch(r" *(.+?) *= *(\d*\.?\d+) *", value) for value in values or ()]
    if not all(match and match[1] in names and 0 < float(match[2]) < upper_bound for match in matches):
        raise SetupError(
            f"{option} takes NAME=NUMBER, with NUMBER between 0 and {upper_bound:g} and NAME one of: {', '.join(names)}"
        )
    return {match[1]: float(match[2]) for match in matches if match}
