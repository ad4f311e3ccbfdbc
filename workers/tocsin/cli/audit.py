"""Commands that verify, query and replay the audit trail."""

from typing import Annotated

import typer

from tocsin.cli.options import (
    ConfigOption,
    DatabaseOption,
    JsonOption,
    connect_database,
    create_context,
    load_command_settings,
)

audit_group = typer.Typer(name="audit", help="Verify, query and replay the audit trail.")


@audit_group.command("verify")
def verify_audit_trail(
    check_heads: Annotated[
        bool, typer.Option("--heads/--no-heads", help="Also verify the chain heads kept outside the database.")
    ] = True,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Verify every audit row against the hash chain. Exits with 1 on an integrity violation."""
    from contextlib import closing

    from tocsin.adapters.bus.factory import create_bus
    from tocsin.cli.output import STDOUT, print_json
    from tocsin.pipeline.audit.hash_chain import verify_chain
    from tocsin.pipeline.audit.head_files import HeadFiles
    from tocsin.pipeline.audit.head_publisher import read_published_heads

    settings = load_command_settings(config_path, database_url)
    database = connect_database(settings)
    with closing(create_bus(settings, lambda: database)) as bus:
        sources = (bus, HeadFiles(database, settings)) if check_heads else ()
        heads = {head for source in sources for head in read_published_heads(source, settings.topics.audit)}
    result = verify_chain(database, heads)
    if as_json:
        print_json(
            {
                "ok": not result.violations,
                "rows": result.row_count,
                "sealed_blocks": result.sealed_block_count,
                "unsealed_blocks": result.unsealed_block_count,
                "published_heads": result.published_head_count,
                "head": result.head_hash.hex(),
                "faults": result.violations,
            }
        )
    else:
        violation_lines = "\n".join(f"FAULT: {violation}" for violation in result.violations)
        STDOUT.print(violation_lines or "The audit trail is intact.")
        STDOUT.print(
            f"{result.row_count} rows in {result.sealed_block_count} sealed "
            f"and {result.unsealed_block_count} unsealed blocks"
        )
        STDOUT.print(f"Head: {result.head_hash.hex()}. Published heads checked: {result.published_head_count}")
    if result.violations:
        raise typer.Exit(1)


@audit_group.command("move-key")
def move_audit_key(database_url: DatabaseOption = None, config_path: ConfigOption = None) -> None:
    """Move the key that release 0.1.0 stored in the database to a file. Every hash stays valid."""
    from tocsin.domain.records import AuditEntry
    from tocsin.store.audit_key import get_audit_directory, move_stored_key
    from tocsin.store.audit_log import AuditLog

    settings = load_command_settings(config_path, database_url)
    database = connect_database(settings)
    audit_log = AuditLog(database, settings)
    with database.write() as transaction:
        path = move_stored_key(transaction, settings, get_audit_directory(database, settings))
        audit_log.append(transaction, [AuditEntry("key", None, None, {"verb": "move"})])
    print(f"Moved the key to {path}. Back it up. On any other host, set audit_key to its content before a restart.")


@audit_group.command("new-key")
def replace_audit_key(
    is_confirmed: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
) -> None:
    """Replace a lost key with audit_key, or with a generated one. Stop the workers first."""
    from tocsin.domain.records import AuditEntry
    from tocsin.store.audit_key import create_key, get_audit_directory
    from tocsin.store.audit_log import AuditLog

    settings = load_command_settings(config_path, database_url)
    database = connect_database(settings)
    if not is_confirmed:
        typer.confirm("Earlier audit rows will no longer be found by patient. Continue?", abort=True)
    with database.write() as transaction:
        key = create_key(transaction, settings, get_audit_directory(database, settings))
    audit_log = AuditLog(database, settings)
    with database.write() as transaction:
        audit_log.append(transaction, [AuditEntry("key", None, None, {"verb": "replace"})])
    print(f"The key is now {key.path or 'audit_key'}. Back it up, and give it to every worker.")


@audit_group.command("show")
def show_audit_trail(
    patient: Annotated[
        str | None, typer.Option(metavar="AUTHORITY/ID", help="Filter by patient, including merged identifiers.")
    ] = None,
    alert_id: Annotated[
        str | None, typer.Option("--alert", metavar="ID", help="Filter by alert: its inputs, decisions and deliveries.")
    ] = None,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the audit trail, oldest entry first."""
    import json

    from tocsin.cli.output import print_json, print_table
    from tocsin.store.audit_queries import iterate_audit_entries

    settings = load_command_settings(config_path, database_url)
    rows = []
    for entry in iterate_audit_entries(connect_database(settings), settings, patient, alert_id):
        if as_json:
            print_json(entry)
        else:
            rows.append((entry["time"], entry["kind"], entry["input_id"], json.dumps(entry["detail"])))
    print_table(("Time", "Kind", "Input", "Detail"), rows)


@audit_group.command("replay")
def replay_audited_alert(
    alert: Annotated[str, typer.Argument(metavar="ALERT", help="The alert ID.")],
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Recompute an alert from its stored inputs and policy. Exits with 1 if the result differs from the audit trail."""
    from tocsin.cli.output import print_json, print_table
    from tocsin.tools.audit_replay.alert import replay_alert

    result = replay_alert(create_context(load_command_settings(config_path, database_url)), alert.strip())
    if as_json:
        print_json(result)
    else:
        display_values = result | {
            "ok": "identical" if result["ok"] else "DIFFERENT",
            "differences": "\n".join(result["differences"]),
        }
        rows = [
            ("result" if name == "ok" else name.replace("_", " "), value)
            for name, value in display_values.items()
            if value
        ]
        print_table(("Recomputed", ""), rows)
    if not result["ok"]:
        raise typer.Exit(1)
