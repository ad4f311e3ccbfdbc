"""Commands that manage authentication tokens for the board and its API."""

from enum import StrEnum
from typing import Annotated

import typer

from tocsin.cli.options import ConfigOption, DatabaseOption, JsonOption, connect_database, load_command_settings
from tocsin.common.clock import DAY_S

token_group = typer.Typer(name="token", help="Manage authentication tokens for the web board and its API.")


class Role(StrEnum):
    VIEWER = "viewer"
    CLINICIAN = "clinician"
    ADMIN = "admin"


@token_group.command("create")
def create_token(
    name: Annotated[str, typer.Argument(help="The user or service account, as recorded in the audit trail.")],
    role: Annotated[Role, typer.Option(help="The authorisation role.")] = Role.VIEWER,
    lifetime_days: Annotated[float, typer.Option("--days", min=0, help="Days until expiry. 0 means no expiry.")] = 90,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create and print an authentication token. Only its hash is stored, so it cannot be shown again."""
    import time

    from tocsin.cli.output import print_json
    from tocsin.store.audit_log import AuditLog
    from tocsin.web.tokens import User, issue_token

    settings = load_command_settings(config_path, database_url)
    database = connect_database(settings, create=True)
    user = User(name, role.value, time.time() + lifetime_days * DAY_S if lifetime_days else None)
    token = issue_token(database, AuditLog(database, settings), user, is_session=False)
    login_url = f"{settings.http.build_url(settings.http.port)}/login?token={token}"
    if as_json:
        print_json({"name": name, "role": role.value, "token": token, "link": login_url})
    else:
        print(f"{token}\n{login_url}")


@token_group.command("list")
def list_tokens(
    database_url: DatabaseOption = None, config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """List authentication tokens and browser sessions."""
    from tocsin.cli.output import print_rows
    from tocsin.common.clock import format_iso
    from tocsin.web import tokens

    rows = tokens.load_tokens(connect_database(load_command_settings(config_path, database_url)))
    print_rows([row._asdict() | {"expires": row.expires and format_iso(row.expires)} for row in rows], as_json)


@token_group.command("revoke")
def revoke_tokens(name: str, database_url: DatabaseOption = None, config_path: ConfigOption = None) -> None:
    """Revoke every token and session of a user or service account. Exits with 1 if it has none."""
    from tocsin.store.audit_log import AuditLog
    from tocsin.web import tokens

    settings = load_command_settings(config_path, database_url)
    database = connect_database(settings)
    revoked_count = tokens.revoke_tokens(database, AuditLog(database, settings), name)
    print(f"{revoked_count} revoked")
    if not revoked_count:
        raise typer.Exit(1)
