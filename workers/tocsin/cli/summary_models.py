"""Commands that train and evaluate the summarisation models."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.groups import evaluate_group, train_group
from tocsin.cli.options import ConfigOption, EpochsOption, JsonOption, SplitOption, load_command_settings

TableArgument = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A Parquet or CSV table.")]
RowFilterOption = Annotated[
    str | None, typer.Option("--only", metavar="COLUMN=VALUE", help="Filter the rows, as in subset=gold.")
]
MaxRowsOption = Annotated[
    int | None, typer.Option("--most", min=1, help="The maximum number of rows, sampled at even intervals.")
]
_DEFAULT_CACHE_DIRECTORY = Path(".cache/features")


@train_group.command("summary")
def train_summary(
    table: TableArgument,
    output_path: Annotated[
        Path, typer.Option("--out", dir_okay=False, help="The weights file to write. An interrupted run resumes.")
    ],
    is_extractive: Annotated[
        bool, typer.Option("--extractive", help="Train the extractive sentence selector instead.")
    ] = False,
    coverage: bool = True,
    topics: bool = True,
    row_filter: RowFilterOption = None,
    max_rows: MaxRowsOption = None,
    cache_directory: Annotated[
        Path, typer.Option("--cache", file_okay=False, help="The cache directory for T5 hidden states.")
    ] = _DEFAULT_CACHE_DIRECTORY,
    epochs: EpochsOption = 6,
    seed: int = 0,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train the abstractive pointer-generator on the columns text and summary."""
    from tocsin.cli.output import print_rows
    from tocsin_models.summary.dataset import read_pairs

    pairs, sources = read_pairs(table, row_filter, max_rows), load_command_settings(config_path).models
    if is_extractive:
        from tocsin_models.summary.training import train_salience_model

        print_rows([train_salience_model(pairs, output_path)], as_json)
        return
    from tocsin_models.summary.abstractive.training import Options, train_pointer
    from tocsin_models.summary.salience import SalienceModel

    salience_model, options = SalienceModel.load(sources.summary_weights), Options(coverage, topics, epochs, seed)
    metrics = train_pointer(pairs, salience_model, sources.summary_tower, cache_directory, output_path, options)
    print_rows([metrics], as_json)


@train_group.command("summary-events")
def train_summary_events(
    table: TableArgument,
    output_path: Annotated[Path, typer.Option("--out", dir_okay=False, help="The weights file to write.")],
    row_filter: RowFilterOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train the classifier of major events and code statuses. The table's texts add routine sentences."""
    from tocsin.cli.output import print_rows
    from tocsin_models.summary.classifier.training import train_classifier
    from tocsin_models.summary.dataset import read_pairs

    print_rows([train_classifier([pair.text for pair in read_pairs(table, row_filter)], output_path)], as_json)


@evaluate_group.command("summary")
def evaluate_summary(
    table: TableArgument,
    include_abstractive: Annotated[
        bool, typer.Option("--abstractive", help="Also evaluate the abstractive model.")
    ] = False,
    row_filter: RowFilterOption = None,
    max_rows: MaxRowsOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Report ROUGE at the median reference length, with a lead-sentences baseline."""
    from itertools import chain

    from tocsin.cli.output import print_measures
    from tocsin_models.summary.dataset import read_pairs
    from tocsin_models.summary.evaluation import evaluate_abstractive, evaluate_extractive
    from tocsin_models.summary.model import SummaryModel

    pairs, model = read_pairs(table, row_filter, max_rows), SummaryModel(load_command_settings(config_path).models)
    rows = chain(evaluate_extractive(pairs, model), evaluate_abstractive(pairs, model) if include_abstractive else ())
    print_measures(rows, as_json)


@evaluate_group.command("readers")
def evaluate_readers(
    table: TableArgument, split: SplitOption = "test", config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Report the fraction of a summary that is on the reader's topic, on notes labelled by specialty."""
    from tocsin.cli.output import print_measures
    from tocsin.config.summary import BOOSTED_WEIGHT
    from tocsin_models.summary.evaluation import evaluate_topic_weighting
    from tocsin_models.summary.model import SummaryModel

    model = SummaryModel(load_command_settings(config_path).models)
    print_measures(evaluate_topic_weighting(table, split, BOOSTED_WEIGHT, model), as_json)


@evaluate_group.command("summary-safety")
def evaluate_summary_safety(
    table: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A table whose text column is filler.")],
    split: SplitOption = "test",
    record_count: Annotated[int, typer.Option("--records", min=1, help="The number of records to generate.")] = 60,
    note_count: Annotated[int, typer.Option("--notes", min=4, max=4000, help="The number of notes in each.")] = 40,
    command: Annotated[
        str | None, typer.Option(metavar="PROGRAM", help="Measure another installation's tocsin program instead.")
    ] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Report superseded statements shown and major events kept, on generated records with known changes."""
    from functools import partial

    from tocsin.cli.output import print_measures
    from tocsin.tools.summary_safety import summarize_in_process, summarize_with_command
    from tocsin_models.summary.model import SummaryModel
    from tocsin_models.summary.safety.evaluation import evaluate_safety
    from tocsin_models.summary.safety.records import Wordings, generate_record, read_filler_sentences

    wordings, filler = Wordings.load(split), read_filler_sentences(table, split)
    records = [generate_record(wordings, filler, note_count, seed) for seed in range(record_count)]
    model = SummaryModel(load_command_settings(config_path).models)
    summarize = partial(summarize_with_command, command) if command else partial(summarize_in_process, model)
    print_measures(evaluate_safety(records, summarize), as_json)
