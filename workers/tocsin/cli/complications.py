"""Commands that train, calibrate and evaluate the detection of complications in notes."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.groups import calibrate_group, evaluate_group, train_group
from tocsin.cli.options import ConfigOption, EpochsOption, JsonOption, load_command_settings

TablesArgument = Annotated[
    list[Path] | None,
    typer.Argument(
        exists=True,
        dir_okay=False,
        metavar="[TABLE]...",
        help="Parquet, CSV or TSV with the columns condition, text, and expected (1 or 0) or assertion.",
    ),
]


@train_group.command("complications")
def train_complications(
    output_path: Annotated[
        Path, typer.Option("--out", dir_okay=False, help="The weights file to write. An interrupted run resumes.")
    ],
    tables: TablesArgument = None,
    epochs: EpochsOption = 8,
    seed: int = 0,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train the classifier of mentions on the bundled sentences, and on those of each TABLE."""
    from tocsin.cli.output import print_rows
    from tocsin_models.complications.dataset import CORPUS_DIRECTORY, read_sentences
    from tocsin_models.complications.training import train_classifier

    text_tower = load_command_settings(config_path).models.text_tower
    sentences = [row for table in (CORPUS_DIRECTORY / "train.tsv", *(tables or ())) for row in read_sentences(table)]
    print_rows([train_classifier(sentences, text_tower, output_path, epochs, seed)], as_json)


@calibrate_group.command("complications")
def calibrate_complications(
    table: Annotated[
        Path,
        typer.Argument(
            exists=True,
            dir_okay=False,
            help="The site's notes, with patient_id, condition, text and expected (1 or 0).",
        ),
    ],
    output_path: Annotated[
        Path, typer.Option("--out", dir_okay=False, help="The TOML file to write, for the `include` setting.")
    ],
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let each complication page, if the site's labelled notes are enough evidence that it is detected."""
    from tocsin.adapters.inference.factory import create_inference
    from tocsin.cli.output import print_rows
    from tocsin.tools.complication_calibration import validate_complications, write_validations
    from tocsin_models.complications.dataset import read_sentences

    settings, sentences = load_command_settings(config_path), read_sentences(table, has_patients=True)
    rows, model_version = validate_complications(sentences, settings.policy.complications, create_inference(settings))
    write_validations(output_path, rows, settings.policy.complications, model_version)
    print_rows(rows, as_json)


@evaluate_group.command("complications")
def evaluate_complications(
    tables: TablesArgument = None,
    medspacy_python: Annotated[
        Path | None,
        typer.Option(
            "--medspacy",
            exists=True,
            dir_okay=False,
            metavar="PYTHON",
            help="A Python interpreter that has medspaCy. Default: this one, if it has it.",
        ),
    ] = None,
    should_compare: Annotated[
        bool, typer.Option("--compare", help="Compare the rules, the classifier and both, over all conditions.")
    ] = False,
    entailment_sources: Annotated[
        list[str] | None, typer.Option("--entailment", metavar="MODEL", help="Add an entailment model to --compare.")
    ] = None,
    max_rows: Annotated[
        int | None, typer.Option("--most", min=1, help="The maximum number of sentences, sampled at even intervals.")
    ] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Report recall and false alerts for each condition, beside medspaCy. Default: the bundled test sentences."""
    import sys
    from importlib.util import find_spec

    from tocsin.cli.output import STDERR, print_measures
    from tocsin.domain.policy.rules import Complication
    from tocsin.pipeline.notes import build_condition_queries
    from tocsin_models.complications import evaluation
    from tocsin_models.complications.dataset import CORPUS_DIRECTORY, read_sentences
    from tocsin_models.complications.model import NotesModel

    settings = load_command_settings(config_path)
    sentences = [row for table in tables or [CORPUS_DIRECTORY / "test.tsv"] for row in read_sentences(table)]
    row_count = min(max_rows or len(sentences), len(sentences))
    sentences = [sentences[index * len(sentences) // row_count] for index in range(row_count)]
    rules = settings.policy.complications
    conditions = build_condition_queries({row.condition: rules.get(row.condition, Complication()) for row in sentences})
    model = NotesModel(settings.models)
    if should_compare or entailment_sources:
        rows = evaluation.compare_methods(sentences, model, conditions, entailment_sources or ())
    else:
        medspacy_python = medspacy_python or (Path(sys.executable) if find_spec("medspacy") else None)
        if medspacy_python is None:
            STDERR.print("medspaCy is not installed, so its columns are omitted: install it, or pass --medspacy PYTHON")
        rows = evaluation.evaluate_conditions(sentences, model, conditions, medspacy_python)
    print_measures(rows, as_json, model=model.version)
