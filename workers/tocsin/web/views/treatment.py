"""One patient's treatment, SOFA score, diagnoses and exclusions."""

from collections.abc import Iterable

from tocsin.common.clock import DAY_S, to_datetime
from tocsin.domain.alerts.treatment_signals import find_exclusions
from tocsin.domain.measurements.doses import DEFAULT_WEIGHT_KG
from tocsin.domain.patients.annotations import get_active_diagnoses, get_active_exclusions
from tocsin.domain.patients.chart import Chart, Observations
from tocsin.domain.patients.facts import Medications
from tocsin.domain.patients.samples import get_window
from tocsin.domain.treatment import support
from tocsin.domain.treatment.infusions import InfusionTimeline, VasopressorTimeline
from tocsin.domain.treatment.medications import list_current_medications
from tocsin.domain.treatment.sofa import ORGANS, compute_sofa
from tocsin.web.response_models.treatment import (
    DiagnosisView,
    ExclusionView,
    InfusionView,
    SofaView,
    TransfusionView,
    TreatmentView,
)
from tocsin.web.views.common import to_optional_datetime
from tocsin_schemas.vocabulary import BLOOD_PRODUCTS, INFUSIONS, MEASURES

_MAX_MEDICATIONS = 60
_MIN_SOFA_ORGANS = 2


def _build_infusion_views(observations: Observations, time: float) -> list[InfusionView]:
    """The infusions that are running at `time`, then those that stopped in the 24 hours before it."""
    views: list[InfusionView] = []
    for name in (name for name in MEASURES if name in INFUSIONS and name in observations.samples):
        samples = observations.samples[name]
        last_rate = next((sample for sample in reversed(samples) if sample.value), None)
        if rate := InfusionTimeline(samples).get_rate(time):
            views.append({"name": name, "rate": rate.value, "unit": rate.unit, "time": to_datetime(rate.time)})
        elif last_rate:
            end_time = min((last_rate.end_time, *(sample.time for sample in samples if sample.time > last_rate.time)))
            if time - DAY_S <= end_time <= time:
                views.append({"name": name, "rate": 0, "unit": last_rate.unit, "time": to_datetime(end_time)})
    return sorted(views, key=lambda view: not view["rate"])


def _build_transfusion_views(observations: Observations, time: float) -> list[TransfusionView]:
    windows = {name: get_window(observations.series.get(name, []), time - DAY_S, time) for name in BLOOD_PRODUCTS}
    return [
        {"name": name, "volume_ml": sum(volume for _, volume in entries), "time": to_datetime(entries[-1][0])}
        for name, entries in windows.items()
        if entries
    ]


def build_treatment_view(chart: Chart, medications: Iterable[Medications]) -> TreatmentView:
    observations, time = chart.observations, chart.newest_value_time
    dose = VasopressorTimeline(observations).get_dose(time)
    is_dialysed = support.has_recent_dialysis(chart, time)
    ventilation = support.get_ventilation(observations, time)
    return {
        "time": to_optional_datetime(time if observations.latest else None),
        "infusions": _build_infusion_views(observations, time),
        "norepinephrine_equivalent": dose.total if dose.rates else None,
        "norepinephrine_equivalent_is_partial": dose.is_partial,
        "assumed_weight_kg": DEFAULT_WEIGHT_KG if dose.uses_assumed_weight else None,
        "ventilation": "invasive" if ventilation == support.INVASIVE else "non_invasive" if ventilation else None,
        "is_sedated": support.is_sedated(observations, time),
        "dialysis": "chronic" if support.is_on_chronic_dialysis(chart) else "recent" if is_dialysed else None,
        "transfusions": _build_transfusion_views(observations, time),
        "medications": [
            {
                "name": item.name,
                "state": item.state,
                "dose": item.dose,
                "route": item.route,
                "time": to_datetime(item.time),
            }
            for item in list_current_medications(medications, chart.encounter.since)[:_MAX_MEDICATIONS]
        ],
    }


def build_sofa_view(chart: Chart) -> SofaView | None:
    sofa = compute_sofa(chart, chart.newest_value_time)
    if len(sofa.organs) < _MIN_SOFA_ORGANS and not sofa.total:
        return None
    return {
        "total": sofa.total,
        "change": sofa.change,
        "organs": {
            name: {"points": organ.points, "change": sofa.changes.get(name), "text": organ.text}
            for name, organ in sofa.organs.items()
        },
        "missing": [name for name in ORGANS if name not in sofa.organs],
    }


def build_diagnosis_views(chart: Chart) -> list[DiagnosisView]:
    return [
        {"code": item.code, "system": item.system, "text": item.text, "source": item.source}
        for item in get_active_diagnoses(chart.annotations, chart.encounter)
    ]


def build_exclusion_views(chart: Chart, now: float) -> list[ExclusionView]:
    exclusions = {item.condition: item for item in get_active_exclusions(chart.annotations, chart.encounter, now)}
    return [
        {
            "condition": condition,
            "cause": cause,
            "reason": exclusion.reason if (exclusion := exclusions.get(condition)) else None,
            "by": exclusion.by if exclusion else None,
            "until": to_optional_datetime(exclusion.until if exclusion else None),
        }
        for condition, cause in sorted(find_exclusions(chart, now).items())
    ]
