"""Commands that score chest X-rays against text prompts, from files or from the database."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.options import (
    ConfigOption,
    DatabaseOption,
    JsonOption,
    PathsArgument,
    create_context,
    load_command_settings,
)

images_group = typer.Typer(name="films", help="Search and rescore stored chest X-rays, using their embeddings.")


def score_images(
    paths: PathsArgument,
    findings: Annotated[
        list[str] | None,
        typer.Option("--finding", metavar="TEXT", help="Repeatable. Default: the configured findings."),
    ] = None,
    prior_path: Annotated[
        Path | None,
        typer.Option(
            "--prior", exists=True, dir_okay=False, help="A prior chest X-ray of the same patient, to compare with."
        ),
    ] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score chest X-rays (DICOM, PNG or JPEG) for findings given as text."""
    from tocsin.cli.image_files import read_image_files
    from tocsin.cli.output import print_json, print_table
    from tocsin.common.errors import SetupError
    from tocsin.common.files import find_files
    from tocsin.tools.image_scoring import build_finding_rules, build_score_row

    settings = load_command_settings(config_path)
    rules = build_finding_rules(findings, settings.policy.findings) if findings else settings.policy.findings
    images = read_image_files([*([prior_path] if prior_path else []), *find_files(paths)], rules, settings)
    prior = next(images) if prior_path else None
    if prior and prior.reason:
        raise SetupError(f"--prior cannot be scored: {prior.reason}")
    table_rows = []
    for image in images:
        row = build_score_row(image, prior)
        if as_json:
            print_json(row)
            continue
        changes = row.get("changes", {})
        score_lines = "\n".join(
            f"{score:.3f}{'*' if image.score_finding(name).is_positive else ' '} {name} {changes.get(name, '')}"
            for name, score in sorted(row["findings"].items(), key=lambda item: -item[1])
        )
        if score_lines:
            score_lines += "".join(f"\n{'none':6} {name}" for name in row["refused"])
        flag_lines = "\n".join(row["flags"]).replace("_", " ")
        table_rows.append((row["file"], score_lines or f"not scored: {row['reason']}", flag_lines))
    print_table(("File", "Scores (* over the threshold)", "Flags"), table_rows)


def ground_phrase(
    paths: PathsArgument,
    phrase: Annotated[
        str, typer.Option(metavar="TEXT", help='Such as "left basal effusion". Laterality is the patient\'s.')
    ],
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", file_okay=False, metavar="DIR", help="Output directory for the heat map overlays."),
    ] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Localise a phrase on each chest X-ray, with a heat map."""
    from tocsin.cli.image_files import read_image_files
    from tocsin.cli.output import print_json, print_table
    from tocsin.common.files import find_files
    from tocsin.tools.image_scoring import build_finding_rules, write_overlay

    settings, table_rows = load_command_settings(config_path), []
    written_paths: set[Path] = set()
    for image in read_image_files(find_files(paths), build_finding_rules([phrase], settings.policy.findings), settings):
        row = image.build_status_row() | {"peak": None, "score": None, "overlay": None}
        if image.scorer and image.embedding and not row["reason"]:
            heat_map = image.scorer.prompts.compute_similarity_map(image.embedding, phrase)
            row |= {"peak": heat_map.peak, "score": image.scorer.compute_scores(image.embedding)[phrase]}
            if output_directory:
                overlay_path = write_overlay(image, heat_map, output_directory, written_paths, settings.limits)
                row["overlay"] = str(overlay_path)
        if as_json:
            print_json(row)
        elif row["peak"]:
            peak = "x {}, y {}".format(*row["peak"])
            table_rows.append((row["file"], peak, f"{row['score']:.3f}", row["overlay"] or "(pass --out)"))
        else:
            table_rows.append((row["file"], f"not scored: {row['reason']}", "", ""))
    print_table(("File", "Peak", "Score", "Overlay"), table_rows)


@images_group.command("search")
def search_stored_images(
    finding: Annotated[str, typer.Argument(metavar="TEXT")],
    max_results: Annotated[int, typer.Option("--top", min=1, help="Maximum number of results.")] = 20,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the stored chest X-rays with the highest scores for a finding given as text."""
    from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
    from tocsin.cli.output import STDERR, print_rows
    from tocsin.common.errors import SetupError
    from tocsin.tools.image_scoring import build_finding_rules
    from tocsin.tools.image_search import search_images

    context = create_context(load_command_settings(config_path, database_url))
    rules = build_finding_rules([finding], context.settings.policy.findings)
    scorer = FindingScorer(create_image_client(context.inference), rules)
    if refusal := scorer.prompts.refusals.get(finding):
        raise SetupError(refusal.format_message())
    rows, skipped_count = search_images(context.database, scorer, finding, max_results)
    print_rows(rows, as_json)
    if skipped_count:
        STDERR.print(
            f"{skipped_count} chest X-rays were embedded by another model version, and were not searched. "
            "Run `tocsin films rescore`."
        )


@images_group.command("rescore")
def rescore_stored_images(
    database_url: DatabaseOption = None, config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Score stored chest X-rays for new findings, or with a new model. Running workers publish the results."""
    from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
    from tocsin.cli.output import STDERR, print_rows
    from tocsin.tools import image_rescoring

    context = create_context(load_command_settings(config_path, database_url))
    scorer = FindingScorer(create_image_client(context.inference), context.settings.policy.findings)
    for message in scorer.describe_refusals():
        STDERR.print(message)
    counts = image_rescoring.rescore_images(context)
    print_rows([{name: counts[name] for name in ("rescored", "up_to_date", "open_alert", "other_model")}], as_json)
