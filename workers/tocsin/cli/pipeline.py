"""Commands that run the pipeline or send inputs to it."""

from enum import StrEnum
from typing import Annotated

import typer

from tocsin.cli.options import (
    ConfigOption,
    DatabaseOption,
    JsonOption,
    PathsArgument,
    connect_database,
    get_config_path,
    load_command_settings,
)


class Role(StrEnum):
    LISTENERS = "listeners"
    INTAKE = "intake"
    RISK = "risk"
    IMAGING = "imaging"
    NOTES = "notes"
    RELAY = "relay"
    BOARD = "board"


def run_worker(
    lane: Annotated[
        list[Role] | None, typer.Option(help="Run only this role. Repeatable. Default: all of them.")
    ] = None,
    process_count: Annotated[
        int, typer.Option("--processes", min=1, max=64, help="Run intake, risk and relay in this many processes.")
    ] = 1,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
) -> None:
    """Run the worker until SIGINT or SIGTERM."""
    import gc
    import signal
    import threading

    from tocsin.runtime.reloading import SettingsSource
    from tocsin.runtime.service import run_service

    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    source = SettingsSource(get_config_path(config_path), lambda: load_command_settings(config_path, database_url))
    settings = source.load_settings()
    with run_service(settings, connect_database(settings, create=True), lane or list(Role), process_count, source):
        # Objects created at start-up are never freed, so exclude them from garbage collection.
        gc.freeze()
        stop_event.wait()


def send_inputs(
    paths: PathsArgument,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Publish HL7 v2, FHIR and DICOM files to the message bus, for `tocsin run` to consume."""
    from contextlib import closing

    from tocsin.adapters.bus.factory import create_bus
    from tocsin.cli.output import STDERR, STDOUT, print_json, track_progress
    from tocsin.common.files import find_files
    from tocsin.tools.send import send_files

    settings, files = load_command_settings(config_path, database_url), find_files(paths)
    with closing(create_bus(settings, lambda: connect_database(settings, create=True))) as bus:
        report = send_files(track_progress(files, "Sending"), settings, bus)
    for rejection in report.rejections:
        STDERR.print(f"not sent: {rejection}")
    if as_json:
        print_json(
            {
                "type": "summary",
                "messages": report.message_count,
                "films": report.image_count,
                "refused": len(report.rejections),
            }
        )
    else:
        bus_name = "Kafka" if settings.kafka.servers else "the embedded bus (kafka.servers is not set)"
        STDOUT.print(f"Sent {report.message_count} messages and {report.image_count} chest X-rays to {bus_name}.")
    if report.rejections:
        raise typer.Exit(1)


def ingest_inputs(
    paths: PathsArgument,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the whole pipeline on HL7 v2, FHIR and DICOM files in this process, in name order.

    Exits with 1 if there are any dead letters.
    """
    import json
    from contextlib import closing

    from tocsin.adapters.inference.local import LocalInference
    from tocsin.cli.output import STDERR, STDOUT, format_priority, print_json, print_line, print_table, track_progress
    from tocsin.common.files import find_files
    from tocsin.config.senders import SenderRegistry
    from tocsin.pipeline.audit.head_files import HeadFiles
    from tocsin.pipeline.audit.head_publisher import ChainHeadPublisher
    from tocsin.pipeline.context import PipelineContext
    from tocsin.pipeline.intake.files import read_inputs
    from tocsin.pipeline.promotions import apply_promotions
    from tocsin.runtime.replay import ReplayRunner

    settings, files = load_command_settings(config_path, database_url), find_files(paths)
    database = connect_database(settings, create=True)
    context = apply_promotions(PipelineContext.from_settings(settings, database, LocalInference(settings.models)))
    rows: list[tuple[object, ...]] = []

    def append_event_row(payload: bytes) -> None:
        event = json.loads(payload)
        common_cells = (event["time"], event["patient"], event["type"])
        if "alert_id" in event:
            reason = event["reasons"][0] if event["type"] == "alert.raised" else event["cause"].replace("_", " ")
            rows.append((*common_cells, event["condition"], format_priority(event["priority"]), reason))
        elif event["type"] == "study.not_scored":
            rows.append((*common_cells, "", "", event["reason"]))

    with closing(
        ReplayRunner(context, print_line if as_json else append_event_row, extra_image_directories=files)
    ) as replay:
        replay.ingest_inputs(
            read_inputs(track_progress(files, "Ingesting"), SenderRegistry(settings), context.database)
        )
        summary, quarantined_inputs, dead_letters = (
            replay.count_outcomes(),
            replay.list_quarantined(),
            replay.list_dead_letters(),
        )
    ChainHeadPublisher(context.database, HeadFiles(context.database, settings), settings.topics.audit).process_batch()
    if as_json:
        for input_id, origin, reason in quarantined_inputs:
            STDERR.print(f"quarantined as input {input_id}: {origin}: {reason}")
        print_json(
            {
                "type": "summary",
                **summary,
                "notices": replay.notice_counts,
                "quarantine_reasons": sorted({reason for *_, reason in quarantined_inputs}),
            }
        )
    else:
        print_table(("Time", "Patient", "Event", "Condition", "Priority", "Reason"), rows)
        print_table(("Input", "Origin", "Reason"), quarantined_inputs, "Quarantined")
        print_table(
            ("Count", "Notice"),
            [(count, reason.replace("_", " ")) for reason, count in replay.notice_counts.most_common()],
            "Dropped or corrected",
        )
        STDOUT.print(", ".join(f"{count} {name.replace('_', '-')}" for name, count in summary.items()))
    for dead_letter in dead_letters:
        STDERR.print(f"not processed by {dead_letter.stage} (dead letter {dead_letter.id}): {dead_letter.reason}")
    if dead_letters:
        STDERR.print("See `tocsin dead-letters list`.")
        raise typer.Exit(1)
