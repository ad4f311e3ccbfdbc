"""`tocsin demo` and `tocsin feed`."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.options import ConfigOption, DatabaseOption, JsonOption, connect_database, load_command_settings


def run_demo(
    data_directory: Annotated[
        Path | None, typer.Option("--data", help="Replay real ICU stays and chest X-rays from this data directory.")
    ] = None,
    duration_s: Annotated[
        float | None,
        typer.Option(
            "--seconds", min=0, help="Duration of the demo. Default: until Ctrl-C in a terminal, otherwise 0."
        ),
    ] = None,
    open_browser: Annotated[
        bool, typer.Option("--browser/--no-browser", help="Open the web board in a browser, when run in a terminal.")
    ] = True,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a simulated ICU with no external services. Nothing is persisted unless --db is given."""
    from tocsin.cli.demo_display import show_demo

    show_demo(load_command_settings(config_path), data_directory, database_url, duration_s, as_json, open_browser)


def send_simulated_feed(
    duration_s: Annotated[
        float | None, typer.Option("--seconds", min=0, help="How long to send vital signs. Default: until stopped.")
    ] = None,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
) -> None:
    """Send the demo's simulated ICU to the configured bus. Refuses live mode, and a database with other patients."""
    import math
    import signal
    import time
    from contextlib import closing, suppress

    from tocsin.adapters.bus.factory import create_bus
    from tocsin.tools.demo.feed import check_simulation_allowed, publish_scenario
    from tocsin.tools.demo.scenarios import build_simulated_scenario

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    settings = load_command_settings(config_path, database_url)
    check_simulation_allowed(settings, database := connect_database(settings, create=True))
    scenario = build_simulated_scenario(time.time())
    with closing(create_bus(settings, lambda: database)) as bus, suppress(KeyboardInterrupt):
        print(f"Sending to {settings.topics.hl7}. {scenario.title}", flush=True)
        for _ in publish_scenario(
            scenario, settings, bus, math.inf if duration_s is None else duration_s, is_paced=False
        ):
            pass
