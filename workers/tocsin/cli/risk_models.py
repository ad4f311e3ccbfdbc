"""Commands that train, evaluate and calibrate the risk model, and evaluate the note models."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.groups import calibrate_group, evaluate_group, export_group, train_group
from tocsin.cli.options import (
    CandidateOption,
    ConfigOption,
    DatabaseOption,
    EpochsOption,
    JsonOption,
    PlotDirectoryOption,
    SplitOption,
    connect_database,
    load_command_settings,
    parse_named_numbers,
)
from tocsin.cli.outcome_options import (
    DateOption,
    DateOrderOption,
    OutcomeNamesOption,
    OutcomesOption,
    load_onsets,
    parse_period,
)

IcuTablesArgument = Annotated[
    list[Path],
    typer.Argument(exists=True, metavar="TABLE...", help="Parquet or CSV tables of ICU stays, or their directory."),
]
SubgroupOption = Annotated[
    str | None, typer.Option("--only", metavar="GROUP=VALUE", help="Filter to one subgroup, such as hospital=A.")
]
TableArgument = Annotated[Path, typer.Argument(exists=True, dir_okay=False)]
_DEFAULT_ALERTS_PER_DAY = 0.25
_MAX_ALERTS_PER_DAY = 24


class FeatureSet(StrEnum):
    VALUES = "values"
    TIMING = "timing"
    EVERYTHING = "everything"


@train_group.command("risk")
def train_risk(
    tables: IcuTablesArgument,
    output_path: Annotated[
        Path, typer.Option("--out", dir_okay=False, help="The safetensors file to write. An interrupted run resumes.")
    ],
    outcomes: Annotated[
        list[str] | None,
        typer.Option("--outcome", metavar="NAME.HORIZON", help="Repeatable, as in bleeding.6h or mortality.stay."),
    ] = None,
    feature_set: Annotated[
        FeatureSet,
        typer.Option(
            "--inputs",
            help="The feature set. timing adds measurement times; everything adds length of stay, for benchmarks only.",
        ),
    ] = FeatureSet.TIMING,
    is_monotone: Annotated[
        bool,
        typer.Option(
            "--monotone/--no-monotone", help="Constrain the trees so that a more abnormal value never lowers a risk."
        ),
    ] = True,
    subgroup: SubgroupOption = None,
    epochs: EpochsOption = 4,
    seed: int = 0,
    as_json: JsonOption = False,
) -> None:
    """Train a risk model on the `train` split, with model selection on `val`."""
    from tocsin.cli.output import print_rows
    from tocsin_models.common.errors import ModelInputError
    from tocsin_models.risk.cohort import Head
    from tocsin_models.risk.datasets.loader import read_cohorts
    from tocsin_models.risk.training.train import Options, train_risk_model

    heads = [Head.parse(outcome) for outcome in outcomes or ()]
    training_cohorts, validation_cohorts = (read_cohorts(tables, split, heads, subgroup) for split in ("train", "val"))
    if unlabelled := [str(head) for head in heads if not any(head in cohort.labels for cohort in training_cohorts)]:
        raise ModelInputError(f"no table has labels for --outcome {', '.join(unlabelled)}")
    options = Options(feature_set.value, epochs, seed, is_monotone)
    print_rows(train_risk_model(training_cohorts, validation_cohorts, output_path, options), as_json)


@evaluate_group.command("risk")
def evaluate_risk(
    tables: IcuTablesArgument,
    split: SplitOption = "test",
    subgroup: SubgroupOption = None,
    validation_subgroup: Annotated[
        str | None,
        typer.Option(
            "--val-only", metavar="GROUP=VALUE", help="The subgroup of `val` that sets the utility threshold."
        ),
    ] = None,
    plot_directory: PlotDirectoryOption = None,
    is_candidate: CandidateOption = False,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Report discrimination, utility, alert burden, lead time and subgroups, with a NEWS2 baseline."""
    from tocsin.cli.output import print_measures
    from tocsin.tools.risk_evaluation import evaluate_risk_model
    from tocsin_models.risk.members import load_candidate
    from tocsin_models.risk.predictor import Predictor

    settings = load_command_settings(config_path)
    policy = settings.candidate.build_policy(settings.policy, "risk") if is_candidate else settings.policy
    sources = settings.models
    for predictor in (
        [load_candidate(sources).predictor] if is_candidate else map(Predictor.load, sources.risk_weight_paths)
    ):
        rows = evaluate_risk_model(
            predictor, policy.risks, tables, split, subgroup, validation_subgroup, plot_directory
        )
        print_measures(rows, as_json)


@calibrate_group.command("risk")
def calibrate_risk(
    tables: IcuTablesArgument,
    output_path: Annotated[
        Path, typer.Option("--out", dir_okay=False, help="The TOML file to write, for the `include` setting.")
    ],
    budget_options: Annotated[
        list[str] | None,
        typer.Option(
            "--budget",
            metavar="OUTCOME=ALERTS",
            help=f"Repeatable. Alerts per patient-day. Default: {_DEFAULT_ALERTS_PER_DAY} per outcome.",
        ),
    ] = None,
    split: SplitOption = "val",
    is_candidate: CandidateOption = False,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Select each outcome's alert threshold for an alert budget."""
    from tocsin.cli.output import print_rows
    from tocsin.tools import risk_calibration
    from tocsin.tools.calibration_file import write_calibration_file
    from tocsin_models.risk.members import load_candidate, load_members

    sources = load_command_settings(config_path).models
    members = [load_candidate(sources)] if is_candidate else load_members(sources)
    cohorts_by_version = risk_calibration.score_members(members, tables, split)
    versions = {head: version for version, scored in cohorts_by_version.items() for head in scored}
    scored_cohorts = {head: cohorts_by_version[version][head] for head, version in versions.items()}
    heads = risk_calibration.select_alert_heads(scored_cohorts)
    overrides = parse_named_numbers("--budget", budget_options, heads, _MAX_ALERTS_PER_DAY)
    budgets = {head: overrides.get(outcome, _DEFAULT_ALERTS_PER_DAY) for outcome, head in heads.items()}
    metrics_by_head = risk_calibration.calibrate_thresholds(scored_cohorts, budgets)
    rules = {
        head.outcome: risk_calibration.build_rule(head, row, versions[head]) for head, row in metrics_by_head.items()
    }
    references = {
        version: risk_calibration.build_drift_reference(scored) for version, scored in cohorts_by_version.items()
    }
    write_calibration_file(output_path, {"risks": rules}, references, is_candidate=is_candidate)
    print_rows([{"head": str(head), **metrics} for head, metrics in metrics_by_head.items()], as_json)


@export_group.command("risk")
def export_risk(
    output_directory: Annotated[Path, typer.Argument(file_okay=False, metavar="DIR", help="The output directory.")],
    outcomes_path: OutcomesOption = None,
    outcome_names: OutcomeNamesOption = None,
    date_order: DateOrderOption = None,
    since: DateOption = None,
    until: DateOption = None,
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Export each stay's events, with the site's outcomes, death and outcomes by rule. The tables contain PHI."""
    from tocsin.cli.output import STDOUT, print_rows
    from tocsin.store.audit_log import AuditLog
    from tocsin.tools.export.risk import export_stays

    settings = load_command_settings(config_path, database_url)
    database, period = connect_database(settings), parse_period(since, until, settings.timezone)
    onsets = load_onsets(outcomes_path, outcome_names, date_order, settings.timezone, settings.policy, database)
    result = export_stays(database, AuditLog(database, settings), output_directory, onsets, *period)
    row = {"folder": str(output_directory), "stays": result.stay_count, "events": result.event_count}
    patient_counts = result.positive_patient_counts
    if outcomes_path and as_json:
        row |= {"outcomes": result.onset_counts._asdict(), "positive_patients": patient_counts}
    print_rows([row], as_json)
    if outcomes_path and not as_json:
        print_rows([{"outcome": name, "positive_patients": count} for name, count in patient_counts.items()], as_json)
        STDOUT.print(result.onset_counts.format_message())


@evaluate_group.command("assertions")
def evaluate_assertions(table: TableArgument, split: SplitOption = "test", as_json: JsonOption = False) -> None:
    """Evaluate the rules for negation, history and hypotheticals on labelled sentences."""
    from tocsin.cli.output import print_measures
    from tocsin_models.notes import evaluation

    print_measures(evaluation.evaluate_assertions(evaluation.read_sentences(table, split)), as_json)


@evaluate_group.command("notes")
def evaluate_notes(
    table: TableArgument,
    split: SplitOption = "test",
    epochs: EpochsOption = 8,
    seed: int = 0,
    as_json: JsonOption = False,
) -> None:
    """Train the note encoder to predict mortality in case reports, with a bag-of-words baseline."""
    from tocsin.cli.output import print_measures
    from tocsin_models.risk.evaluation.note_encoder import evaluate_note_encoder

    print_measures(evaluate_note_encoder(table, split, epochs, seed), as_json)
