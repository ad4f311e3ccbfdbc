"""Commands that prepare the models for serving, and choose between a live model and its candidate."""

import getpass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.options import (
    ConfigOption,
    DatabaseOption,
    JsonOption,
    create_configured_context,
    load_command_settings,
)

models_group = typer.Typer(name="models", help="Download or export the models, and promote or roll back a candidate.")
OutputDirectoryArgument = Annotated[Path, typer.Argument(file_okay=False, metavar="DIR", help="The output directory.")]


class Kind(StrEnum):
    RISK = "risk"
    IMAGING = "imaging"


@models_group.command("pull")
def pull_models(
    output_directory: OutputDirectoryArgument,
    imaging_model: Annotated[
        str | None,
        typer.Option("--imaging", metavar="NAME", help="The chest X-ray model. Default: the models.imaging setting."),
    ] = None,
    use_onnx: Annotated[
        bool, typer.Option("--onnx", help="Write the chest X-ray model as ONNX graphs, which run on a CPU.")
    ] = False,
    config_path: ConfigOption = None,
) -> None:
    """Download the models to a directory, with a settings file, for an offline (air-gapped) site."""
    import tomli_w

    from tocsin.cli.output import STDOUT
    from tocsin_models.common.backbones import TextBackbone
    from tocsin_models.common.config import ONNX_MANIFEST_FILE
    from tocsin_models.imaging.encoders.registry import load_encoder

    sources = load_command_settings(config_path).models
    sources = sources.model_copy(update={"imaging": imaging_model or sources.imaging})
    if use_onnx:
        from tocsin_models.imaging.onnx.export import export_imaging_model

        export_imaging_model(sources, output_directory / "imaging")
    else:
        load_encoder(sources).save(output_directory / "imaging")
        (output_directory / "imaging" / ONNX_MANIFEST_FILE).unlink(missing_ok=True)
    TextBackbone(sources.text_tower).save(output_directory / "text_tower")
    settings_path, relative_paths = output_directory / "models.toml", {"imaging": "imaging", "text_tower": "text_tower"}
    settings_path.write_text(tomli_w.dumps({"models": relative_paths}), encoding="utf-8")
    STDOUT.print(f'Copy {output_directory} to the site, and add include = ["{settings_path}"] to its settings.')


@models_group.command("export")
def export_models(
    output_directory: OutputDirectoryArgument,
    use_onnx: Annotated[
        bool, typer.Option("--onnx", help="Write the chest X-ray networks for Triton's ONNX Runtime backend.")
    ] = False,
    config_path: ConfigOption = None,
) -> None:
    """Write a Triton model repository. Tocsin must be installed in Triton's Python environment."""
    from tocsin_models.serving.repository import write_repository

    write_repository(output_directory, load_command_settings(config_path).models, use_onnx=use_onnx)


@models_group.command("status")
def show_model_status(
    database_url: DatabaseOption = None, config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """List the risk and image models, with the conditions for which each is live or in shadow."""
    from tocsin.cli.output import print_rows
    from tocsin.tools.promotion import list_model_roles

    print_rows(list_model_roles(create_configured_context(load_command_settings(config_path, database_url))), as_json)


@models_group.command("promote")
def promote_model(kind: Kind, database_url: DatabaseOption = None, config_path: ConfigOption = None) -> None:
    """Make the candidate live, with its thresholds, on every running worker. The replaced model goes to shadow."""
    from tocsin.cli.output import STDOUT
    from tocsin.tools.promotion import promote_candidate

    context = create_configured_context(load_command_settings(config_path, database_url))
    promotion = promote_candidate(context, kind.value, getpass.getuser())
    STDOUT.print(f"{promotion.model_version} is live. To undo this, run `tocsin models rollback {kind}`.")


@models_group.command("rollback")
def roll_back_model(kind: Kind, database_url: DatabaseOption = None, config_path: ConfigOption = None) -> None:
    """Undo a promotion on every running worker."""
    from tocsin.cli.output import STDOUT
    from tocsin.tools.promotion import roll_back_promotion

    context = create_configured_context(load_command_settings(config_path, database_url))
    STDOUT.print(f"{roll_back_promotion(context, kind.value, getpass.getuser()).model_version} is in shadow again.")
