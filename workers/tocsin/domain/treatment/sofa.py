"""The Sequential Organ Failure Assessment (Vincent et al., 1996), and its change in 24 hours."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from tocsin.common.clock import DAY_S, HOUR_S
from tocsin.domain.measurements.doses import convert_rate
from tocsin.domain.patients.chart import Chart, Observations
from tocsin.domain.patients.samples import find_latest, get_window
from tocsin.domain.treatment import support
from tocsin.domain.treatment.infusions import (
    NOREPINEPHRINE_FACTORS,
    InfusionTimeline,
    VasopressorTimeline,
    format_rate,
    get_dosing_weight_kg,
)
from tocsin.domain.treatment.oxygenation import compute_pf_ratio

ORGANS = ("respiration", "coagulation", "liver", "cardiovascular", "nervous_system", "renal")
_INOTROPES = ("dobutamine", "milrinone")
MEASUREMENTS = frozenset(("pao2", "platelets", "bilirubin", "gcs", "creatinine", *_INOTROPES, *NOREPINEPHRINE_FACTORS))
"""The measurements whose change can raise the trend."""
_MAX_LAB_AGE_S = 2 * DAY_S
_MAX_MEAN_BP_AGE_S = _MAX_URINE_GAP_S = 6 * HOUR_S
# The limits between the points, the decimals that a value is rounded to, and the unit.
_LAB_BANDS = {
    "platelets": ((20, 50, 100, 150), 0, "10*3/uL"),
    "bilirubin": ((1.2, 2, 6, 12), 1, "mg/dL"),
    "creatinine": ((1.2, 2, 3.5, 5), 1, "mg/dL"),
}
# With a tube the verbal response cannot be tested, so this total is an alert patient.
_MIN_NORMAL_INTUBATED_GCS = 10


class OrganScore(NamedTuple):
    points: int
    text: str
    basis: tuple[tuple[str, float], ...] = ()


class Sofa(NamedTuple):
    organs: dict[str, OrganScore]
    """An organ without a current value is absent."""
    changes: dict[str, int]
    """In 24 hours, or since the organ's first value. An organ without an earlier value is absent."""
    basis: tuple[tuple[str, float], ...]
    """The values that `changes` are based on."""

    @property
    def total(self) -> int:
        return sum(organ.points for organ in self.organs.values())

    @property
    def change(self) -> int | None:
        return sum(self.changes.values()) if self.changes else None


def _get_entries(observations: Observations, name: str) -> Sequence[Any]:
    return observations.samples.get(name) or observations.series.get(name, [])


def _score_lab(name: str, observations: Observations, time: float) -> OrganScore | None:
    if (entry := find_latest(_get_entries(observations, name), time, _MAX_LAB_AGE_S)) is None:
        return None
    limits, decimals, unit = _LAB_BANDS[name]
    band = bisect_right(limits, round(entry[1] + 1e-9, decimals))
    points = len(limits) - band if name == "platelets" else band
    return OrganScore(points, f"{name} {entry[1]:.3g} {unit}", ((name, entry[0]),))


def _score_respiration(observations: Observations, time: float) -> OrganScore | None:
    if (pao2 := find_latest(observations.samples.get("pao2", []), time, DAY_S)) is None:
        return None
    ratio = compute_pf_ratio(observations, pao2)
    points = 4 - bisect_right((100, 200, 300, 400), round(ratio.value))
    if not support.get_ventilation(observations, pao2.time):
        points = min(points, 2)
    basis = (("pao2", pao2.time), *([("fio2", ratio.fio2.time)] if ratio.fio2 else []))
    return OrganScore(points, f"PaO2/FiO2 {ratio.value:.0f}{'' if ratio.fio2 else ', if on air'}", basis)


def _score_nervous_system(observations: Observations, time: float) -> OrganScore | None:
    if (gcs := find_latest(observations.samples.get("gcs", []), time, DAY_S)) is None:
        return None
    points = 4 - bisect_right((6, 10, 13, 15), gcs.value)
    if points and support.is_sedated(observations, gcs.time):
        return OrganScore(0, "sedated")
    if gcs.value >= _MIN_NORMAL_INTUBATED_GCS and support.is_ventilated(observations, gcs.time):
        points = 0
    return OrganScore(points, f"GCS {gcs.value:g}", (("gcs", gcs.time),))


def _score_infusions(observations: Observations, vasopressors: VasopressorTimeline, time: float) -> OrganScore:
    """Vasopressors that the original score does not list count by their norepinephrine equivalent."""
    dose = vasopressors.get_dose(time)
    inotropes = {name: InfusionTimeline(observations.samples.get(name, [])).get_rate(time) for name in _INOTROPES}
    rates = dose.rates | {name: rate for name, rate in inotropes.items() if rate}
    points = 2 if rates else 0
    if dose.rates.keys() - {"dopamine"}:
        points = 4 if dose.total > 0.1 else 3
    elif dopamine := dose.rates.get("dopamine"):
        rate = convert_rate("dopamine", dopamine.value, dopamine.unit, get_dosing_weight_kg(observations)) or 0
        points = 2 + (rate > 5) + (rate > 15)
    text = ", ".join(format_rate(name, rate) for name, rate in rates.items())
    return OrganScore(points, text, tuple((name, rate.time) for name, rate in rates.items()))


def _score_mean_pressure(observations: Observations, time: float) -> OrganScore | None:
    pressure = observations.latest.get("mean_bp")
    if pressure is None or time - pressure.time > _MAX_MEAN_BP_AGE_S:
        return None
    return OrganScore(int((pressure.value or 0) < 70), f"mean pressure {pressure.value:.0f} mmHg")


def _score_urine(observations: Observations, time: float) -> OrganScore | None:
    """None unless 24 hours are charted without a long gap."""
    series = observations.series.get("urine_output", [])
    if not series or time - series[-1][0] > _MAX_URINE_GAP_S:
        return None
    start = find_latest(series, series[-1][0] - DAY_S, _MAX_URINE_GAP_S)
    entries = get_window(series, start[0], time) if start else []
    if not start or any(later[0] - earlier[0] > _MAX_URINE_GAP_S for earlier, later in pairwise(entries)):
        return None
    volume_ml = (
        sum(value for entry_time, value in entries if entry_time > start[0]) * DAY_S / (entries[-1][0] - start[0])
    )
    return OrganScore(4 if volume_ml < 200 else 3 if volume_ml < 500 else 0, f"urine {volume_ml:.0f} mL a day")


_SCORERS: dict[str, tuple[str, Callable[[Observations, float], OrganScore | None]]] = {
    "respiration": ("pao2", _score_respiration),
    "coagulation": ("platelets", partial(_score_lab, "platelets")),
    "liver": ("bilirubin", partial(_score_lab, "bilirubin")),
    "nervous_system": ("gcs", _score_nervous_system),
    "renal": ("creatinine", partial(_score_lab, "creatinine")),
}


def compute_sofa(chart: Chart, time: float) -> Sofa:
    """The mean pressure and urine count in the total only: they fluctuate too much for a trend."""
    observations, start_time = chart.observations, max(time - DAY_S, chart.encounter.since)
    organs: dict[str, OrganScore] = {}
    baselines: dict[str, OrganScore | None] = {}
    for organ, (name, score_organ) in _SCORERS.items():
        if name in observations.latest and (current := score_organ(observations, time)):
            organs[organ], baseline = current, score_organ(observations, start_time)
            if not baseline and (earlier := get_window(_get_entries(observations, name), start_time, time)[:-1]):
                baseline = score_organ(observations, earlier[0][0])
            # A score under sedation has no basis, and the level behind it is unknown.
            baselines[organ] = baseline if baseline and baseline.basis and current.basis else None
    vasopressors = VasopressorTimeline(observations)
    organs["cardiovascular"] = current = _score_infusions(observations, vasopressors, time)
    # Infusions that were running on arrival are charted during the first hour.
    if (baseline_time := max(start_time, (observations.first_hour + 1) * HOUR_S)) < time:
        baseline = _score_infusions(observations, vasopressors, baseline_time)
        baselines["cardiovascular"] = baseline if baseline.points or current.points else None
    is_dialysed = support.is_on_chronic_dialysis(chart) or support.has_recent_dialysis(chart, time)
    compared = {
        organ: baseline for organ, baseline in baselines.items() if baseline and not (is_dialysed and organ == "renal")
    }
    changes = {organ: organs[organ].points - baseline.points for organ, baseline in compared.items()}
    basis = tuple(dict.fromkeys(item for organ in compared for item in (*organs[organ].basis, *compared[organ].basis)))
    renal_scores = (organs.get("renal"), OrganScore(4, "dialysis") if is_dialysed else _score_urine(observations, time))
    scores: dict[str, OrganScore | None] = {
        **organs,
        "cardiovascular": current if current.points else _score_mean_pressure(observations, time),
        "renal": max(filter(None, renal_scores), key=lambda score: score.points, default=None),
    }
    return Sofa({organ: score for organ in ORGANS if (score := scores.get(organ))}, changes, basis)
