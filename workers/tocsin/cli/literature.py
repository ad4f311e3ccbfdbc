"""Commands that build the literature index, and evaluate and calibrate the differential diagnosis."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.groups import calibrate_group, evaluate_group
from tocsin.cli.options import ConfigOption, JsonOption, PathsArgument, SplitOption, load_command_settings

index_group = typer.Typer(name="index", help="Build the literature index that `diagnose` searches.")
CaseTablesArgument = Annotated[
    list[Path],
    typer.Argument(exists=True, dir_okay=False, metavar="TABLE...", help="Parquet or CSV tables of diagnosed cases."),
]


@index_group.command("add")
def add_to_index(paths: PathsArgument, config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Add PubMed or PMC XML, Orphanet files or tables to the index in the TOCSIN_LITERATURE directory."""
    from tocsin.cli.output import print_rows
    from tocsin.common.errors import SetupError
    from tocsin.common.files import find_files
    from tocsin.tools.literature.files import read_entries
    from tocsin_models.diagnosis.index import LiteratureIndex
    from tocsin_models.diagnosis.index_writer import add_entries

    if (index_directory := load_command_settings(config_path).literature) is None:
        raise SetupError("set TOCSIN_LITERATURE, or the `literature` setting, to the index directory")
    entries = (entry for path in find_files(paths) for entry in read_entries(path))
    manifest, counts = add_entries(LiteratureIndex(index_directory), entries)
    count_names = (
        "publications_read",
        "diseases_read",
        "publications",
        "about_a_known_disease",
        "diseases",
        "diseases_retired",
    )
    print_rows([{name: counts[name] for name in count_names} | {"version": manifest.knowledge}], as_json)


@evaluate_group.command("diagnosis")
def evaluate_diagnosis(
    tables: CaseTablesArgument,
    split: SplitOption = "test",
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Report the rank of the true diagnosis by case source and index size, with a naive Bayes baseline."""
    from tocsin.cli.output import print_measures
    from tocsin_models.diagnosis.evaluation import metrics
    from tocsin_models.diagnosis.evaluation.cases import read_cases
    from tocsin_models.diagnosis.index import LiteratureIndex

    cases, index = (
        read_cases(tables, split),
        LiteratureIndex.from_directory(load_command_settings(config_path).literature),
    )
    print_measures(metrics.evaluate_diagnosis(cases, index), as_json)


@calibrate_group.command("diagnosis")
def calibrate_diagnosis(
    tables: CaseTablesArgument, config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Fit the feature weights on `val`, with and without the index, and print each feature's contribution."""
    from tocsin.cli.output import print_measures
    from tocsin_models.diagnosis.evaluation.cases import read_cases
    from tocsin_models.diagnosis.index import LiteratureIndex
    from tocsin_models.diagnosis.training import fit_feature_weights

    search_data = [
        LiteratureIndex.from_directory(index_directory).load_search_data()
        for index_directory in dict.fromkeys((load_command_settings(config_path).literature, None))
    ]
    print_measures(fit_feature_weights(read_cases(tables, "val"), search_data), as_json)
