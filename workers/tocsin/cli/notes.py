"""Commands that analyse a patient's clinical notes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli.options import ConfigOption, DatabaseOption, JsonOption, connect_database, load_command_settings

if TYPE_CHECKING:
    from tocsin.config.settings import Settings
    from tocsin.pipeline.digests.patient_record import PatientRecord
    from tocsin_schemas.records import ModelResponse

RecordPathsArgument = Annotated[
    list[Path] | None,
    typer.Argument(metavar="PATH...", help="One path per patient: a text file, or a directory of notes."),
]
PatientOption = Annotated[
    str | None, typer.Option(metavar="KEY", help="Load this patient (AUTHORITY/ID) from the database instead of files.")
]


def _load_records(
    paths: Sequence[Path] | None, patient: str | None, settings: "Settings"
) -> Iterator[tuple[str, "PatientRecord | str"]]:
    """Yield each source with its record, or with an error message if it cannot be read."""
    from tocsin.common.errors import InvalidInputError, SetupError
    from tocsin.tools.note_dates import add_note_dates
    from tocsin.tools.note_files import read_record

    if bool(paths) == bool(patient):
        raise SetupError("give either files and directories, or --patient")
    if patient:
        import time

        from tocsin.pipeline.digests.patient_record import PatientRecord
        from tocsin.web.views.common import load_chart_and_member_ids

        with connect_database(settings).read() as transaction:
            record = PatientRecord.load(transaction, *load_chart_and_member_ids(transaction, patient), time.time())
        yield patient, record
    for path in paths or ():
        try:
            yield str(path), add_note_dates(read_record(path), settings.timezone)
        except InvalidInputError as error:
            yield str(path), str(error)


def _format_reason(response: "ModelResponse") -> str | None:
    from tocsin_schemas.records import STATUS_MESSAGES

    warnings = [f"Not in English, and not read: {', '.join(response.skipped)}."] if response.skipped else []
    return " ".join([STATUS_MESSAGES[response.status], *warnings]).strip() or None


def rank_diagnoses(
    paths: RecordPathsArgument = None,
    max_results: Annotated[int, typer.Option("--top", min=1, max=20_000, help="Maximum number of diagnoses.")] = 10,
    patient: PatientOption = None,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank a differential of rare diseases from a patient's notes. It is advice, not a diagnosis."""
    from tocsin.adapters.inference.factory import create_inference
    from tocsin.adapters.inference.notes import request_diagnosis
    from tocsin.cli.differential_display import print_diagnoses
    from tocsin.cli.output import STDOUT, print_json, sanitize_text

    settings = load_command_settings(config_path, database_url)
    inference = create_inference(settings)
    for source, record in _load_records(paths, patient, settings):
        response = None
        if not isinstance(record, str):
            response = request_diagnosis(inference, record.build_diagnosis_request(max_results))
        reason = _format_reason(response) if response else record
        if as_json:
            row: dict[str, object] = {"source": source, "status": "unreadable", "reason": reason, "diagnoses": []}
            print_json(row | (response.model_dump() if response else {}))
            continue
        print_diagnoses(response.diagnoses if response else (), source)
        footer = f"{source}: {reason}" if reason else f"From HPO {response and response.hpo_version}."
        STDOUT.print(sanitize_text(footer))


def summarize_notes(
    paths: RecordPathsArgument = None,
    reader: Annotated[
        str, typer.Option(metavar="NAME", help="cardiology, nephrology, surgery, radiology, or a configured reader.")
    ] = "general",
    topic_overrides: Annotated[
        list[str] | None,
        typer.Option("--topic", metavar="NAME=LEVEL", help="Repeatable. A topic's weight: up, down, off or a number."),
    ] = None,
    word_limit: Annotated[
        int | None, typer.Option("--words", min=1, help="The word limit. Default: 100, or the summary.words setting.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME|NOTE", help="Summarise only the changes after this time or note.")
    ] = None,
    is_abstractive: Annotated[
        bool, typer.Option("--abstractive", help="Generate new sentences. Requires a trained model.")
    ] = False,
    patient: PatientOption = None,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Summarise a patient's notes for one specialty. Each line is dated, and cites its note and offset."""
    from tocsin.adapters.inference.factory import create_inference
    from tocsin.adapters.inference.notes import request_summary
    from tocsin.cli.output import STDOUT, print_json, sanitize_text
    from tocsin.cli.summary_output import print_summary
    from tocsin.tools.note_dates import find_cutoff_index, parse_since_time

    settings = load_command_settings(config_path, database_url)
    inference, weights = create_inference(settings), settings.summary.get_topic_weights(reader, topic_overrides or ())

    def resolve_cutoff(record: "PatientRecord") -> float | None:
        if since is None:
            return None
        if patient:
            return parse_since_time(since, settings.timezone)
        return find_cutoff_index(record, since, settings.timezone)

    for source, record in _load_records(paths, patient, settings):
        row: dict[str, object] = {
            "source": source,
            "status": "unreadable",
            "reason": record,
            "summary": "",
            "citations": [],
        }
        lines = []
        if not isinstance(record, str):
            request = record.build_summary_request(settings.summary, weights, word_limit, resolve_cutoff(record))
            response = request_summary(inference, request.model_copy(update={"is_abstractive": is_abstractive}))
            lines = response.lines
            citations = [citation.model_dump() for line in lines for citation in line.citations]
            row |= response.model_dump()
            row |= {"reason": _format_reason(response), "summary": response.text, "citations": citations}
        if as_json:
            print_json(row)
            continue
        print_summary(lines, source, settings.timezone)
        if row["reason"]:
            STDOUT.print(sanitize_text(f"{source}: {row['reason']}"))
