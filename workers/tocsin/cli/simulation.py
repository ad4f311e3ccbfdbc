"""`tocsin simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.options import ConfigOption, JsonOption, SplitOption, load_command_settings

_DEFAULT_DATA_PATH = Path("../shared/data")


def simulate_worklist(
    data_path: Annotated[
        Path, typer.Option("--data", help="A table of labelled chest X-rays, or the public data directory.")
    ] = _DEFAULT_DATA_PATH,
    split: SplitOption = "test",
    study_count: Annotated[int, typer.Option("--studies", min=100, help="The number of studies per run.")] = 100_000,
    reader_count: Annotated[int, typer.Option("--readers", min=1, help="The number of radiologists.")] = 2,
    utilization: Annotated[
        float, typer.Option("--load", min=0.05, max=0.99, help="Utilisation: arrival rate over maximum throughput.")
    ] = 0.85,
    read_minutes: Annotated[float, typer.Option(min=0.1, help="The mean reading time, exponentially distributed.")] = 5,
    pneumothorax_fraction: Annotated[
        float, typer.Option("--pneumothorax", min=0, max=1, help="The fraction of studies with a pneumothorax.")
    ] = 0.04,
    normal_fraction: Annotated[
        float, typer.Option("--normal", min=0, max=1, help="The fraction of studies with no finding.")
    ] = 0.5,
    stat_fraction: Annotated[
        float, typer.Option("--stat", min=0, max=1, help="The fraction of STAT orders, which every order reads first.")
    ] = 0.1,
    resample_count: Annotated[
        int, typer.Option("--resamples", min=1, help="Bootstrap resamples of the images, for the speedup's interval.")
    ] = 200,
    run_count: Annotated[int, typer.Option("--seeds", min=1, help="The number of runs, with seeds from 0.")] = 10,
    plot_path: Annotated[
        Path | None, typer.Option("--plot", dir_okay=False, metavar="PNG", help="Plot the last run's wait times.")
    ] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Simulate radiology wait times on real chest X-rays: FIFO order against the prioritised worklist."""
    from tocsin.adapters.inference.factory import create_inference
    from tocsin.adapters.inference.imaging import create_image_client
    from tocsin.cli.output import print_rows, track_progress
    from tocsin.tools import worklist_evaluation, worklist_simulation

    settings = load_command_settings(config_path)
    parameters = worklist_simulation.SimulationParameters(
        study_count, reader_count, utilization, read_minutes, pneumothorax_fraction, normal_fraction, stat_fraction
    )
    table_path = worklist_evaluation.find_image_table(data_path, split)
    client = create_image_client(create_inference(settings))
    images, run_metrics = worklist_evaluation.score_images(table_path, split, client, settings.policy.findings), []
    for seed in track_progress(range(run_count), "Simulating"):
        result = worklist_simulation.simulate_reading(images, parameters, settings.policy, seed)
        run_metrics.append(worklist_simulation.compute_wait_metrics(*result))
    if plot_path:
        worklist_simulation.plot_wait_times(plot_path, *result)
    rows = worklist_evaluation.average_runs(run_metrics)
    ratios = worklist_simulation.iterate_resampled_wait_ratios(images, parameters, settings.policy)
    wait_ratios = [next(ratios) for _ in track_progress(range(resample_count), "Resampling")]
    print_rows(rows, as_json)
    print_rows([worklist_evaluation.compare_with_fifo(rows, wait_ratios)], as_json)
