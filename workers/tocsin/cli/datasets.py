"""Commands that convert public downloads of chest X-rays into training tables."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.options import ConfigOption, JsonOption, load_command_settings

dataset_group = typer.Typer(name="dataset", help="Convert a publisher's download of chest X-rays into a table.")
DownloadArgument = Annotated[
    list[Path],
    typer.Argument(exists=True, metavar="PATH...", help="The download's directory or files, extracted or not."),
]
TableOption = Annotated[Path, typer.Option("--out", dir_okay=False, help="The Parquet file to write.")]
SideOption = Annotated[int, typer.Option(min=64, max=2048, help="Each image's short side is resized to this.")]
_DEFAULT_SIDE_PX = 384


@dataset_group.command("nih")
def convert_nih(
    paths: DownloadArgument,
    output_path: TableOption,
    side_px: SideOption = _DEFAULT_SIDE_PX,
    as_json: JsonOption = False,
) -> None:
    """Convert NIH ChestX-ray14: its labels, boxes, split lists and images."""
    from tocsin.cli.output import print_rows
    from tocsin.tools.datasets.download import list_download_files
    from tocsin.tools.datasets.nih import read_nih_dataset
    from tocsin.tools.datasets.table import COUNT_NAMES, write_table

    files = list_download_files(paths)
    counts = write_table(read_nih_dataset(files), files, output_path, side_px)
    print_rows([{"table": str(output_path), **{name: counts[name] for name in COUNT_NAMES}}], as_json)


@dataset_group.command("openi")
def convert_openi(
    paths: DownloadArgument,
    output_path: TableOption,
    side_px: SideOption = _DEFAULT_SIDE_PX,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Convert Open-i's NLMCXR_png.tgz and NLMCXR_reports.tgz. Images that the input check refuses are left out."""
    import torch

    from tocsin.cli.output import print_rows
    from tocsin.tools.datasets.download import list_download_files
    from tocsin.tools.datasets.openi import read_openi_dataset
    from tocsin.tools.datasets.table import COUNT_NAMES, write_table
    from tocsin_models.imaging.input_check import InputCheckNetwork

    files, network = (
        list_download_files(paths),
        InputCheckNetwork.load(load_command_settings(config_path).models.film_gate),
    )
    with torch.inference_mode():
        counts = write_table(
            read_openi_dataset(files),
            files,
            output_path,
            side_px,
            lambda thumbnails: network.classify_thumbnails(torch.from_numpy(thumbnails)),
        )
    print_rows([{"table": str(output_path), **{name: counts[name] for name in COUNT_NAMES}}], as_json)
