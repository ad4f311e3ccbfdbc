"""Renders the site report as one self-contained HTML page."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from zoneinfo import ZoneInfo

from tocsin.common.clock import to_datetime
from tocsin.tools.site_report import plots
from tocsin.tools.site_report.dataset import ALL_PATIENTS, ReportDataset
from tocsin.tools.site_report.metrics import Row
from tocsin.web.rendering import create_template_environment


def render_report(
    dataset: ReportDataset,
    tables: Mapping[str, list[Row]],
    window_hours: float,
    timezone: ZoneInfo,
    *,
    has_outcomes: bool,
) -> str:
    template = create_template_environment(Path(str(files("tocsin.tools.site_report"))), timezone).get_template(
        "report.html"
    )
    mean_census = dataset.patient_days[ALL_PATIENTS] / dataset.monitored_days if dataset.monitored_days else 0
    return template.render(
        tables=tables,
        plots=plots.build_threshold_plots(tables["thresholds"], mean_census, window_hours),
        plot_width=plots.WIDTH,
        plot_height=plots.HEIGHT,
        mean_census=mean_census,
        stylesheet=files("tocsin.web").joinpath("static/board.css").read_text(encoding="utf-8"),
        first_time=dataset.first_time and to_datetime(dataset.first_time),
        last_time=dataset.last_time and to_datetime(dataset.last_time),
        has_outcomes=has_outcomes,
        unmatched_onset_count=dataset.onset_counts.unknown_patient,
        window_hours=window_hours,
    )
