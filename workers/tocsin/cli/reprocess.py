"""`tocsin reprocess`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from tocsin.cli.options import ConfigOption, DatabaseOption, JsonOption, create_context, load_command_settings

if TYPE_CHECKING:
    from tocsin.pipeline.intake.reprocessing import ReprocessReport

_SKIP_EXPLANATIONS = {
    "unreadable": "that the current settings cannot parse: check `charset` and `limits`",
    "patient_changed": "that the current settings assign to another patient: check `default_authority` and its aliases",
    "not_stored": "whose new facts the database rejected: see the log",
}


def _parse_time(option: str, text: str | None, timezone: ZoneInfo) -> float | None:
    from tocsin.common.errors import SetupError

    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or timezone).timestamp()
    except ValueError:
        raise SetupError(f"{option} takes an ISO 8601 time, such as 2026-05-04 or 2026-05-04T08:00-04:00") from None


def _print_report(report: "ReprocessReport") -> None:
    from tocsin.pipeline.intake.drop_reasons import DROP_REASONS

    measurement_counts = ", ".join(f"{name} {count:,}" for name, count in sorted(report.values_by_measurement.items()))
    print(f"Messages read: {report.messages_read:,}")
    print(f"Messages with new facts: {report.messages_changed:,} ({report.messages_no_longer_ignored:,} were ignored)")
    print(f"Values {'to add' if report.dry_run else 'added'}: {report.values_added:,}", end="")
    print(f" ({measurement_counts})" if measurement_counts else "")
    for reason, count in report.values_still_dropped.items():
        print(f"Values still dropped: {count:,} {DROP_REASONS[reason].description}: {DROP_REASONS[reason].remedy}")
    for reason, count in report.messages_skipped.items():
        print(f"Messages skipped: {count:,} {_SKIP_EXPLANATIONS[reason]}")
    if report.messages_purged:
        print(
            f"Messages purged by retention, which cannot be read again: {report.messages_purged:,} "
            f"(of any sender and patient; the newest was received at {report.newest_purged})"
        )
    if not report.messages_read:
        print("No stored message matches. --sender and --patient are case-sensitive.")
    elif report.dry_run:
        print("This was a dry run: nothing was stored.")
    elif report.messages_changed:
        print("The new facts are queued. A running worker processes them, and alerts on conditions that still hold.")


def reprocess_messages(
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Only messages received from this time on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only messages received before this time.")] = None,
    sender: Annotated[str | None, typer.Option(metavar="NAME", help="Only this sending application (MSH-3).")] = None,
    patient: Annotated[str | None, typer.Option(metavar="KEY", help="Only this patient, as AUTHORITY/ID.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the changes without storing them.")] = False,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Parse stored HL7 messages again with the current settings, and add the values that were dropped."""
    from tocsin.cli.output import STDERR, print_json
    from tocsin.pipeline.intake.reprocessing import MessageFilter, Reprocessor

    settings = load_command_settings(config_path, database_url)
    time_range = _parse_time("--since", since, settings.timezone), _parse_time("--until", until, settings.timezone)
    message_filter = MessageFilter(*time_range, sender, patient)
    reprocessor = Reprocessor(create_context(settings), message_filter, "the command line", dry_run=dry_run)
    with STDERR.status("Reading messages") as status:
        report = reprocessor.run(lambda report: status.update(f"Messages read: {report.messages_read:,}"))
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    if "not_stored" in report.messages_skipped:
        raise typer.Exit(1)
