"""Commands that train, evaluate and calibrate the image model."""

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
    create_context,
    load_command_settings,
    parse_named_numbers,
)

ImageTablesArgument = Annotated[
    list[Path],
    typer.Argument(exists=True, dir_okay=False, metavar="TABLE...", help="Parquet or CSV tables of chest X-rays."),
]
OutputDirectoryOption = Annotated[
    Path,
    typer.Option(
        "--out", file_okay=False, metavar="DIR", help="The output directory. An interrupted run resumes from it."
    ),
]
CacheDirectoryOption = Annotated[
    Path, typer.Option("--cache", file_okay=False, metavar="DIR", help="Caches the backbone's features between runs.")
]
ViewCountOption = Annotated[
    int, typer.Option("--views", min=1, help="Copies of each image: the original, and the rest augmented.")
]
_DEFAULT_CACHE_DIRECTORY = Path(".cache/features")
_DEFAULT_EPOCHS, _DEFAULT_VIEW_COUNT, _DEFAULT_TEXT_EPOCHS = 20, 5, 2


@train_group.command("imaging")
def train_imaging(
    tables: ImageTablesArgument,
    output_directory: OutputDirectoryOption,
    report_tables: Annotated[
        list[Path] | None,
        typer.Option(
            "--adapt-text",
            exists=True,
            dir_okay=False,
            metavar="TABLE",
            help="First adapt the text backbone to these reports.",
        ),
    ] = None,
    tune_backbones: Annotated[
        bool, typer.Option("--tune-towers", help="Also train the backbones. For a GPU and many images.")
    ] = False,
    backbone_epoch_count: Annotated[
        int,
        typer.Option(
            "--tune-backbone", min=0, metavar="EPOCHS", help="First tune the image backbone for this many epochs."
        ),
    ] = 0,
    side_px: Annotated[int, typer.Option(min=28, help="With --tune-backbone: the input size.")] = 336,
    layer_count: Annotated[
        int | None,
        typer.Option("--layers", min=1, help="With --tune-backbone: keep only the first layers. Default: all."),
    ] = None,
    frozen_layer_count: Annotated[
        int,
        typer.Option(
            "--frozen-layers",
            min=0,
            help="With --tune-backbone: run this many layers once and tune the rest. For a CPU.",
        ),
    ] = 0,
    max_image_count: Annotated[
        int | None,
        typer.Option("--max-images", min=2, help="Train on a sample of this size that favours rare findings."),
    ] = None,
    cache_directory: CacheDirectoryOption = _DEFAULT_CACHE_DIRECTORY,
    epochs: EpochsOption = _DEFAULT_EPOCHS,
    view_count: ViewCountOption = _DEFAULT_VIEW_COUNT,
    seed: int = 0,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train an image model on the reports or labels of `train`. Keeps the best epoch on `val`."""
    from tocsin.cli.output import print_rows
    from tocsin_models.imaging.training import backbone, joint, text
    from tocsin_models.imaging.training.sampling import read_training_images

    sources, metrics = load_command_settings(config_path).models, {}
    if backbone_epoch_count:
        backbone.tune_backbone(
            read_training_images(tables, "train", max_image_count, seed),
            read_training_images(tables, "val"),
            sources.image_tower,
            output_directory / "image_tower",
            backbone.BackboneOptions(backbone_epoch_count, side_px, layer_count, seed, frozen_layer_count),
        )
    if report_tables and not (output_directory / "text_tower" / "tokenizer.json").exists():
        metrics = text.adapt_text_backbone(
            report_tables, sources.text_tower, output_directory / "text_tower", _DEFAULT_TEXT_EPOCHS, seed
        )
    options = joint.TrainingOptions(epochs, view_count, seed, tune_backbones, max_image_count)
    auroc = joint.JointTrainer(tables, output_directory, cache_directory, sources, options).fit(output_directory)
    print_rows([{"model": str(output_directory), "val_mean_auroc": auroc, **metrics}], as_json)


@train_group.command("text")
def train_text(
    tables: Annotated[
        list[Path],
        typer.Argument(exists=True, dir_okay=False, metavar="TABLE...", help="Parquet or CSV tables of reports."),
    ],
    output_directory: OutputDirectoryOption,
    epochs: EpochsOption = _DEFAULT_TEXT_EPOCHS,
    seed: int = 0,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Adapt the text backbone to radiology reports, without images. `train imaging --out OUT` uses it."""
    from tocsin.cli.output import print_rows
    from tocsin_models.imaging.training.text import adapt_text_backbone

    metrics = adapt_text_backbone(
        tables, load_command_settings(config_path).models.text_tower, output_directory / "text_tower", epochs, seed
    )
    print_rows([{"model": str(output_directory), **metrics}], as_json)


@train_group.command("gate")
def train_image_input_check(
    tables: ImageTablesArgument,
    output_path: Annotated[Path, typer.Option("--out", dir_okay=False, help="The safetensors file to write.")],
    epochs: EpochsOption = 15,
    seed: int = 0,
    as_json: JsonOption = False,
) -> None:
    """Train the input check, which rejects inverted, rotated and non-chest images. It needs only chest X-rays."""
    from tocsin.cli.output import print_rows
    from tocsin_models.imaging.training import input_check

    print_rows(
        [
            {
                "weights": str(output_path),
                "val_films_passed": input_check.train_input_check(tables, output_path, epochs, seed),
            }
        ],
        as_json,
    )


@evaluate_group.command("imaging")
def evaluate_imaging(
    tables: ImageTablesArgument,
    split: SplitOption = "test",
    finding_arguments: Annotated[
        list[str] | None,
        typer.Option(
            "--finding",
            metavar="NAME[=LABEL]",
            help="Repeatable. LABEL is its name in the table. Default: the findings setting.",
        ),
    ] = None,
    label_column: Annotated[str | None, typer.Option(metavar="COLUMN", help="Default: labels.")] = None,
    plot_directory: PlotDirectoryOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Evaluate scores, paraphrases, changes and heat maps on each table, with 95% confidence intervals."""
    from tocsin.adapters.inference.factory import create_inference
    from tocsin.adapters.inference.imaging import create_image_client
    from tocsin.cli.output import print_measures
    from tocsin.tools.image_evaluation import evaluate_table, parse_findings

    settings = load_command_settings(config_path)
    client = create_image_client(create_inference(settings))
    evaluated_findings = parse_findings(finding_arguments, settings.policy.findings)
    for table in tables:
        rows = evaluate_table(table, split, client, evaluated_findings, label_column, plot_directory)
        print_measures(rows, as_json, table=table.stem)


@evaluate_group.command("zero-shot")
def evaluate_zero_shot(
    tables: ImageTablesArgument,
    finding_arguments: Annotated[
        list[str] | None,
        typer.Option("--finding", metavar="LABEL", help="Repeatable. Default: the seven bundled findings."),
    ] = None,
    split: SplitOption = "test",
    cache_directory: CacheDirectoryOption = _DEFAULT_CACHE_DIRECTORY,
    epochs: EpochsOption = 7,
    view_count: ViewCountOption = _DEFAULT_VIEW_COUNT,
    seed: int = 0,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a model without each finding's labels and wordings, and evaluate it on that finding."""
    from tocsin.cli.output import print_measures
    from tocsin_models.imaging.dataset import normalize_label
    from tocsin_models.imaging.evaluation.sample import HEADLINE_FINDINGS
    from tocsin_models.imaging.evaluation.zero_shot import evaluate_held_out_findings
    from tocsin_models.imaging.training.joint import TrainingOptions

    names, options = (
        list(map(normalize_label, finding_arguments or HEADLINE_FINDINGS)),
        TrainingOptions(epochs, view_count, seed),
    )
    print_measures(
        evaluate_held_out_findings(
            tables, split, names, cache_directory, load_command_settings(config_path).models, options
        ),
        as_json,
    )


@calibrate_group.command("imaging")
def calibrate_imaging(
    tables: ImageTablesArgument,
    output_path: Annotated[
        Path, typer.Option("--out", dir_okay=False, help="The TOML file to write, for `include` in the settings.")
    ],
    split: SplitOption = "val",
    prevalence_arguments: Annotated[
        list[str] | None,
        typer.Option(
            "--prevalence", metavar="FINDING=SHARE", help="Repeatable. The site's prevalence, if the table is enriched."
        ),
    ] = None,
    specificity: Annotated[float, typer.Option(min=0.5, max=0.999)] = 0.95,
    is_candidate: CandidateOption = False,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit each finding's probability and threshold. An unlabelled image takes its labels from its report."""
    from tocsin.adapters.inference.factory import create_inference
    from tocsin.adapters.inference.imaging import create_image_client
    from tocsin.cli.output import print_rows
    from tocsin.tools.image_calibration import calibrate_findings, write_calibrations
    from tocsin_models.imaging.dataset import read_images
    from tocsin_schemas.tensors import IMAGING, IMAGING_CANDIDATE

    settings = load_command_settings(config_path)
    rules = settings.policy.findings
    prevalences = parse_named_numbers("--prevalence", prevalence_arguments, rules, upper_bound=1)
    client = create_image_client(create_inference(settings), IMAGING_CANDIDATE if is_candidate else IMAGING)
    result = calibrate_findings(read_images(tables, split), client, rules, prevalences, specificity)
    write_calibrations(output_path, result, is_candidate=is_candidate)
    print_rows(result.rows, as_json)


@export_group.command("imaging")
def export_imaging(
    output_path: Annotated[Path, typer.Argument(dir_okay=False, metavar="OUT", help="The Parquet file to write.")],
    database_url: DatabaseOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Export every scored chest X-ray that has a final report. The table contains patient data."""
    from tocsin.cli.output import print_rows
    from tocsin.tools.export.imaging import export_pairs

    context = create_context(load_command_settings(config_path, database_url))
    counts = export_pairs(context.database, context.audit_log, output_path)
    print_rows(
        [{"table": str(output_path), **{name: counts[name] for name in ("pairs", "without_final_report")}}], as_json
    )
