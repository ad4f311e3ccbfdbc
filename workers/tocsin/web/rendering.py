"""The Jinja environment, with autoescaping, and the filters that format values for display."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote
from zoneinfo import ZoneInfo

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tocsin.pipeline.problems import format_duration
from tocsin.web.charts import TimeAxis, build_line_chart, build_sparkline, split_series
from tocsin.web.source_links import build_source_url

_LABELS = {
    "news2": "NEWS2",
    "spo2": "SpO₂",
    "fio2": "FiO₂",
    "kdigo_kidney_injury": "Kidney injury (KDIGO)",
    "kidney_injury": "Kidney injury",
    "systolic_bp": "Systolic BP",
    "diastolic_bp": "Diastolic BP",
    "mean_bp": "Mean BP",
    "is_male": "Sex",
    "age_years": "Age",
    "ph": "pH",
    "pvco2": "Venous pCO₂",
    **{f"gcs_{name}": f"GCS {name}" for name in ("eye", "verbal", "motor")},
    "angiotensin_ii": "Angiotensin II",
    "platelet_transfusion": "Platelets",
    "film": "Chest X-ray",
    **{
        name: name.upper()
        for name in ("wbc", "gcs", "acvpu", "ast", "alt", "ptt", "crp", "stat", "sofa", "cvp", "peep", "rass")
    },
}
# An empty text is a cause that the event's type already states.
_CAUSE_TEXTS = {
    **dict.fromkeys(("threshold_crossed", "acknowledged", "snoozed", "resolved_by_clinician"), ""),
    "not_acknowledged": "nobody acknowledged it in time",
    "snooze_ended": "the snooze ended",
    "result_corrected": "a result was corrected",
    "evidence_withdrawn": "its note or image was withdrawn",
    "denied_by_report": "the final report denies it",
    "no_longer_confirmed": "nothing new confirmed it",
    "story_grew": "a note supports it",
    "story_changed": "another alert’s page no longer covers it",
    "route_changed": "it now belongs to another route",
    "patient_changed": "patient records were merged or unlinked",
    "merged": "a merged record had the same alert",
    "intensive_care": "NEWS2 does not page in intensive care",
    "still_true_after_catching_up": "still true after a backlog",
    "excluded_by_clinician": "a clinician excluded the condition",
}
_SHORT_VITAL_LABELS = {
    "heart_rate": "HR",
    "respiratory_rate": "RR",
    "spo2": "SpO₂",
    "systolic_bp": "SBP",
    "temperature": "°C",
}
_UCUM_DISPLAY_UNITS = {
    "{score}": "",
    "[pH]": "",
    "mm[Hg]": "mmHg",
    "Cel": "°C",
    "10*3/uL": "10³/µL",
    "cm[H2O]": "cmH₂O",
    "L/min/m2": "L/min/m²",
    "ug/kg/min": "µg/kg/min",
    "ug/min": "µg/min",
    "U/min": "units/min",
    "U/h": "units/h",
}
_UCUM_UNIT_PATTERN = re.compile(rf"(?<=\d )(?:{'|'.join(map(re.escape, _UCUM_DISPLAY_UNITS))})(?!\w)")
# Stored reasons are also published in events, so their wording is fixed. Only the display says "X-ray" or "image".
# The patterns match whole generated phrases, so that a sentence quoted from a note is not altered.
_STORED_WORDING_REPLACEMENTS = (
    (re.compile(r"^Chest film scores "), "Chest X-ray scores "),
    (re.compile(r"^(Chest X-ray scores .*) prior film$"), r"\1 prior image"),
    (re.compile(r"(not a|not look like a frontal) chest film"), r"\1 chest X-ray"),
    (re.compile(r'\bspo2\b(?=[^"]*$)'), "SpO₂"),
    (re.compile(r'\b(systolic|diastolic|mean) bp\b(?=[^"]*$)'), r"\1 BP"),
    (re.compile(r"the film (is held:|has no usable PatientID)"), r"the image \1"),
)


def format_label(name: str) -> str:
    if name.startswith("critical_") and (label := _LABELS.get(name.removeprefix("critical_"))):
        return f"Critical {label[0].lower()}{label[1:]}" if " " in label else f"Critical {label}"
    return _LABELS.get(name) or name.replace("_", " ").capitalize()


def _format_number(value: float | None) -> str:
    return "–" if value is None else f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def format_percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{fraction:.1%}" if fraction < 0.1 else f"{fraction:.0%}"


def _format_location(location: str | None) -> str:
    return " ".join(filter(None, (location or "").split("^"))) or "No bed"


def format_reason(text: str) -> str:
    """Replace the UCUM unit codes and the imaging terms in a stored reason with their display forms."""
    for pattern, replacement in _STORED_WORDING_REPLACEMENTS:
        text = pattern.sub(replacement, text)
    return _UCUM_UNIT_PATTERN.sub(lambda match: _UCUM_DISPLAY_UNITS[match[0]], text)


def _sort_horizons(horizons: Iterable[str]) -> list[str]:
    """Order "6h" before "24h", and "stay" last."""
    return sorted(horizons, key=lambda horizon: (horizon == "stay", len(horizon), horizon))


def create_template_environment(template_directory: Path, timezone: ZoneInfo) -> Environment:
    def format_local_time(time: datetime | None) -> str:
        return f"{time.astimezone(timezone):%d %b %H:%M}" if time else "–"

    templates = Environment(
        loader=FileSystemLoader(template_directory),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters: dict[str, Any] = {
        "label": format_label,
        "number": _format_number,
        "percent": format_percent,
        "local_time": format_local_time,
        "duration": format_duration,
        "bed_label": _format_location,
        "unit_label": lambda unit: _UCUM_DISPLAY_UNITS.get(unit, unit),
        "reason_text": format_reason,
        "cause_text": lambda cause: _CAUSE_TEXTS.get(cause, cause.replace("_", " ")),
        "sort_horizons": _sort_horizons,
        "split_series": split_series,
        "add_hours": lambda time, hours: time + timedelta(hours=hours),
        "source_url": build_source_url,
        "url_quote": lambda text: quote(text, safe=""),
    }
    functions: dict[str, Any] = {
        "build_sparkline": build_sparkline,
        "build_line_chart": build_line_chart,
        "create_time_axis": partial(TimeAxis, timezone=timezone),
    }
    templates.filters |= filters
    templates.globals["VITAL_LABELS"] = _SHORT_VITAL_LABELS
    templates.globals |= functions
    return templates
