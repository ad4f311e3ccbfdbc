"""Commands that inspect and maintain a deployment."""

from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli.options import (
    ConfigOption,
    DatabaseOption,
    JsonOption,
    connect_database,
    create_context,
    load_command_settings,
)

if TYPE_CHECKING:
    from tocsin.pipeline.dead_letters import Resolution

quarantine_group = typer.Typer(name="quarantine", help="List and replay inputs that failed parsing or validation.")
outbox_group = typer.Typer(name="outbox", help="List and retry events that a destination rejected (parked events).")
dead_letters_group = typer.Typer(
    name="dead-letters", help="List, replay and discard dead letters: items that exhausted their retries."
)
database_group = typer.Typer(name="db", help="Migrate the database schema, and purge expired data.")

DeadLetterIdsArgument = Annotated[list[int] | None, typer.Argument(metavar="[ID]...", min=0, max=2**63 - 1)]
SelectAllOption = Annotated[bool, typer.Option("--all", help="Select every dead letter, instead of IDs.")]

_VITAL_SIGN_HEADINGS = {
    "heart_rate": "HR",
    "respiratory_rate": "RR",
    "spo2": "SpO2",
    "systolic_bp": "SBP",
    "temperature": "Temp",
}


def list_patients(
    database_url: DatabaseOption = None, config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Show every patient's current state."""
    from tocsin.cli.output import format_percent, print_json, print_table
    from tocsin.store.patient_listing import iterate_patient_views

    rows = []
    for view in iterate_patient_views(connect_database(load_command_settings(config_path, database_url))):
        if as_json:
            print_json(view)
            continue
        observations, encounter = view["observations"], view["encounter"]
        rows.append(
            (
                view["patient"],
                encounter["location"] if encounter["status"] == "active" else encounter["status"],
                *(
                    f"{observations[name]['value']:.4g}" if name in observations else "-"
                    for name in _VITAL_SIGN_HEADINGS
                ),
                format_percent(view["risks"].get("sepsis", {}).get("6h")),
                max((value["time"] for value in observations.values()), default="-"),
                ", ".join(f"{alert['condition']} ({alert['priority']})" for alert in view["alerts"]),
            )
        )
    print_table(
        ("Patient", "Location", *_VITAL_SIGN_HEADINGS.values(), "Sepsis 6 h", "Last observation", "Open alerts"), rows
    )


@quarantine_group.command("list")
def list_quarantined(
    database_url: DatabaseOption = None, config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """List quarantined inputs, with the reason for each."""
    from tocsin.cli.output import STDOUT, print_json, print_table
    from tocsin.common.clock import format_iso
    from tocsin.store.inputs import load_quarantined_inputs

    rows = [
        row._asdict() | {"received": format_iso(row.received)}
        for row in load_quarantined_inputs(connect_database(load_command_settings(config_path, database_url)))
    ]
    if as_json:
        for row in rows:
            print_json(row)
    else:
        print_table(("Input", "Kind", "Origin", "Received", "Reason"), [list(row.values()) for row in rows])
        STDOUT.print(f"{len(rows)} quarantined")


@quarantine_group.command("replay")
def replay_quarantined(
    ids: Annotated[list[int] | None, typer.Argument(help="Input IDs. Default: every quarantined input.")] = None,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Parse quarantined inputs again with the current settings, and queue them. Exits with 1 if any still fails."""
    from tocsin.cli.output import print_json, print_table
    from tocsin.config.senders import SenderRegistry
    from tocsin.pipeline.intake.quarantine import replay_input
    from tocsin.store.audit_log import AuditLog
    from tocsin.store.inputs import load_quarantined_inputs

    settings = load_command_settings(config_path, database_url)
    database, senders = connect_database(settings), SenderRegistry(settings)
    audit_log = AuditLog(database, settings)
    rows = [
        (input_id, *replay_input(database, audit_log, senders, input_id))
        for input_id in ids or [row.id for row in load_quarantined_inputs(database)]
    ]
    if as_json:
        for row in rows:
            print_json(dict(zip(("id", "outcome", "reason"), row, strict=True)))
    else:
        print_table(("Input", "Outcome", "Reason"), rows)
    if any(outcome == "quarantined" for _, outcome, _ in rows):
        raise typer.Exit(1)


@quarantine_group.command("dismiss")
def dismiss_quarantined(
    ids: Annotated[list[int], typer.Argument(metavar="ID...", min=0, max=2**63 - 1)],
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
) -> None:
    """Remove inputs that cannot be fixed from quarantine. They will never be processed."""
    from tocsin.pipeline.intake.quarantine import dismiss_input
    from tocsin.store.audit_log import AuditLog

    settings = load_command_settings(config_path, database_url)
    database = connect_database(settings)
    audit_log = AuditLog(database, settings)
    for input_id in dict.fromkeys(ids):
        dismiss_input(database, audit_log, input_id, "the command line")
        print(f"Dismissed input {input_id}.")


@outbox_group.command("list")
def list_parked(
    database_url: DatabaseOption = None, config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """List parked events, with the reason for each rejection. Exits with 1 if there are any."""
    from tocsin.cli.output import STDOUT, print_json, print_table
    from tocsin.store.outbox import PARKED_SUFFIX, load_parked

    with connect_database(load_command_settings(config_path, database_url)).read() as transaction:
        rows = [
            (destination.removesuffix(PARKED_SUFFIX), *columns) for destination, *columns in load_parked(transaction)
        ]
    if as_json:
        for row in rows:
            print_json(dict(zip(("destination", "id", "reason"), row, strict=True)))
    else:
        print_table(("Destination", "Event", "Reason"), rows)
        STDOUT.print(f"{len(rows)} parked")
    if rows:
        raise typer.Exit(1)


@outbox_group.command("retry")
def retry_parked(destination: str, database_url: DatabaseOption = None, config_path: ConfigOption = None) -> None:
    """Requeue a destination's parked events. They may be delivered out of order."""
    from tocsin.store.outbox import requeue_parked

    with connect_database(load_command_settings(config_path, database_url)).write() as transaction:
        requeued_count = requeue_parked(transaction, destination)
    print(f"{requeued_count} requeued")


@dead_letters_group.command("list")
def list_dead_letters(
    database_url: DatabaseOption = None, config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """List dead letters, newest first, with the error of each. Exits with 1 if there are any."""
    from tocsin.cli.output import STDOUT, print_json, print_table
    from tocsin.common.clock import format_iso
    from tocsin.store.dead_letters import load_dead_letters

    with connect_database(load_command_settings(config_path, database_url)).read() as transaction:
        dead_letters = load_dead_letters(transaction)
    rows = [dead_letter._asdict() | {"time": format_iso(dead_letter.time)} for dead_letter in dead_letters]
    if as_json:
        for dead_letter, row in zip(dead_letters, rows, strict=True):
            print_json(row | {"replayable": dead_letter.is_replayable})
    else:
        print_table(("ID", "Stage", "Subject", "Input", "Failed", "Reason"), [list(row.values()) for row in rows])
        STDOUT.print(f"{len(rows)} dead-lettered")
    if rows:
        raise typer.Exit(1)


def _select_ids(ids: list[int] | None, select_all: bool) -> list[int] | None:
    if bool(ids) == select_all:
        raise typer.BadParameter("give either dead letter IDs or --all")
    return ids or None


def _print_resolutions(resolutions: list["Resolution"], as_json: bool) -> None:
    from tocsin.cli.output import STDOUT, print_rows
    from tocsin.pipeline.dead_letters import summarize_resolutions

    print_rows([resolution._asdict() for resolution in resolutions], as_json)
    if not as_json:
        STDOUT.print(summarize_resolutions(resolutions))


@dead_letters_group.command("replay")
def replay_dead_letters(
    ids: DeadLetterIdsArgument = None,
    select_all: SelectAllOption = False,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Requeue dead letters for a running worker. Exits with 1 if one is from intake, which can only be discarded."""
    from tocsin.pipeline import dead_letters

    selected_ids = _select_ids(ids, select_all)
    resolutions = dead_letters.replay_dead_letters(
        create_context(load_command_settings(config_path, database_url)), selected_ids, "the command line"
    )
    _print_resolutions(resolutions, as_json)
    if any(resolution.outcome == "not_replayable" for resolution in resolutions):
        raise typer.Exit(1)


@dead_letters_group.command("discard")
def discard_dead_letters(
    ids: DeadLetterIdsArgument = None,
    select_all: SelectAllOption = False,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete dead letters without processing them. The stored messages and the audit rows are kept."""
    from tocsin.pipeline import dead_letters

    selected_ids = _select_ids(ids, select_all)
    context = create_context(load_command_settings(config_path, database_url))
    _print_resolutions(dead_letters.discard_dead_letters(context, selected_ids, "the command line"), as_json)


@database_group.command("upgrade")
def upgrade_database(
    database_url: DatabaseOption = None, config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Create the database schema, or migrate it to this version."""
    from contextlib import closing

    from tocsin.cli.output import STDOUT, print_json
    from tocsin.store import schema_version
    from tocsin.store.database import Database

    with closing(Database(load_command_settings(config_path, database_url).database.get_secret_value())) as database:
        schema_version.upgrade_schema(database)
        revision = schema_version.get_revision(database)
    if as_json:
        print_json({"revision": revision})
    else:
        STDOUT.print(f"The database is at revision {revision}.")


@database_group.command("purge")
def purge_database(
    database_url: DatabaseOption = None, config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Delete data that is older than the `retention` settings allow. A running worker does this every six hours."""
    from tocsin.cli.output import print_rows
    from tocsin.runtime.factory import create_purger

    counts = dict.fromkeys(("messages", "films", "patients"), 0)
    for kind, count in create_purger(
        create_context(load_command_settings(config_path, database_url))
    ).purge_expired_data():
        counts[kind] = counts.get(kind, 0) + count
    print_rows([counts], as_json, "Removed")


def check_deployment(
    database_url: DatabaseOption = None, config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Check each connection, topic, model and decoder, and print a remedy for each fault. Exits with 1 on a fault."""
    from tocsin.cli.output import print_rows
    from tocsin.tools.doctor import run_checks

    results = run_checks(load_command_settings(config_path, database_url))
    print_rows([result._asdict() for result in results], as_json)
    if any(result.status == "fault" for result in results):
        raise typer.Exit(1)
